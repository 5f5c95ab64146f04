//! Runs a machine on one partition of the offsets topic: loads the log, keeps time, and appends.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp, Topic};
use ottla_wire::offsets_topic::Entry;
use ottla_wire::records::{RecordError, prepare};
use ottla_wire::version::ClusterVersion;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::Instant;

use super::machine::{Effect, Event, Listed, Logged, Machine, Now, Reply, Request, Ticket};
use super::records::{self, Unreadable};
use crate::config::GroupSettings;
use crate::log::{Log, LogError, Oversize};
use crate::replica::{Acks, Alarm, Audience, Partition};

const RELOAD_PAUSE: Duration = Duration::from_secs(30);

pub enum Message {
    Request {
        group: String,
        request: Request,
        reply: oneshot::Sender<Reply>,
    },
    List(oneshot::Sender<Result<Vec<Listed>, ResponseError>>),
    TopicDeleted(Topic),
    Bridged(BTreeSet<String>),
    /// This broker leads the next epoch too.
    Epoch(LeaderEpoch),
}

/// Why a machine cannot go on.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error("this broker no longer leads it")]
    Resigned,
    /// The machine takes a write to be all or nothing.
    #[error("only part of a write was taken: {0}")]
    PartialWrite(ResponseError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Panic(#[from] JoinError),
}

struct Shard {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    settings: GroupSettings,
    version: ClusterVersion,
    inbox: mpsc::UnboundedReceiver<Message>,
    machine: Machine,
    /// Kept for the next machine.
    bridged: BTreeSet<String>,
    started: Instant,
    replies: HashMap<Ticket, oneshot::Sender<Reply>>,
    tickets: u64,
    /// Told when the high watermark moves.
    sleeper: Arc<Alarm>,
}

/// Runs until the inbox is closed.
pub async fn run(
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    settings: GroupSettings,
    version: ClusterVersion,
    bridged: BTreeSet<String>,
    inbox: mpsc::UnboundedReceiver<Message>,
) {
    let new_machine = || Machine::new(settings.clone(), version, uuid::Uuid::new_v4().as_u128());
    let mut shard = Shard {
        partition,
        epoch,
        settings: settings.clone(),
        version,
        inbox,
        machine: new_machine(),
        bridged,
        started: Instant::now(),
        replies: HashMap::new(),
        tickets: 0,
        sleeper: Arc::default(),
    };
    loop {
        let Err(halt) = shard.serve().await;
        // Resigning writes nothing, and so cannot fail.
        let _ = shard.handle(Event::Resigned).await;
        if matches!(halt, Halt::Resigned) || shard.inbox.is_closed() {
            return;
        }
        tracing::error!(
            "the groups of partition {} are unavailable until it is loaded again: {halt}",
            shard.partition.id
        );
        let pause = if matches!(halt, Halt::PartialWrite(_)) { Duration::ZERO } else { RELOAD_PAUSE };
        if shard.answer_during(tokio::time::sleep(pause)).await.is_err() {
            return;
        }
        shard.machine = new_machine();
    }
}

impl Shard {
    async fn serve(&mut self) -> Result<std::convert::Infallible, Halt> {
        self.handle(Event::Bridged(self.bridged.clone())).await?;
        self.load().await?;
        loop {
            let deadline = self.machine.deadline().and_then(|uptime| self.started.checked_add(uptime));
            let alarm = tokio::time::sleep_until(deadline.unwrap_or(self.started));
            tokio::select! {
                () = self.sleeper.rings() => {
                    self.sleeper.take_rung();
                    self.follow_watermark().await?;
                }
                message = self.inbox.recv() => self.receive(message).await?,
                () = alarm, if deadline.is_some() => {
                    // After a stall, the heartbeats that are waiting count before sessions are checked.
                    for _ in 0..self.inbox.len() {
                        let message = self.inbox.recv().await;
                        self.receive(message).await?;
                    }
                    self.handle(Event::Tick).await?;
                }
            }
        }
    }

    /// Reads past the high watermark, which on a new leader may be behind what was acknowledged.
    async fn load(&mut self) -> Result<(), Halt> {
        let offsets = self.partition.log.offsets();
        let mut next = offsets.start;
        while next < offsets.end {
            let (log, limit) = (self.partition.log.clone(), self.settings.load_buffer_bytes);
            let reading = spawn_blocking(move || read(&log, next, offsets.end, limit));
            let (logged, after) = self.answer_during(reading).await???;
            self.handle(Event::Replay(logged)).await?;
            next = after;
        }
        self.handle(Event::Loaded).await?;
        if offsets.start < offsets.end {
            let groups = self.machine.list().map_or(0, |groups| groups.len());
            tracing::info!("partition {}: loaded {groups} groups", self.partition.id);
        }
        Ok(())
    }

    async fn answer_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Halt> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                message = self.inbox.recv() => self.receive(message).await?,
            }
        }
    }

    async fn receive(&mut self, message: Option<Message>) -> Result<(), Halt> {
        match message.ok_or(Halt::Resigned)? {
            Message::Request { group, request, reply } => {
                self.tickets += 1;
                let ticket = Ticket(self.tickets);
                self.replies.insert(ticket, reply);
                self.handle(Event::Request { ticket, group, request }).await
            }
            Message::List(reply) => {
                // A client that has hung up needs no answer.
                let _ = reply.send(self.machine.list().map_err(|_| ResponseError::CoordinatorLoadInProgress));
                Ok(())
            }
            Message::TopicDeleted(topic) => self.handle(Event::TopicDeleted(topic)).await,
            Message::Bridged(names) => {
                self.bridged.clone_from(&names);
                self.handle(Event::Bridged(names)).await
            }
            Message::Epoch(epoch) => {
                self.epoch = self.epoch.max(epoch);
                self.follow_watermark().await
            }
        }
    }

    async fn follow_watermark(&mut self) -> Result<(), Halt> {
        match self.high_watermark() {
            Some(offset) => self.handle(Event::HighWatermark(offset)).await,
            None => Ok(()),
        }
    }

    /// `None` if this broker has lost the partition, which the inbox is about to tell.
    fn high_watermark(&mut self) -> Option<Offset> {
        let bounds =
            self.partition.reading(&Audience::OfLeader, None, Offset(0), &self.sleeper, 0).ok()?.bounds;
        // As in `Message::Epoch`, which may be on its way.
        (bounds.epoch <= self.epoch.next()).then(|| {
            self.epoch = bounds.epoch;
            bounds.high_watermark
        })
    }

    /// Carries out an event's effects, and those of the events that they cause.
    async fn handle(&mut self, event: Event) -> Result<(), Halt> {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let now = Now { uptime: self.started.elapsed(), clock: Timestamp::now() };
            for effect in self.machine.handle(event, now) {
                match effect {
                    Effect::Reply(ticket, reply) => {
                        if let Some(client) = self.replies.remove(&ticket) {
                            // A client that has hung up needs no answer.
                            let _ = client.send(reply);
                        }
                    }
                    Effect::Entered { group, state, generation, reason } => {
                        tracing::info!(
                            "group {group:?} is {state} at generation {generation}: {}",
                            reason.escape_debug()
                        );
                    }
                    Effect::Append(write, entries) => {
                        // Replies that were still to come are dropped, which tells their clients to look again.
                        let end =
                            self.append(&entries, now.clock).await.inspect_err(|_| self.replies.clear())?;
                        events.push_back(Event::Appended(write, end));
                        events.extend(self.high_watermark().map(Event::HighWatermark));
                    }
                }
            }
        }
        Ok(())
    }

    async fn append(
        &mut self,
        entries: &[Entry],
        now: Timestamp,
    ) -> Result<Result<Offset, ResponseError>, Halt> {
        let rules = match self.partition.produce_rules() {
            Ok(rules) => rules,
            Err(error) => return Ok(Err(error)),
        };
        let prepared = records::encode(entries, self.version, rules.format, now).and_then(|batches| {
            batches
                .into_iter()
                .map(|batch| Ok(prepare(batch, 0, &rules, now)?))
                .collect::<Result<Vec<_>, _>>()
        });
        let batches = match prepared {
            Ok(batches) => batches,
            Err(error) => {
                let group = entries.first().map_or("", Entry::group);
                tracing::error!(
                    "group {group:?} cannot be stored in partition {}: {error}",
                    self.partition.id
                );
                return Ok(Err(error.code()));
            }
        };
        if self.high_watermark().is_none() {
            return Ok(Err(ResponseError::NotLeaderOrFollower));
        }
        let mut end = None;
        for batch in batches {
            match self.partition.append(batch, Some(self.epoch), Acks::All) {
                Ok((appended, _)) => end = Some(appended.next),
                Err(refusal) if end.is_none() => return Ok(Err(refusal.code())),
                Err(refusal) => return Err(Halt::PartialWrite(refusal.code())),
            }
        }
        if self.partition.log.flush_is_due() {
            let log = self.partition.log.clone();
            spawn_blocking(move || log.flush()).await??;
        }
        Ok(Ok(end.unwrap_or_default()))
    }
}

/// The next part of the log, and the offset after it.
fn read(log: &Log, from: Offset, end: Offset, limit: usize) -> Result<(Vec<Logged>, Offset), Halt> {
    let Some(slice) = log.read(from, end, limit, Oversize::Whole)? else { return Ok((Vec::new(), end)) };
    match records::decode(&slice.to_bytes()?, from) {
        Ok((_, next)) if next <= from => {
            Err(Unreadable { offset: from, cause: RecordError::CutShort.into() }.into())
        }
        Ok(part) => Ok(part),
        Err(unreadable) => {
            // If the disk is at fault this takes the log offline, and a sound replica takes over.
            log.verify(unreadable.offset, limit)?;
            Err(unreadable.into())
        }
    }
}
