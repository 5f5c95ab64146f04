//! A Kafka cluster from 0.8.2 to 4.x, through the public protocol alone.

mod broker;
mod error;
mod groups;
mod history;
mod holder;
mod logs;
mod metadata;
mod old_clients;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_client::ConnectionOptions;
use parking_lot::Mutex;
use tokio::time::Instant;

use broker::Broker;
pub use error::KafkaError;
pub use history::{History, Positions};
pub use holder::RoundConnection;
pub use logs::Point;
pub use metadata::Identity;
pub use old_clients::OldClient;

/// A broker answers one request at a time on a connection, so groups are spread over several.
const LANES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

type Slot = Arc<tokio::sync::Mutex<Option<Broker>>>;

pub struct Kafka {
    bootstrap: Vec<String>,
    options: ConnectionOptions,
    /// How long a call goes on through elections, restarts and coordinator moves.
    patience: Duration,
    connections: Mutex<HashMap<(String, u32), Slot>>,
    /// Addresses by group.
    coordinators: Mutex<HashMap<String, String>>,
    view: Mutex<metadata::View>,
    /// Held while metadata is fetched, so that callers share one request.
    refreshing: tokio::sync::Mutex<()>,
}

impl Kafka {
    pub fn new(bootstrap: Vec<String>, options: ConnectionOptions, patience: Duration) -> Self {
        Self {
            bootstrap,
            options,
            patience,
            connections: Mutex::default(),
            coordinators: Mutex::default(),
            view: Mutex::default(),
            refreshing: tokio::sync::Mutex::default(),
        }
    }

    async fn broker(&self, address: &str, lane: u32) -> Result<Broker, KafkaError> {
        let slot = self.connections.lock().entry((address.into(), lane % LANES)).or_default().clone();
        let connect = async {
            let mut slot = slot.lock().await;
            match slot.as_ref().filter(|broker| !broker.is_closed()) {
                Some(broker) => Ok(broker.clone()),
                None => Ok(slot.insert(Broker::open(address, &self.options).await?).clone()),
            }
        };
        // Callers queue for the slot, and must not each wait out a dead host in turn.
        let limit = self.options.timeout * 2;
        tokio::time::timeout(limit, connect).await.unwrap_or_else(|_| Err(KafkaError::silent(address, limit)))
    }

    /// The first that answers of the bootstrap servers and the brokers that they named.
    async fn any_broker(&self) -> Result<Broker, KafkaError> {
        let mut addresses = self.bootstrap.clone();
        addresses
            .extend(self.view.lock().addresses().into_iter().filter(|known| !self.bootstrap.contains(known)));
        // One that is connected goes first.
        addresses.sort_by_cached_key(|address| {
            let slot = self.connections.lock().get(&(address.clone(), 0)).cloned();
            !slot.is_some_and(|slot| {
                slot.try_lock().is_ok_and(|open| open.as_ref().is_some_and(|b| !b.is_closed()))
            })
        });
        let mut failure = None;
        for address in addresses {
            match self.broker(&address, 0).await {
                Ok(broker) => return Ok(broker),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or(KafkaError::NoBrokers))
    }

    fn retry(&self) -> Retry {
        Retry { deadline: Instant::now() + self.patience, pause: FIRST_PAUSE }
    }
}

struct Retry {
    deadline: Instant,
    pause: Duration,
}

impl Retry {
    /// Pauses if another attempt is worth making, and else gives the error back.
    async fn after(&mut self, error: KafkaError) -> Result<(), KafkaError> {
        if !error.is_transient() || Instant::now() >= self.deadline {
            return Err(error);
        }
        tokio::time::sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }
}
