//! A broker's life: start, serve, hand over, stop.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use futures::{FutureExt, TryFutureExt};
use ottla_server::{Acceptor, ConnectionLimits};
use ottla_wire::ids::BrokerId;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::{Error, Session, Zookeeper};
use tokio::task::{JoinSet, spawn_blocking};

use crate::api::services::{
    AdminServices, ControlServices, GroupServices, MetadataServices, RecordServices, SecurityServices,
    TransactionServices, Znodes,
};
use crate::api::{Api, AutoCreate, Families, Traffic};
use crate::cluster::{
    self, BrokerInfo, Dialer, LiveSettings, Membership, Metadata, MissedDeletions, ProducerIds,
};
use crate::config::{Config, Identity};
use crate::controller::{Candidate, ControllerHandle};
use crate::fetch::Fetches;
use crate::group::{Coordinator, ZnodeOffsets};
use crate::handover::{Leaver, hand_over};
use crate::listeners::Bound;
use crate::log::Storage;
use crate::make_room::make_room;
use crate::quota::Quotas;
use crate::reconfigure::{Reconfigurer, Reloads};
use crate::replica::{ReplicaContext, Replicas};
use crate::security::{Authorizer, Users};
use crate::transaction::{self, Markers, Peers, Verifier};
use crate::{metrics, takeover};

/// Runs until `stop` completes, and then stops cleanly.
pub async fn run(config: Config, reloads: Reloads, stop: impl Future<Output = ()>) -> Result<()> {
    let mut stop = std::pin::pin!(stop);
    let (config, version, zookeeper) = tokio::select! {
        admitted = admit(config) => admitted?,
        () = &mut stop => return Ok(()),
    };
    let storage = open_storage(&config).await?;
    let served = serve(config, reloads, version, &storage, &zookeeper, stop).await;
    // First, so that the other brokers need not wait for the disk before they take over.
    zookeeper.close().await;
    let closed =
        spawn_blocking(move || storage.close()).await?.context("the log directories were not closed cleanly");
    served.and(closed).inspect(|()| tracing::info!("stopped cleanly"))
}

async fn open_storage(config: &Config) -> Result<Arc<Storage>> {
    let settings = config.storage.clone();
    Ok(spawn_blocking(move || Storage::open(&settings)).await??)
}

/// The settings are final only once it is known which release, if any, this broker replaces.
async fn admit(given: Config) -> Result<(Config, ClusterVersion, Zookeeper)> {
    // Held meanwhile, so that no version is stored on behalf of a broker that is still running.
    let _locked = open_storage(&given).await?;
    takeover::admit(&given).await
}

async fn serve(
    config: Config,
    reloads: Reloads,
    version: ClusterVersion,
    storage: &Arc<Storage>,
    zookeeper: &Zookeeper,
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    let mut tasks = JoinSet::new();
    let shown = Arc::new(OnceLock::new());
    if let Some(address) = &config.metrics {
        let socket = address.listen().await.with_context(|| format!("cannot serve metrics on {address}"))?;
        tracing::info!("serving metrics on http://{}/metrics", socket.local_addr()?);
        keep_running(&mut tasks, "the metrics endpoint", metrics::serve(socket, shown.clone()));
    }
    let (sources, leaver) = tokio::select! {
        started = start(config, reloads, version, storage, zookeeper, &mut tasks) => started?,
        () = &mut stop => return Ok(()),
    };
    let replicas = sources.replicas.clone();
    shown.get_or_init(|| Arc::new(sources));
    let ended = tokio::select! {
        () = stop => {
            tracing::info!("stopping");
            hand_over(&leaver).await;
            Ok(())
        }
        Some(ended) = tasks.join_next() => Err(ended.unwrap_or_else(Into::into)),
    };
    replicas.stop_all().await;
    tasks.shutdown().await;
    ended
}

/// Each task runs for as long as the broker does, and gives the reason if it cannot.
async fn start(
    config: Config,
    reloads: Reloads,
    version: ClusterVersion,
    storage: &Arc<Storage>,
    zookeeper: &Zookeeper,
    tasks: &mut JoinSet<anyhow::Error>,
) -> Result<(metrics::Sources, Leaver)> {
    let session = zookeeper.session().await;
    let ((), (cluster_id, is_kafkas)) = tokio::try_join!(
        cluster::ensure_persistent_paths(&session, version).err_into(),
        cluster::cluster_id(&session, version)
    )?;
    let id = broker_id(&config.identity, storage.identity().0, &session).await?;
    tracing::info!("broker {id} of cluster {cluster_id}, at the formats of Kafka {}", version.protocol);

    make_room(&config, id, version, &session).await?;
    let (recovering, claimed) = (storage.clone(), is_kafkas.then(|| cluster_id.clone()));
    let recovery = spawn_blocking(move || {
        recovering.claim(id, claimed.as_deref(), version.protocol).and_then(|()| recovering.load(version))
    });
    // Even after a failure the recovery is waited for, so that the logs can be closed cleanly.
    let settings = start_settings(&config, id, zookeeper, tasks).await;
    recovery.await??;
    let (topic_settings, quotas) = settings?;
    // Recovery can outlast a session.
    let session = zookeeper.session().await;
    let bound = Bound::bind(&config.listeners.all).await?;
    if storage.may_have_lost_tail() {
        cluster::mark_lost_tail(&session, id).await?;
        storage.lost_tail_recorded()?;
    }
    let (authorizer, users) = start_security(&config, version, zookeeper, tasks).await?;

    let membership =
        Membership::new(BrokerInfo { id, endpoints: bound.endpoints(), rack: config.identity.rack.clone() });
    let (metadata, controller) = (Metadata::default(), ControllerHandle::default());
    let dialer = Dialer::new(&config.listeners);
    let (replicas, replication, roles) = Replicas::start(ReplicaContext {
        membership: membership.clone(),
        version,
        settings: config.replication.clone(),
        dialer: dialer.clone(),
        metadata: metadata.clone(),
        topic_settings: topic_settings.clone(),
        zookeeper: zookeeper.clone(),
        storage: storage.clone(),
    });
    let candidate = Candidate {
        membership: membership.clone(),
        version,
        settings: config.controller.clone(),
        topic_settings: topic_settings.clone(),
        dialer: dialer.clone(),
        handle: controller.clone(),
    };
    let groups =
        Arc::new(Coordinator::new(config.groups.clone(), version, metadata.clone(), zookeeper.clone()));
    let peers = |role: &str| Peers::new(&format!("broker-{id}-txn-{role}"), dialer.clone(), metadata.clone());
    let markers = Arc::new(Markers {
        me: id,
        replicas: replicas.clone(),
        groups: groups.clone(),
        metadata: metadata.clone(),
        zookeeper: zookeeper.clone(),
        peers: peers("marker-sender"),
    });
    let (transactions, coordinating) = transaction::Coordinator::start(
        config.transactions.clone(),
        (metadata.clone(), zookeeper.clone()),
        markers.clone(),
        roles.in_transactions,
    );
    let verifier = Arc::new(Verifier {
        me: id,
        is_enabled: config.transactions.verifies,
        coordinator: transactions.clone(),
        metadata: metadata.clone(),
        peers: peers("verifier"),
    });
    let (znode_offsets, commits) = ZnodeOffsets::start(zookeeper.clone(), config.groups.commit_timeout);
    let (limits, traffic) = (ConnectionLimits::default(), Arc::<Traffic>::default());
    let acceptor = Acceptor::new(config.network.clone(), limits.clone());
    let reconfigurer = Arc::new(Reconfigurer::new(
        &config,
        &reloads.first,
        topic_settings.clone(),
        limits.clone(),
        storage.clone(),
    ));
    let leaver = Leaver {
        settings: config.controller.clone(),
        version,
        membership: membership.clone(),
        metadata: metadata.clone(),
        dialer: dialer.clone(),
    };
    let sources = metrics::Sources {
        version,
        membership: membership.clone(),
        metadata: metadata.clone(),
        dialer,
        storage: storage.clone(),
        replicas: replicas.clone(),
        groups: groups.clone(),
        transactions: transactions.clone(),
        controller: controller.clone(),
        limits,
        reconfigurer: reconfigurer.clone(),
        topic_settings: topic_settings.clone(),
        topic_defaults: config.topic_defaults.clone(),
        zookeeper: zookeeper.clone(),
        traffic: traffic.clone(),
        quotas: quotas.clone(),
    };
    let producer_ids = Arc::new(ProducerIds::new(zookeeper.clone(), id, version));
    let missed_deletions = Arc::new(MissedDeletions::new(membership.clone(), metadata.clone()));
    let auto_create = Arc::new(AutoCreate::new(&config, version, metadata.clone(), zookeeper.clone()));
    let znodes = Znodes { zookeeper: zookeeper.clone(), patience: config.zookeeper.ensemble.session_timeout };
    let listeners = config.listeners.clone();
    let families = Families {
        records: RecordServices {
            replicas: replicas.clone(),
            fetches: Fetches::new(&config, metadata.clone(), replicas.throttles.clone()),
            metadata: metadata.clone(),
            verifier: verifier.clone(),
            storage: storage.clone(),
        },
        metadata: MetadataServices {
            cluster_id,
            metadata: metadata.clone(),
            auto_create: auto_create.clone(),
        },
        groups: GroupServices {
            groups: groups.clone(),
            znode_offsets,
            metadata: metadata.clone(),
            settings: config.groups.clone(),
            auto_create: auto_create.clone(),
            transactions: transactions.clone(),
            verifier,
            replicas: replicas.clone(),
        },
        transactions: TransactionServices {
            coordinator: transactions.clone(),
            markers,
            producer_ids: producer_ids.clone(),
            groups: groups.clone(),
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            auto_create,
            version,
            max_timeout_ms: config.transactions.max_timeout_ms,
        },
        control: ControlServices {
            version,
            replicas,
            missed_deletions: missed_deletions.clone(),
            topic_settings: topic_settings.clone(),
            metadata: metadata.clone(),
            groups: groups.clone(),
            transactions,
            controller: controller.clone(),
            producer_ids,
        },
        admin: AdminServices {
            quotas: quotas.clone(),
            me: id,
            config,
            reconfigurer: reconfigurer.clone(),
            controller: controller.clone(),
            metadata,
            topic_settings,
            version,
            znodes: znodes.clone(),
        },
        security: SecurityServices { users, controller, version, znodes },
    };
    let api = Arc::new(Api { families, authorizer, traffic, quotas });

    keep_running(tasks, "the listeners", bound.serve(listeners, acceptor, api));
    keep_running(tasks, "the changing of settings", async move { reconfigurer.run(reloads).await });
    let folders = storage.clone();
    tasks.spawn(async move {
        replication.await;
        folders.check().map_or_else(
            |error| anyhow!(error).context("every log directory is offline"),
            |()| anyhow!("replication stopped unexpectedly"),
        )
    });
    keep_running(tasks, "the group coordinator", groups.run(roles.in_offsets));
    keep_running(tasks, "the transaction coordinator", coordinating);
    keep_running(tasks, "the writer of old-style offsets", commits);
    keep_running(tasks, "the controller", async move { candidate.run().await });
    let checking = zookeeper.clone();
    keep_running(tasks, "the check for deleted topics", async move { missed_deletions.run(&checking).await });
    let zookeeper = zookeeper.clone();
    tasks.spawn(async move {
        match membership.keep(&zookeeper, version).await {
            error @ Error::Taken { .. } => {
                anyhow!(error).context(format!("another broker is running with broker.id {id}"))
            }
            error => anyhow!(error).context("cannot register in ZooKeeper"),
        }
    });
    Ok((sources, leaver))
}

/// They are followed from here on, as the recovery that runs meanwhile may be long.
async fn start_settings(
    config: &Config,
    id: BrokerId,
    zookeeper: &Zookeeper,
    tasks: &mut JoinSet<anyhow::Error>,
) -> Result<(Arc<LiveSettings>, Arc<Quotas>)> {
    let session = zookeeper.session().await;
    let settings = Arc::new(LiveSettings::new(id, config.topic_defaults.clone()));
    let quotas = Arc::new(Quotas::new(config));
    tokio::try_join!(
        settings.load_defaults(&session).err_into(),
        quotas.load(&session, None).map(|loaded| loaded.context("cannot read the quotas")),
    )?;
    let (following, watched) = (settings.clone(), zookeeper.clone());
    keep_running(tasks, "the watch on settings", async move { following.follow(&watched).await });
    let (following, watched) = (quotas.clone(), zookeeper.clone());
    keep_running(tasks, "the watch on quotas", async move { following.follow(&watched).await });
    Ok((settings, quotas))
}

/// ACLs and credentials are all read before the first client is served.
async fn start_security(
    config: &Config,
    version: ClusterVersion,
    zookeeper: &Zookeeper,
    tasks: &mut JoinSet<anyhow::Error>,
) -> Result<(Option<Arc<Authorizer>>, Arc<Users>)> {
    let (session, users) = (zookeeper.session().await, Arc::<Users>::default());
    let mut mechanisms = config.listeners.all.iter().flat_map(|it| &it.sasl).flat_map(|it| &it.mechanisms);
    if mechanisms.any(|mechanism| mechanism.hash().is_some()) {
        users.reload(&session).await.context("cannot read the SCRAM credentials")?;
        let (users, zookeeper) = (users.clone(), zookeeper.clone());
        keep_running(tasks, "the watch on users", async move { users.follow(&zookeeper).await });
    }
    let Some(settings) = config.authorizer.clone() else { return Ok((None, users)) };
    let authorizer = Arc::new(
        Authorizer::load(settings, version, config.replaced, &session)
            .await
            .context("cannot read the ACLs")?,
    );
    let (following, zookeeper) = (authorizer.clone(), zookeeper.clone());
    keep_running(tasks, "the watch on ACLs", async move { following.follow(&zookeeper).await });
    Ok((Some(authorizer), users))
}

fn keep_running(
    tasks: &mut JoinSet<anyhow::Error>,
    name: &'static str,
    work: impl Future<Output = ()> + Send + 'static,
) {
    tasks.spawn(async move {
        work.await;
        anyhow!("{name} stopped unexpectedly")
    });
}

async fn broker_id(identity: &Identity, on_disk: Option<BrokerId>, session: &Session) -> Result<BrokerId> {
    match (identity.resolve(on_disk), identity.generate_above) {
        (Some(id), _) => Ok(id),
        (None, Some(reserved)) => Ok(cluster::generate_broker_id(session, reserved).await?),
        (None, None) => bail!("broker.id is not set, and broker.id.generation.enable is false"),
    }
}
