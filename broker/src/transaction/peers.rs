//! Connections to other brokers, each for one request at a time.
//!
//! A broker answers a connection's requests in order, so on a shared one a slow partition would hold up every
//! transaction. And a request that is given up must go with its connection, or it could arrive after its retry.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::protocol::Request;
use ottla_client::{ClientError, Connection, ConnectionOptions};
use ottla_wire::ids::BrokerId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::cluster::{BrokerInfo, DialError, Dialer, Metadata};

const CONNECTIONS_PER_BROKER: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(super) enum PeerError {
    #[error("it is not running")]
    Away,
    #[error("it does not serve that request")]
    Unsupported,
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Client(#[from] ClientError),
}

struct Pool {
    broker: BrokerInfo,
    turns: Semaphore,
    /// Each with what the broker serves.
    idle: Mutex<Vec<(Connection, Vec<ApiVersion>)>>,
}

pub struct Peers {
    dialer: Dialer,
    metadata: Metadata,
    options: ConnectionOptions,
    pools: Mutex<HashMap<BrokerId, Arc<Pool>>>,
}

impl Peers {
    pub fn new(client_id: &str, dialer: Dialer, metadata: Metadata) -> Self {
        let options = ConnectionOptions { resets_on_close: true, ..ConnectionOptions::new(client_id) };
        Self { dialer, metadata, options, pools: Mutex::default() }
    }

    fn pool(&self, id: BrokerId) -> Option<Arc<Pool>> {
        let (view, mut pools) = (self.metadata.view(), self.pools.lock());
        pools.retain(|id, pool| view.brokers.get(id) == Some(&pool.broker));
        let broker = view.brokers.get(&id)?;
        let new = || Pool {
            broker: broker.clone(),
            turns: Semaphore::new(CONNECTIONS_PER_BROKER),
            idle: Mutex::default(),
        };
        Some(pools.entry(id).or_insert_with(|| new().into()).clone())
    }

    /// In the newest of `versions` that the broker serves.
    pub(super) async fn call<R: Request>(
        &self,
        broker: BrokerId,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, PeerError> {
        let pool = self.pool(broker).ok_or(PeerError::Away)?;
        let _turn = pool.turns.acquire().await;
        let idle = pool.idle.lock().pop();
        let (connection, served) = match idle {
            Some(idle) => idle,
            None => {
                let connection = self.dialer.dial(&pool.broker, self.options.clone()).await?;
                let served = connection.call(&ApiVersionsRequest::default(), 0).await?.api_keys;
                (connection, served)
            }
        };
        let newest =
            served.iter().find(|it| it.api_key == R::KEY).map(|it| it.max_version.min(*versions.end()));
        let answer = match newest.filter(|version| versions.contains(version)) {
            // The idle ones have probably ended in the same way.
            Some(version) => {
                Ok(connection.call(request, version).await.inspect_err(|_| pool.idle.lock().clear())?)
            }
            None => Err(PeerError::Unsupported),
        };
        pool.idle.lock().push((connection, served));
        answer
    }
}
