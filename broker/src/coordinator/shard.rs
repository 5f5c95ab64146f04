//! Runs a machine on one partition of its topic: loads the log, keeps time, and appends.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp};
use ottla_wire::records::{RecordError, prepare_own};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::Instant;

use super::machine::{Application, Effect, Event, EventOf, Machine, Now, Part, Ticket, Unreadable};
use super::turns::Turns;
use crate::log::{Log, LogError, Oversize};
use crate::replica::{Acks, Alarm, Audience, Guard, Partition};

const RELOAD_PAUSE: Duration = Duration::from_secs(30);

type Client<M> = oneshot::Sender<Result<<M as Machine>::Answer, ResponseError>>;

pub(super) enum Message<M: Machine> {
    Request {
        key: String,
        request: M::Request,
        guard: Option<Guard>,
        reply: Client<M>,
    },
    Notice(M::Notice),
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

struct Shard<A: Application> {
    application: Arc<A>,
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    load_buffer_bytes: usize,
    turns: Turns,
    inbox: mpsc::UnboundedReceiver<Message<A::Machine>>,
    machine: A::Machine,
    started: Instant,
    replies: HashMap<Ticket, Client<A::Machine>>,
    tickets: u64,
    /// Rings when the high watermark moves.
    alarm: Arc<Alarm>,
}

fn now(started: Instant) -> Now {
    Now { uptime: started.elapsed(), clock: Timestamp::now() }
}

/// Runs until the inbox is closed.
pub(super) async fn run<A: Application>(
    application: Arc<A>,
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    load_buffer_bytes: usize,
    turns: Turns,
    inbox: mpsc::UnboundedReceiver<Message<A::Machine>>,
) {
    let started = Instant::now();
    let mut shard = Shard {
        machine: application.machine(partition.id.partition, epoch, now(started)),
        application,
        partition,
        epoch,
        load_buffer_bytes,
        turns,
        inbox,
        started,
        replies: HashMap::new(),
        tickets: 0,
        alarm: Arc::default(),
    };
    loop {
        let Err(halt) = shard.serve().await;
        // Resigning writes nothing, and so cannot fail.
        let _ = shard.handle(Event::Resigned).await;
        if matches!(halt, Halt::Resigned) || shard.inbox.is_closed() {
            return;
        }
        let id = shard.partition.id.clone();
        tracing::error!(
            "the {} of partition {id} are unavailable until it is loaded again: {halt}",
            A::SUBJECTS
        );
        let pause = if matches!(halt, Halt::PartialWrite(_)) { Duration::ZERO } else { RELOAD_PAUSE };
        if shard.answer_during(tokio::time::sleep(pause)).await.is_err() {
            return;
        }
        shard.machine = shard.application.machine(id.partition, shard.epoch, now(started));
    }
}

impl<A: Application> Shard<A> {
    async fn serve(&mut self) -> Result<std::convert::Infallible, Halt> {
        self.load().await?;
        self.follow_watermark().await?;
        // Setting a timer takes a lock that all threads share, and most requests leave the deadline as it is.
        let mut timer = pin!(tokio::time::sleep_until(self.started));
        loop {
            let deadline = self.machine.deadline().and_then(|uptime| self.started.checked_add(uptime));
            if let Some(deadline) = deadline.filter(|it| *it != timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                () = self.alarm.rings() => {
                    self.alarm.take_rung();
                    self.follow_watermark().await?;
                }
                message = self.inbox.recv() => self.receive(message).await?,
                () = &mut timer, if deadline.is_some() => {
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
            let (log, limit) = (self.partition.log.clone(), self.load_buffer_bytes);
            let application = self.application.clone();
            let reading =
                self.turns.clone().take(move || read(&*application, &log, next, offsets.end, limit));
            let (logged, after) = self.answer_during(reading).await???;
            self.handle(Event::Replay(logged)).await?;
            next = after;
        }
        self.handle(Event::Loaded).await?;
        if offsets.start < offsets.end {
            tracing::info!(
                "partition {}: loaded its {}, up to offset {next}",
                self.partition.id,
                A::SUBJECTS
            );
        }
        Ok(())
    }

    async fn answer_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Halt> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                message = self.inbox.recv() => self.receive(message).await?,
            }
        }
    }

    async fn receive(&mut self, message: Option<Message<A::Machine>>) -> Result<(), Halt> {
        match message.ok_or(Halt::Resigned)? {
            Message::Request { key, request, guard, reply } => {
                // Only this task appends markers here, so the guard holds until the machine has written.
                if let Some(Err(error)) = guard.map(|guard| self.partition.check_guard(guard)) {
                    let has_moved = error == ResponseError::NotLeaderOrFollower;
                    let _ = reply.send(Err(if has_moved { ResponseError::NotCoordinator } else { error }));
                    return Ok(());
                }
                self.tickets += 1;
                let ticket = Ticket(self.tickets);
                self.replies.insert(ticket, reply);
                self.handle(Event::Request { ticket, key, request }).await
            }
            Message::Notice(notice) => self.handle(Event::Notice(notice)).await,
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
        let mut bounds = self.partition.bounds(None).ok()?;
        // The alarm is only for writes that still wait for a follower.
        if bounds.high_watermark < bounds.end {
            bounds =
                self.partition.reading(&Audience::OfLeader, None, Offset(0), &self.alarm, 0).ok()?.bounds;
        }
        // As in `Message::Epoch`, which may be on its way.
        (bounds.epoch <= self.epoch.next()).then(|| {
            self.epoch = bounds.epoch;
            bounds.high_watermark
        })
    }

    /// Carries out an event's effects, and those of the events that they cause.
    async fn handle(&mut self, event: EventOf<A::Machine>) -> Result<(), Halt> {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let now = now(self.started);
            for effect in self.machine.handle(event, now) {
                match effect {
                    Effect::Reply(ticket, reply) => {
                        if let Some(client) = self.replies.remove(&ticket) {
                            // A client that has hung up needs no answer.
                            let _ = client.send(reply);
                        }
                    }
                    Effect::Report(report) => self.application.report(report),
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
        entries: &[<A::Machine as Machine>::Entry],
        now: Timestamp,
    ) -> Result<Result<Offset, ResponseError>, Halt> {
        let prepared = self.partition.produce_rules().and_then(|rules| {
            let batches = self.application.encode(entries, rules.format, now)?.into_iter();
            batches.map(|batch| prepare_own(batch, &rules, now)).collect::<Result<Vec<_>, _>>().map_err(
                |error| {
                    tracing::error!("partition {} cannot take a write: {error}", self.partition.id);
                    error.code()
                },
            )
        });
        let batches = match prepared {
            Ok(_) if self.high_watermark().is_none() => return Ok(Err(ResponseError::NotLeaderOrFollower)),
            Ok(batches) => batches,
            Err(error) => return Ok(Err(error)),
        };
        let mut end = None;
        for batch in batches {
            match self.partition.append(batch, Some(self.epoch), None, Acks::All) {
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
fn read<A: Application>(
    application: &A,
    log: &Log,
    from: Offset,
    end: Offset,
    limit: usize,
) -> Result<Part<A::Machine>, Halt> {
    let Some(slice) = log.read(from, end, limit, Oversize::Whole)? else { return Ok((Vec::new(), end)) };
    match application.decode(log.partition().partition, &slice.to_bytes()?, from) {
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
