//! The decisions of the transaction coordinator for one partition of its topic, while this broker leads it.
//!
//! It acts only on what is replicated, and has at most one write under way for each id. A request that meets such a
//! write, or a transaction that is ending, waits for it: Kafka would send the client away to sleep and ask again.

mod ending;
mod messages;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use ottla_wire::ids::{LeaderEpoch, Offset, ProducerIdAndEpoch, Timestamp, TopicPartition};
use ottla_wire::offsets_topic::MAX_TEXT_BYTES;
use ottla_wire::records::Marker;
use ottla_wire::transactions_topic::{Entry, State, Transaction};

pub use crate::coordinator::{Now, Ticket};
pub use messages::*;

use crate::config::TransactionSettings;
use crate::coordinator::{self, Write, Writes};
use ending::Ending;
use rules::{Decision, Standing};

/// After this a request that waits gets CONCURRENT_TRANSACTIONS.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
enum Status {
    Loading,
    /// The log's end may not be replicated, and the next coordinator may not have it. A marker must not be sent for
    /// an outcome that can still be lost.
    Replicating,
    Serving {
        next_timeouts: Duration,
        next_expiry: Duration,
    },
    Resigned,
}

#[derive(Debug, Default)]
struct Slot {
    stored: Option<Transaction>,
    /// See [`Standing::bumped_from`]. Kafka does not store it either.
    bumped_from: Option<ProducerIdAndEpoch>,
    /// In the order in which they came, each with when it gives up.
    waiting: VecDeque<(Ticket, Request, Duration)>,
    /// `Some` exactly while the stored state is ending.
    ending: Option<Ending>,
}

#[derive(Debug)]
pub struct Machine {
    settings: TransactionSettings,
    partition: i32,
    epoch: LeaderEpoch,
    status: Status,
    loaded_to: Offset,
    slots: BTreeMap<String, Slot>,
    /// The ids whose stored state is open.
    open: BTreeSet<String>,
    writes: Writes<Entry, (Ticket, Answer)>,
    /// When to look at an id again. Some are no longer needed.
    alarms: BTreeSet<(Duration, String)>,
    last_attempt: u64,
    effects: Vec<Effect>,
}

fn has_passed(since: Timestamp, span_ms: i64, now: Now) -> bool {
    since.0.saturating_add(span_ms) < now.clock.0
}

/// Tells a failed write in the terms that make a producer do the right thing.
fn for_client(error: ResponseError) -> ResponseError {
    match error {
        NotLeaderOrFollower | KafkaStorageError | FencedLeaderEpoch => NotCoordinator,
        MessageTooLarge | RecordListTooLarge => UnknownServerError,
        _ => CoordinatorNotAvailable,
    }
}

impl Machine {
    /// Attempts count up from `first_attempt`, which must be far from any that was used before.
    pub fn new(
        settings: TransactionSettings,
        partition: i32,
        epoch: LeaderEpoch,
        first_attempt: u64,
    ) -> Self {
        let (loaded_to, slots, open, writes, alarms, effects) = Default::default();
        let status = Status::Loading;
        Self {
            settings,
            partition,
            epoch,
            status,
            loaded_to,
            slots,
            open,
            writes,
            alarms,
            last_attempt: first_attempt,
            effects,
        }
    }

    /// Replies or arranges for a reply, unless it returns an error.
    fn request(&mut self, ticket: Ticket, id: &str, request: Request, now: Now) -> Outcome {
        let is_list = matches!(request, Request::List { .. });
        if !is_list && (id.is_empty() || id.len() > MAX_TEXT_BYTES) {
            return Err(InvalidRequest);
        }
        match self.status {
            Status::Loading | Status::Replicating => return Err(CoordinatorLoadInProgress),
            Status::Resigned => return Err(NotCoordinator),
            Status::Serving { .. } => {}
        }
        let answer = match request {
            Request::List { only_open } => Answer::Listed(self.list(only_open)),
            Request::Marked { attempt, outcomes } => {
                self.marked(id, attempt, outcomes, now);
                Answer::Done
            }
            request => {
                if let Some(request) = self.serve(ticket, id, request, now) {
                    let gives_up = now.uptime + LONGEST_WAIT;
                    self.slots.entry(id.into()).or_default().waiting.push_back((ticket, request, gives_up));
                    self.alarms.insert((gives_up, id.into()));
                }
                return Ok(());
            }
        };
        self.effects.push(Effect::Reply(ticket, Ok(answer)));
        Ok(())
    }

    /// Gives the request back if it must wait.
    fn serve(&mut self, ticket: Ticket, id: &str, request: Request, now: Now) -> Option<Request> {
        let slot = self.slots.get(id);
        let standing = Standing {
            stored: slot.and_then(|slot| slot.stored.as_ref()),
            is_writing: self.writes.involve(id),
            bumped_from: slot.and_then(|slot| slot.bumped_from),
            now: now.clock,
        };
        match standing.decide(&request) {
            Err(error) => self.effects.push(Effect::Reply(ticket, Err(error))),
            Ok(Decision::Answer(answer)) => self.effects.push(Effect::Reply(ticket, Ok(answer))),
            Ok(Decision::Write(transaction, answer)) => {
                if let Request::Init { expected, .. } = request {
                    self.slots.entry(id.into()).or_default().bumped_from = expected;
                }
                self.write(id, Some(transaction), Some((ticket, answer)), now);
            }
            Ok(Decision::AbortFirst(aborting)) => {
                self.fence(id, aborting, now);
                return Some(request);
            }
            Ok(Decision::Wait) => return Some(request),
        }
        None
    }

    fn fence(&mut self, id: &str, aborting: Transaction, now: Now) {
        self.slots.entry(id.into()).or_default().bumped_from = None;
        self.write(id, Some(aborting), None, now);
    }

    fn write(
        &mut self,
        id: &str,
        transaction: Option<Transaction>,
        waiter: Option<(Ticket, Answer)>,
        now: Now,
    ) {
        let entry = Entry { id: id.into(), transaction };
        let write = self.writes.push(id, vec![entry.clone()], waiter, now.uptime + WRITE_TIMEOUT);
        self.effects.push(Effect::Append(write, vec![entry]));
    }

    /// Loading and live writes both come through here.
    fn apply(&mut self, Entry { id, transaction }: Entry) {
        if transaction.as_ref().is_some_and(|it| it.state.is_open()) {
            self.open.insert(id.clone());
        } else {
            self.open.remove(&id);
        }
        let slot = self.slots.entry(id.clone()).or_default();
        let ending = transaction.as_ref().filter(|it| it.state.is_ending());
        slot.ending = ending.map(|it| Ending::new(it.partitions.clone()));
        slot.stored = transaction;
        if slot.stored.is_none() && slot.waiting.is_empty() {
            self.slots.remove(&id);
        }
    }

    /// Does all that can now be done for an id.
    fn advance(&mut self, id: &str, now: Now) {
        self.advance_ending(id, now);
        let Some(waiting) = self.slots.get_mut(id).map(|slot| std::mem::take(&mut slot.waiting)) else {
            return;
        };
        for (ticket, request, gives_up) in waiting {
            match self.serve(ticket, id, request, now) {
                Some(_) if gives_up <= now.uptime => {
                    self.effects.push(Effect::Reply(ticket, Err(ConcurrentTransactions)));
                }
                Some(request) => {
                    self.slots.entry(id.into()).or_default().waiting.push_back((ticket, request, gives_up))
                }
                None => {}
            }
        }
        if !self.writes.involve(id) && self.slots.get(id).is_some_and(|slot| slot.stored.is_none()) {
            self.slots.remove(id);
        }
    }

    fn advance_ending(&mut self, id: &str, now: Now) {
        let Some(Slot { stored: Some(stored), ending: Some(ending), .. }) = self.slots.get_mut(id) else {
            return;
        };
        if ending.attempt.is_some() || self.writes.involve(id) {
        } else if now.uptime < ending.not_before {
            self.alarms.insert((ending.not_before, id.into()));
        } else if ending.unmarked.is_empty() {
            let completed = rules::completed(stored, now.clock);
            self.write(id, Some(completed), None, now);
        } else {
            self.last_attempt = self.last_attempt.wrapping_add(1);
            ending.attempt = Some(self.last_attempt);
            self.effects.push(Effect::Report(Report::WriteMarkers(Attempt {
                source: self.partition,
                number: self.last_attempt,
                id: id.into(),
                producer: stored.producer,
                marker: Marker {
                    committed: stored.state == State::PrepareCommit,
                    coordinator_epoch: self.epoch.0,
                },
                partitions: ending.unmarked.iter().cloned().collect(),
            })));
        }
    }

    fn marked(&mut self, id: &str, attempt: u64, outcomes: Vec<(TopicPartition, Outcome)>, now: Now) {
        let ending = self.slots.get_mut(id).and_then(|slot| slot.ending.as_mut());
        if let Some(ending) = ending.filter(|ending| ending.attempt == Some(attempt)) {
            self.effects.extend(ending.hear(id, outcomes, now.uptime).into_iter().map(Effect::Report));
            self.advance(id, now);
        }
    }

    /// The log has taken nothing. Those who wait are refused too, or they would have it tried again at once.
    fn refused(
        &mut self,
        Write { key: id, waiter, .. }: Write<Entry, (Ticket, Answer)>,
        error: ResponseError,
        now: Now,
    ) {
        let slot = self.slots.entry(id.clone()).or_default();
        let tickets =
            waiter.map(|(ticket, _)| ticket).into_iter().chain(slot.waiting.drain(..).map(|it| it.0));
        self.effects.extend(tickets.map(|ticket| Effect::Reply(ticket, Err(for_client(error)))));
        slot.ending.iter_mut().for_each(|ending| ending.back_off(now.uptime));
        self.advance(&id, now);
    }

    fn apply_replicated(&mut self, now: Now) {
        while let Some(Write { key: id, entries, waiter, .. }) = self.writes.pop_replicated() {
            entries.into_iter().for_each(|entry| self.apply(entry));
            self.effects.extend(waiter.map(|(ticket, answer)| Effect::Reply(ticket, Ok(answer))));
            self.advance(&id, now);
        }
    }

    fn start_serving(&mut self, now: Now) {
        self.status = Status::Serving {
            next_timeouts: now.uptime + self.settings.timeout_check_interval,
            next_expiry: now.uptime + self.settings.expiry_check_interval,
        };
        self.open.clone().iter().for_each(|id| self.advance(id, now));
    }

    fn tick(&mut self, now: Now) {
        while let Some((_, waiter)) = self.writes.pop_late(now.uptime) {
            self.effects
                .extend(waiter.map(|(ticket, _)| Effect::Reply(ticket, Err(CoordinatorNotAvailable))));
        }
        while self.alarms.first().is_some_and(|(at, _)| *at <= now.uptime)
            && let Some((_, id)) = self.alarms.pop_first()
        {
            self.advance(&id, now);
        }
        let Status::Serving { next_timeouts, next_expiry } = &mut self.status else { return };
        let is_due = |next: &mut Duration, interval| {
            (*next <= now.uptime).then(|| *next = now.uptime + interval).is_some()
        };
        let timeouts = is_due(next_timeouts, self.settings.timeout_check_interval);
        if is_due(next_expiry, self.settings.expiry_check_interval) {
            self.expire_ids(now);
        }
        if timeouts {
            self.abort_overdue(now);
        }
    }

    /// What is stored for an id that has no write under way.
    fn at_rest(&self, id: &str) -> Option<&Transaction> {
        self.slots.get(id)?.stored.as_ref().filter(|_| !self.writes.involve(id))
    }

    fn abort_overdue(&mut self, now: Now) {
        for id in self.open.clone() {
            let Some(stored) = self.at_rest(&id).filter(|it| it.state == State::Ongoing) else { continue };
            let timeout_ms = stored.timeout_ms;
            if has_passed(stored.started_at.unwrap_or(stored.updated_at), timeout_ms.into(), now) {
                self.fence(&id, rules::fenced(stored, now.clock), now);
                self.effects.push(Effect::Report(Report::TimedOut { id, timeout_ms }));
            }
        }
    }

    fn expire_ids(&mut self, now: Now) {
        let span_ms = self.settings.id_expiration.as_millis().try_into().unwrap_or(i64::MAX);
        let has_expired = |it: &Transaction| !it.state.is_open() && has_passed(it.updated_at, span_ms, now);
        let expired = self.slots.keys().filter(|id| self.at_rest(id).is_some_and(has_expired));
        for id in Vec::from_iter(expired.cloned()) {
            self.write(&id, None, None, now);
        }
    }

    fn list(&self, only_open: bool) -> Vec<Listed> {
        let listed = |id: &String| {
            let &Transaction { producer, state, started_at, .. } = self.slots.get(id)?.stored.as_ref()?;
            Some(Listed { id: id.clone(), producer: producer.id, state, started_at })
        };
        match only_open {
            true => self.open.iter().filter_map(listed).collect(),
            false => self.slots.keys().filter_map(listed).collect(),
        }
    }

    fn resign(&mut self) {
        let writing = std::iter::from_fn(|| self.writes.remove(0)).filter_map(|write| Some(write.waiter?.0));
        let waiting = self.slots.values_mut().flat_map(|slot| slot.waiting.drain(..)).map(|it| it.0);
        self.effects.extend(writing.chain(waiting).map(|ticket| Effect::Reply(ticket, Err(NotCoordinator))));
        self.status = Status::Resigned;
    }
}

impl coordinator::Machine for Machine {
    type Request = Request;
    type Answer = Answer;
    type Notice = Infallible;
    type Entry = Entry;
    type Logged = Logged;
    type Report = Report;

    fn handle(&mut self, event: Event, now: Now) -> Vec<Effect> {
        match (event, &self.status) {
            (Event::Request { ticket, key, request }, _) => {
                if let Err(error) = self.request(ticket, &key, request, now) {
                    self.effects.push(Effect::Reply(ticket, Err(error)));
                }
            }
            (Event::Resigned, _) => self.resign(),
            (Event::Replay(part), Status::Loading) => {
                for (entry, offset) in part {
                    self.apply(entry);
                    self.loaded_to = offset.next();
                }
            }
            (Event::Loaded, Status::Loading) => self.status = Status::Replicating,
            (Event::HighWatermark(offset), Status::Replicating) if offset >= self.loaded_to => {
                self.start_serving(now)
            }
            (Event::HighWatermark(offset), Status::Serving { .. }) => {
                self.writes.advance(offset);
                self.apply_replicated(now);
            }
            (Event::Appended(id, end), Status::Serving { .. }) => {
                if let Some((write, error)) = self.writes.appended(id, end) {
                    self.refused(write, error, now);
                }
                self.apply_replicated(now);
            }
            (Event::Tick, Status::Serving { .. }) => self.tick(now),
            _ => {}
        }
        std::mem::take(&mut self.effects)
    }

    fn deadline(&self) -> Option<Duration> {
        let Status::Serving { next_timeouts, next_expiry } = self.status else { return None };
        let sweeps = [
            (!self.open.is_empty()).then_some(next_timeouts),
            (!self.slots.is_empty()).then_some(next_expiry),
        ];
        sweeps
            .into_iter()
            .chain([self.alarms.first().map(|(at, _)| *at), self.writes.deadline()])
            .flatten()
            .min()
    }
}
