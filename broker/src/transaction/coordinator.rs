//! The transaction coordinator as requests see it, and the tasks that it runs.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{TRANSACTIONS_TOPIC, Topic};
use ottla_zk_schema::session::Zookeeper;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::application::Transactions;
use super::machine::{Answer, Attempt, Listed, Outcome, Reply, Request};
use super::markers::Markers;
use crate::cluster::Metadata;
use crate::config::TransactionSettings;
use crate::coordinator::Runtime;
use crate::replica::Leadership;

const ZOOKEEPER_PATIENCE: Duration = Duration::from_secs(5);

pub struct Coordinator {
    runtime: Runtime<Transactions>,
    metadata: Metadata,
}

impl Coordinator {
    /// The future is its background work, which ends only if one of its tasks has panicked.
    pub fn start(
        settings: TransactionSettings,
        (metadata, zookeeper): (Metadata, Zookeeper),
        markers: Arc<Markers>,
        changes: mpsc::UnboundedReceiver<Leadership>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let ((sender, attempts), buffer) = (mpsc::unbounded_channel(), settings.load_buffer_bytes);
        let transactions = Arc::new(Transactions { settings, attempts: sender });
        let runtime = Runtime::new(transactions, metadata.clone(), zookeeper, ZOOKEEPER_PATIENCE, buffer);
        let coordinator = Arc::new(Self { runtime, metadata });
        let this = coordinator.clone();
        let work = async move {
            tokio::select! {
                () = this.runtime.run(changes) => {}
                () = this.write_markers(attempts, &markers) => {}
            }
        };
        (coordinator, work)
    }

    async fn write_markers(
        self: &Arc<Self>,
        mut attempts: mpsc::UnboundedReceiver<Attempt>,
        markers: &Arc<Markers>,
    ) {
        let mut running = JoinSet::new();
        loop {
            tokio::select! {
                Some(attempt) = attempts.recv() => {
                    let (this, markers) = (self.clone(), markers.clone());
                    running.spawn(async move {
                        let marked = Request::Marked { attempt: attempt.number, outcomes: markers.send(&attempt).await };
                        // If another machine has the id by now, that one writes the markers again.
                        drop(this.runtime.ask_partition(attempt.source, None, &attempt.id, marked).await);
                    });
                }
                Some(ended) = running.join_next() => if ended.is_err_and(|error| error.is_panic()) { return },
                else => return,
            }
        }
    }

    /// The partition of the topic that holds an id, or `None` while that cannot be told.
    pub async fn partition_of(&self, id: &str) -> Option<i32> {
        self.runtime.partition_of(id).await
    }

    pub async fn ask(&self, id: &str, request: Request) -> Reply {
        self.runtime.ask(id, request).await
    }

    /// The ids that this broker coordinates, and an error if some are missing from the list.
    pub async fn list(&self, only_open: bool) -> (Vec<Listed>, Outcome) {
        let (mut all, mut is_whole) = (Vec::new(), self.metadata.view().controller.is_some());
        for reply in self.runtime.ask_all(|| Request::List { only_open }).await {
            match reply {
                Ok(Answer::Listed(listed)) => all.extend(listed),
                _ => is_whole = false,
            }
        }
        (all, is_whole.then_some(()).ok_or(ResponseError::CoordinatorLoadInProgress))
    }

    pub fn topic_deleted(&self, topic: &Topic) {
        if topic.as_str() == TRANSACTIONS_TOPIC {
            self.runtime.forget_partition_count();
        }
    }
}
