//! Reaching both stores, and making sure that they belong together.

use std::time::Duration;

use futures::future::OptionFuture;
use ottla_client::ConnectionOptions;
use ottla_zk_schema::brokers::{self, Registration};
use ottla_zk_schema::cluster::{self, ClusterId};
use ottla_zk_schema::session::{self, Session, Zookeeper};
use ottla_zk_schema::{ZnodePath, consumers, ottla};

use super::kafka::{Identity, Kafka};
use super::{StoreError, Stores};

pub struct Addresses {
    pub zookeeper: session::Settings,
    pub bootstrap: Vec<String>,
    pub kafka: ConnectionOptions,
    pub patience: Duration,
    /// The user says that the brokers do not use this ZooKeeper.
    pub separate: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(transparent)]
    Zookeeper(#[from] session::ConnectError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("there is no znode {path} in ZooKeeper at {connect}, so the chroot or path is wrong{}", hint(.others))]
    WrongPath { connect: String, path: ZnodePath, others: Vec<String> },
    #[error(
        "the brokers are not those of ZooKeeper at {connect}: {why}. Check both addresses and the chroot{}. If the \
         offsets are kept in another ZooKeeper than the brokers', as with Storm or Kafka 4, add --separate-zookeeper",
        hint(.others)
    )]
    Foreign { connect: String, why: String, others: Vec<String> },
}

fn hint(others: &[String]) -> String {
    if others.is_empty() {
        String::new()
    } else {
        format!(" (there is a Kafka cluster under /{})", others.join(", /"))
    }
}

impl ConnectError {
    /// Whether the user must change the call, and not wait for a server.
    pub fn is_wrong_call(&self) -> bool {
        use session::ConnectError::{Address, BadChroot, NoChroot, Tls};
        match self {
            Self::Zookeeper(error) => {
                matches!(error, Address { .. } | BadChroot { .. } | NoChroot { .. } | Tls(_))
            }
            Self::Store(_) => false,
            Self::WrongPath { .. } | Self::Foreign { .. } => true,
        }
    }
}

/// The environment may name a Kerberos login that is not meant for this ZooKeeper. Like Kafka's tools this goes on
/// without, unless znodes are to be guarded by it.
async fn connect_zookeeper(settings: &mut session::Settings) -> Result<Zookeeper, session::ConnectError> {
    match Zookeeper::connect(settings.clone()).await {
        Err(session::ConnectError::Kerberos(cause)) if !settings.set_acl => {
            tracing::warn!("going on with no Kerberos login to ZooKeeper: {cause}");
            settings.kerberos = None;
            Zookeeper::connect(settings.clone()).await
        }
        connected => connected,
    }
}

impl Stores {
    /// `roots` are the znodes that the chosen groups are under. Unless `needs_kafka`, no broker is asked.
    pub async fn connect(
        mut addresses: Addresses,
        roots: &[(Option<ZnodePath>, ZnodePath)],
        needs_kafka: bool,
    ) -> Result<Self, ConnectError> {
        let connect = addresses.zookeeper.connect.clone();
        let kafka = Kafka::new(addresses.bootstrap, addresses.kafka, addresses.patience);
        let identity = OptionFuture::from(needs_kafka.then(|| kafka.identity()));
        let (zookeeper, identity) = tokio::join!(connect_zookeeper(&mut addresses.zookeeper), identity);
        let stores = Self {
            zookeeper: zookeeper?,
            settings: addresses.zookeeper,
            elsewhere: Default::default(),
            separate: addresses.separate,
            kafka,
        };
        let session = stores.session().await?;
        tracing::debug!("connected to ZooKeeper at {connect}, in session {}", session.id());
        for (own, root) in roots {
            let (session, connect) = (
                stores.zookeeper_at(own.as_ref()).await?.session().await,
                stores.settings_at(own.as_ref()).connect,
            );
            let exists = async |path: &ZnodePath| {
                session.stat(path).await.map(|stat| stat.is_some()).map_err(StoreError::from)
            };
            // Kafka makes /consumers only from some releases on, and `retire` may have been at work.
            let excused = *root == consumers::all()
                && (exists(&brokers::ids()).await? || exists(&ottla::root()).await?);
            if !excused && !exists(root).await? {
                return Err(ConnectError::WrongPath {
                    connect,
                    path: root.clone(),
                    others: clusters(&session).await,
                });
            }
        }
        if let Some(identity) = identity.transpose().map_err(StoreError::from)?
            && !addresses.separate
            && let Some(why) = mismatch(&session, &identity).await?
        {
            return Err(ConnectError::Foreign { connect, why, others: clusters(&session).await });
        }
        Ok(stores)
    }
}

/// Goes by cluster id, and by address where either side is too old to have one.
async fn mismatch(session: &Session, identity: &Identity) -> Result<Option<String>, StoreError> {
    if let Some((theirs, znode)) = identity.cluster_id.as_ref().zip(session.get(&cluster::id()).await?) {
        let ours = ClusterId::decode(&znode.data)
            .map_err(|cause| StoreError::Payload { path: cluster::id(), cause })?;
        return Ok((ours.id != *theirs)
            .then(|| format!("their cluster id is {theirs}, and ZooKeeper's is {}", ours.id)));
    }
    for (id, address) in &identity.brokers {
        let registration =
            session.get(&brokers::registration(*id)).await?.map(|znode| Registration::decode(&znode.data));
        if registration.iter().flatten().flat_map(|broker| &broker.endpoints).any(|e| e.address() == *address)
        {
            return Ok(None);
        }
    }
    let addresses: Vec<_> = identity.brokers.values().map(String::as_str).collect();
    Ok(Some(format!("none of {} is registered under {}", addresses.join(", "), brokers::ids())))
}

/// The chroots, one level down, that the user may have meant. It is a hint, so failures are passed over.
async fn clusters(session: &Session) -> Vec<String> {
    let mut found = Vec::new();
    for name in session.children(&ZnodePath::root()).await.into_iter().flatten().flatten() {
        if let Ok(path) = ZnodePath::parse(&format!("/{name}{}", brokers::ids()))
            && matches!(session.stat(&path).await, Ok(Some(_)))
        {
            found.push(name);
        }
    }
    found
}
