//! A running gateway: its start, its tasks, SIGHUP and its stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ottla_client::ConnectionOptions;
use ottla_operations::logging;
use ottla_server::config::ConfigError;
use ottla_server::signals::Signals;
use ottla_server::znode_offsets::ZnodeOffsets;
use ottla_server::{Acceptor, ConnectionLimits, Live, Port};
use ottla_wire::ids::BrokerId;
use ottla_zk_schema::session::Zookeeper;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::brokers::Brokers;
use crate::config::{Config, Listener};
use crate::connection::Relay;
use crate::kafka::{self, Kafka, KafkaError};
use crate::metrics::{self, Sources};
use crate::shared::Shared;
use crate::znodes::{Publisher, Standing};

/// The default of a broker's `offsets.commit.timeout.ms`.
const ZNODE_TIMEOUT: Duration = Duration::from_secs(5);

/// What SIGHUP can change.
struct Renewable {
    limits: ConnectionLimits,
    own: Live<ConnectionOptions>,
    /// For each listener's clients.
    routes: Vec<Live<ConnectionOptions>>,
}

/// Serves until SIGTERM or Ctrl-C. `reread` gives the settings as they are by then.
pub async fn run(config: Config, reread: impl Fn() -> Result<Config, ConfigError>) -> Result<()> {
    logging::configure(config.logging.clone());
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut signals = Signals::catch(false)?;
    let zookeeper = match &config.zookeeper {
        Some(settings) => tokio::select! {
            connected = Zookeeper::connect(settings.ensemble.clone()) => Some(connected?),
            () = signals.stop() => return Ok(()),
        },
        None => None,
    };
    let renewable = Renewable {
        limits: ConnectionLimits::default(),
        own: Live::new(config.own.options.clone()),
        routes: config.listeners.iter().map(|listener| Live::new(listener.kafka.options.clone())).collect(),
    };
    let reload = || match reread()
        .map_err(|error| error.to_string())
        .and_then(|next| renewable.renew(&config, next))
    {
        Ok(()) => {
            tracing::info!("certificates, logins, connection limits and log levels have been read again")
        }
        Err(why) => tracing::error!("nothing is changed after SIGHUP: {why}"),
    };
    let served = tokio::select! {
        failed = serve(&config, &renewable, zookeeper.as_ref()) => failed,
        () = signals.stop_or_reload(reload) => Ok(()),
    };
    // So that another gateway takes over the znodes at once.
    if let Some(zookeeper) = zookeeper {
        zookeeper.close().await;
    }
    served
}

async fn serve(config: &Config, renewable: &Renewable, zookeeper: Option<&Zookeeper>) -> Result<()> {
    let (mut tasks, (opened, mut sockets)) = (JoinSet::new(), mpsc::unbounded_channel());
    for (index, Listener { name, bind, advertised, kafka, .. }) in config.listeners.iter().enumerate() {
        let (socket, local) = ottla_server::bind(bind).await?;
        tracing::info!("listening on {local}; clients bootstrap from {name}://{advertised}");
        if kafka.has_identity {
            tracing::warn!("whoever reaches {name} has the rights of the identity that it has been given");
        }
        opened.send((socket, index, None))?;
    }
    let znode_offsets = zookeeper.map(|zookeeper| {
        let (offsets, commits) = ZnodeOffsets::start(zookeeper.clone(), ZNODE_TIMEOUT);
        tasks.spawn(commits);
        offsets
    });
    let brokers = Brokers::new(config.bootstrap.clone(), config.listeners.clone(), opened);
    let shared = Arc::new(Shared {
        brokers,
        traffic: Default::default(),
        zookeeper: zookeeper.cloned(),
        znode_offsets,
    });

    let reached = Live::new(Err("Kafka has not been asked yet".into()));
    tasks.spawn(follow(shared.clone(), config.clone(), renewable.own.clone(), reached.clone()));
    let standing = zookeeper.map(|zookeeper| {
        let (options, standing) = (renewable.own.clone(), Live::new(Standing::default()));
        let publisher =
            Publisher { config: config.clone(), options, shared: shared.clone(), standing: standing.clone() };
        tasks.spawn(publisher.run(zookeeper.clone()));
        standing
    });
    if let Some(address) = &config.metrics {
        let (listeners, limits) = (config.listeners.clone(), renewable.limits.clone());
        let sources = Sources { shared: shared.clone(), listeners, limits, reached, standing };
        tasks.spawn(metrics::serve(ottla_server::bind(address).await?.0, sources));
    }

    let acceptor = Acceptor::new(config.network.clone(), renewable.limits.clone());
    loop {
        let (socket, listener, broker) = tokio::select! {
            Some(opened) = sockets.recv() => opened,
            Some(ended) = tasks.join_next() => return Err(anyhow!("a part of the gateway has stopped: {ended:?}")),
        };
        let Listener { name, tls, .. } = config.listeners[listener].clone();
        let relay =
            Relay { shared: shared.clone(), listener, broker, options: renewable.routes[listener].clone() };
        tasks.spawn(acceptor.clone().serve(
            socket,
            Port { name, tls, sasl: None, is_protected: false },
            relay.into(),
        ));
    }
}

/// Opens each broker's ports before a client needs them: after a restart, clients go straight to those they know.
async fn follow(
    shared: Arc<Shared>,
    config: Config,
    options: Live<ConnectionOptions>,
    reached: Live<Result<(), String>>,
) {
    if config.own.lacks_login() {
        tracing::warn!(
            "with no kafka.sasl.jaas.config, a broker is served only once a client has been told of it"
        );
    }
    let mut kafka = None;
    loop {
        let look = async {
            let connected = match kafka.take() {
                Some(connected) => connected,
                None => Kafka::connect(shared.brokers.any(), &options.get()).await?,
            };
            if !config.own.lacks_login() {
                for broker in connected.metadata(Some(&[])).await?.brokers {
                    shared
                        .brokers
                        .learn(BrokerId(broker.node_id.0), &kafka::address(&broker.host, broker.port))
                        .await;
                }
                kafka = Some(connected);
            }
            Ok::<_, KafkaError>(())
        };
        let outcome = look.await.map_err(|error| error.to_string());
        match (&outcome, &*reached.get()) {
            (Ok(()), Err(_)) => tracing::info!("Kafka answers"),
            (Err(now), before) if before.as_ref().err() != Some(now) => tracing::warn!("{now}; trying again"),
            _ => {}
        }
        reached.set(outcome);
        shared.brokers.retry().await;
        tokio::time::sleep(config.refresh).await;
    }
}

impl Renewable {
    /// Changes all or nothing.
    fn renew(&self, running: &Config, next: Config) -> Result<(), String> {
        let shape = |config: &Config| {
            Vec::from_iter(config.listeners.iter().map(|it| (it.name.clone(), it.protocol)))
        };
        if shape(running) != shape(&next) {
            return Err("the listeners have changed, which takes a restart".into());
        }
        let pairs = running.listeners.iter().zip(&next.listeners);
        let secured = pairs.filter_map(|(old, new)| Some((&old.name, old.tls.as_ref()?, new.tls.as_ref()?)));
        secured.clone().try_for_each(|(_, old, new)| old.check_renewal(new))?;
        secured.for_each(|(name, old, new)| old.renew(name, new));
        self.routes.iter().zip(&next.listeners).for_each(|(route, new)| route.set(new.kafka.options.clone()));
        self.own.set(next.own.options);
        self.limits.set(&next.network.limits);
        logging::configure(next.logging);
        Ok(())
    }
}
