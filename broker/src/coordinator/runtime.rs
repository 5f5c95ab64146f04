//! The shards that this broker leads, and the way from a key to its shard.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::LeaderEpoch;
use ottla_zk_schema::session::Zookeeper;
use ottla_zk_schema::topics::{self, Assignment};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::machine::{Application, Machine};
use super::shard::{self, Message};
use super::turns::Turns;
use crate::cluster::Metadata;
use crate::cluster::znodes::RETRY_PAUSE;
use crate::replica::{Guard, Leadership};

type Request<A> = <<A as Application>::Machine as Machine>::Request;
type Reply<A> = Result<<<A as Application>::Machine as Machine>::Answer, ResponseError>;

pub struct Runtime<A: Application> {
    application: Arc<A>,
    metadata: Metadata,
    zookeeper: Zookeeper,
    /// How long a request waits for ZooKeeper.
    patience: Duration,
    load_buffer_bytes: usize,
    turns: Turns,
    /// Of the topic, once it is known.
    partition_count: RwLock<Option<NonZeroU32>>,
    shards: watch::Sender<BTreeMap<i32, Shard<A::Machine>>>,
}

/// Dropping it ends the shard. Its queue holds a bounded number of messages for each connection.
struct Shard<M: Machine> {
    epoch: LeaderEpoch,
    messages: mpsc::UnboundedSender<Message<M>>,
}

impl<M: Machine> Shard<M> {
    fn ask(
        &self,
        key: &str,
        request: M::Request,
        guard: Option<Guard>,
    ) -> oneshot::Receiver<Result<M::Answer, ResponseError>> {
        let (reply, answer) = oneshot::channel();
        // If it has ended, the reply is dropped.
        let _ = self.messages.send(Message::Request { key: key.into(), request, guard, reply });
        answer
    }
}

impl<A: Application> Runtime<A> {
    pub fn new(
        application: Arc<A>,
        metadata: Metadata,
        zookeeper: Zookeeper,
        patience: Duration,
        load_buffer_bytes: usize,
    ) -> Self {
        let (partition_count, shards) = Default::default();
        let turns = Turns::for_this_machine();
        Self { application, metadata, zookeeper, patience, load_buffer_bytes, turns, partition_count, shards }
    }

    /// Starts and ends shards as leadership moves. Returns only if one of them has panicked.
    pub async fn run(&self, mut changes: mpsc::UnboundedReceiver<Leadership>) {
        let mut running = JoinSet::new();
        loop {
            tokio::select! {
                Some(change) = changes.recv() => self.shards.send_modify(|all| self.follow(change, all, &mut running)),
                Some(ended) = running.join_next() => if ended.is_err_and(|error| error.is_panic()) { return },
                else => return,
            }
        }
    }

    fn follow(
        &self,
        Leadership { partition, epoch }: Leadership,
        shards: &mut BTreeMap<i32, Shard<A::Machine>>,
        running: &mut JoinSet<()>,
    ) {
        let index = partition.id.partition;
        let before = shards.remove(&index);
        let Some(epoch) = epoch else { return };
        // With no epoch in between, no other broker has led, and the clients need not notice.
        let kept = before.filter(|shard| {
            epoch <= shard.epoch.next() && shard.messages.send(Message::Epoch(epoch)).is_ok()
        });
        let messages = kept.map(|shard| shard.messages).unwrap_or_else(|| {
            let (messages, inbox) = mpsc::unbounded_channel();
            running.spawn(shard::run(
                self.application.clone(),
                partition,
                epoch,
                self.load_buffer_bytes,
                self.turns.clone(),
                inbox,
            ));
            messages
        });
        shards.insert(index, Shard { epoch, messages });
    }

    /// The partition that holds a key, or `None` while that cannot be told.
    pub async fn partition_of(&self, key: &str) -> Option<i32> {
        if self.partition_count.read().is_none() {
            let count = self.read_partition_count().await?;
            *self.partition_count.write() = Some(count);
        }
        self.partition_count.read().map(|count| A::partition_of(key, count))
    }

    /// From the topic's znode, since the controller may not have told of every partition yet.
    async fn read_partition_count(&self) -> Option<NonZeroU32> {
        let topic = A::topic();
        self.metadata.view().topics.get(&topic)?;
        let read = async {
            let session = self.zookeeper.session().await;
            session.sync().await.ok()?;
            session.get(&topics::assignment(&topic)).await.ok()?
        };
        let znode = tokio::time::timeout(self.patience, read).await.ok()??;
        let assignment =
            Assignment::decode(&znode.data).inspect_err(|error| tracing::error!("{topic}: {error}"));
        NonZeroU32::new(assignment.ok()?.partitions.len().try_into().ok()?)
    }

    /// For when the topic has been deleted.
    pub fn forget_partition_count(&self) {
        *self.partition_count.write() = None;
    }

    pub async fn coordinates(&self, key: &str) -> bool {
        self.partition_of(key).await.is_some_and(|index| self.shards.borrow().contains_key(&index))
    }

    /// Waits until this broker coordinates a key, and gives its partition and that partition's leader epoch.
    pub async fn leadership_of(&self, key: &str) -> (i32, LeaderEpoch) {
        let mut shards = self.shards.subscribe();
        loop {
            // The waits here cannot fail, as the sender is this very struct's.
            drop(shards.wait_for(|shards| !shards.is_empty()).await);
            let Some(index) = self.partition_of(key).await else {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            };
            if let Some(epoch) = shards.borrow_and_update().get(&index).map(|shard| shard.epoch) {
                return (index, epoch);
            }
            drop(shards.changed().await);
        }
    }

    /// Waits until this broker no longer leads a partition in that epoch.
    pub async fn end_of(&self, (index, epoch): (i32, LeaderEpoch)) {
        let mut shards = self.shards.subscribe();
        drop(shards.wait_for(|shards| shards.get(&index).is_none_or(|shard| shard.epoch != epoch)).await);
    }

    pub async fn ask(&self, key: &str, request: Request<A>) -> Reply<A> {
        self.ask_under(None, key, request).await
    }

    /// The machine sees the request only if the guard holds.
    pub async fn ask_under(&self, guard: Option<Guard>, key: &str, request: Request<A>) -> Reply<A> {
        let index = self.partition_of(key).await.ok_or(ResponseError::NotCoordinator)?;
        self.ask_partition(index, guard, key, request).await
    }

    pub async fn ask_partition(
        &self,
        index: i32,
        guard: Option<Guard>,
        key: &str,
        request: Request<A>,
    ) -> Reply<A> {
        let answer =
            self.shards.borrow().get(&index).ok_or(ResponseError::NotCoordinator)?.ask(key, request, guard);
        answer.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    /// Asks every shard, under the empty key.
    pub async fn ask_all(&self, request: impl Fn() -> Request<A>) -> Vec<Reply<A>> {
        let answers: Vec<_> =
            self.shards.borrow().values().map(|shard| shard.ask("", request(), None)).collect();
        let replies = futures::future::join_all(answers).await.into_iter();
        replies.map(|reply| reply.unwrap_or(Err(ResponseError::NotCoordinator))).collect()
    }

    pub fn tell_all(&self, notice: &<A::Machine as Machine>::Notice) {
        for shard in self.shards.borrow().values() {
            // One that has ended holds nothing that the notice could be about.
            let _ = shard.messages.send(Message::Notice(notice.clone()));
        }
    }
}
