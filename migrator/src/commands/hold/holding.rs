//! The shell of [`Holder`]. Its two loops run side by side, so rounds are led while ZooKeeper is away.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use ottla_bridge::holder::{Call, Holder, SESSIONS};
use ottla_bridge::{Offsets, Plan, Seen, Shell, Signals};
use ottla_client::ClientError;
use ottla_zk_schema::ottla::bridge::{Bridge, Host, Seat};
use ottla_zk_schema::session::Fence;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{RETRY_PAUSE, Shared};
use crate::commands::alarms::Alarms;
use crate::commands::locks::Lock;
use crate::reconcile::{Commit, Finding, Kind, roughly};
use crate::report::Event;
use crate::stores::kafka::{KafkaError, RoundConnection};
use crate::stores::zookeeper::BridgeZnodes;
use crate::stores::{RETENTION, StoreError};

/// Every round waits until the holder hears of it by a heartbeat.
const HEARTBEAT_MS: u128 = 1000;
const QUICK_HEARTBEAT_MS: u128 = 100;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum End {
    BridgeGone,
    /// Another instance has the group, or may have had it.
    Deposed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Rounds,
    Znodes,
    Plan,
}

struct Holding<'a> {
    shared: &'a Shared<'a>,
    name: &'a str,
    machine: RefCell<Holder>,
    signals: Signals,
    /// The machine may have a call to make.
    planned: Notify,
    /// The topic's, as the last plan saw them.
    offsets: RefCell<Offsets>,
    alarms: RefCell<&'a mut Alarms>,
    findings: RefCell<BTreeMap<Source, Vec<Finding>>>,
}

pub(super) async fn run(
    shared: &Shared<'_>,
    name: &str,
    (znodes, lock): (&BridgeZnodes, &Lock),
    alarms: &mut Alarms,
) -> End {
    let (machine, signals, planned, offsets, findings) = Default::default();
    let holding =
        Holding { shared, name, machine, signals, planned, offsets, alarms: alarms.into(), findings };
    tokio::select! {
        end = holding.keep_znodes(znodes, lock) => end,
        never = holding.lead() => match never {},
    }
}

/// These are part of every group's life.
fn is_routine(error: &KafkaError) -> bool {
    use KafkaError::Answer;
    matches!(
        error,
        Answer { error: RebalanceInProgress | IllegalGeneration | UnknownMemberId | FencedInstanceId, .. }
    )
}

impl Holding<'_> {
    fn report(&self, source: Source, found: Vec<Finding>) {
        let mut findings = self.findings.borrow_mut();
        findings.insert(source, found);
        self.alarms.borrow_mut().update(&Vec::from_iter(findings.values().flatten().cloned()), |_| true);
    }

    async fn keep_znodes(&self, znodes: &BridgeZnodes, lock: &Lock) -> End {
        let mut shell = Shell::new(znodes.group().clone(), self.shared.counts.subscribe());
        let mut last_write = None;
        loop {
            match self.serve(&mut shell, znodes, lock, &mut last_write).await {
                Ok(Some(end)) => return end,
                Ok(None) => {}
                Err(error) => {
                    self.report(Source::Znodes, vec![error.finding()]);
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Takes the bridge up, which fences all earlier writes, and serves it until that must be done again.
    async fn serve(
        &self,
        shell: &mut Shell,
        znodes: &BridgeZnodes,
        lock: &Lock,
        last_write: &mut Option<i64>,
    ) -> Result<Option<End>, StoreError> {
        let seat = self.machine.borrow().seat().cloned();
        let session = &self.shared.context.stores.session().await?;
        session.sync().await?;
        let Some((bridge, stat)) = znodes.read_with_stat(session).await?.filter(|(it, _)| it.is_held())
        else {
            return Ok(Some(End::BridgeGone));
        };
        // In this order: a holder that gets the lock after this look makes the write below fail, or comes after it.
        if last_write.is_some_and(|ours| ours != stat.mzxid) || !lock.is_ours(&lock.session().await).await? {
            return Ok(Some(End::Deposed));
        }
        let taken = Bridge { host: Host::Holder(seat.clone().or(bridge.seat().cloned())), ..bridge };
        let stat = session.set(znodes.switch(), &taken.encode(), Some(stat.version)).await?;
        *last_write = Some(stat.mzxid);
        self.machine.borrow_mut().taken_up(seat);
        let fence = Fence { path: znodes.switch().clone(), version: stat.version };
        tokio::select! {
            served = shell.serve(session, (taken.strategy, &fence), &self.signals, |seen| self.plan(seen)) => served?,
            () = async { lock.session().await.ended().await } => {}
        }
        Ok(None)
    }

    async fn plan(&self, seen: Seen) -> Option<Plan> {
        self.report(Source::Znodes, Vec::new());
        if self.machine.borrow().must_take_up() {
            return None;
        }
        let seat = self.machine.borrow().stable_seat().cloned();
        let offsets = match seat {
            Some(_) => self.shared.context.stores.kafka.bridged_offsets(self.name).await.map(Some),
            None => Ok(None),
        };
        let known = seat.as_ref().zip(offsets.as_ref().ok().and_then(Option::as_ref));
        let mut plan = self.machine.borrow_mut().plan(seen.clone(), known, self.shared.started.elapsed());
        self.planned.notify_one();
        if plan.prompted {
            tracing::warn!("group {:?}: {}", self.name, plan.explain_prompt(&seen));
        }
        let mut findings = match (seat, offsets) {
            (Some(seat), Ok(Some(offsets))) => {
                self.offsets.replace(offsets);
                self.commit(&seat, &plan).await
            }
            (_, Err(error)) => vec![StoreError::from(error).finding()],
            _ => return Some(plan),
        };
        if !findings.is_empty() {
            plan.review_in = Some(RETRY_PAUSE);
        }
        findings.extend(plan.stranded.iter().map(|id| Finding::at(Kind::Unowned, id, "it lacks its owner")));
        findings
            .extend(plan.misfits.iter().map(|id| Finding::new(Kind::OtherTopics, format!("member {id}"))));
        self.report(Source::Plan, findings);
        Some(plan)
    }

    async fn commit(&self, seat: &Seat, plan: &Plan) -> Vec<Finding> {
        if plan.commits.is_empty() {
            return Vec::new();
        }
        let commit = |offset| Some(Commit { offset, metadata: String::new() });
        let commits = plan.commits.iter().map(|(id, offset)| (id.clone(), commit(*offset))).collect();
        match self.shared.context.stores.kafka.commit(self.name, Some(seat), &commits, RETENTION).await {
            Ok(refused) if refused.is_empty() => {
                self.signals.offsets_changed.notify_one();
                Vec::new()
            }
            // After a routine error comes a round, and then a new plan.
            Ok(refused) => {
                let lasting = refused.iter().filter(|(_, error)| !is_routine(error));
                lasting.map(|(id, error)| Finding::at(Kind::CommitsRefused, id, error)).collect()
            }
            Err(error) => vec![StoreError::from(error).finding()],
        }
    }

    async fn lead(&self) -> Infallible {
        let (mut round, mut last_call, mut has_led) = (RoundConnection::default(), Instant::now(), false);
        loop {
            let call = self.machine.borrow_mut().call();
            let due = self.next_heartbeat(last_call);
            let call = match call {
                Some(Call::Heartbeat(_)) if Instant::now() < due => {
                    _ = tokio::time::timeout_at(due, self.planned.notified()).await;
                    continue;
                }
                Some(call) => call,
                None => {
                    self.planned.notified().await;
                    continue;
                }
            };
            let is_answered = self.call(&call, &mut round).await;
            last_call = Instant::now();
            if is_answered && matches!(call, Call::Heartbeat(_)) {
                self.look_for_commits().await;
                continue;
            }
            self.signals.members_changed.notify_one();
            let seat = self.machine.borrow().stable_seat().cloned();
            if let Some(seat) = seat.filter(|_| !has_led) {
                has_led = true;
                self.announce(Duration::from_millis(seat.session_ms));
            }
        }
    }

    /// All groups beat at the same moments, so that their requests share packets.
    fn next_heartbeat(&self, last_call: Instant) -> Instant {
        let period = if self.machine.borrow().expects_round() { QUICK_HEARTBEAT_MS } else { HEARTBEAT_MS };
        let beats = (last_call - self.shared.started).as_millis() / period + 1;
        self.shared.started + Duration::from_millis((beats * period) as u64)
    }

    /// Says whether it succeeded.
    async fn call(&self, call: &Call, round: &mut RoundConnection) -> bool {
        let _turn = match call {
            Call::Join { member_id, .. } if member_id.is_empty() => {
                self.shared.first_joins.acquire().await.ok()
            }
            Call::Evict(members) => {
                let finding =
                    Finding::new(Kind::LeadLost, format!("{} members must join again", members.len()));
                self.alarms.borrow().tell(&Event::Alarm(&[&finding]));
                None
            }
            _ => None,
        };
        let kafka = &self.shared.context.stores.kafka;
        let answer = kafka.call_as_holder(self.name, call, &self.shared.assignors, round).await;
        let trouble = answer.as_ref().err().filter(|error| match (call, error) {
            // A round may wait long for its members.
            (Call::Join { .. }, KafkaError::Connection { cause: ClientError::Timeout(_), .. }) => false,
            (Call::Join { session, .. }, KafkaError::Answer { error: InvalidSessionTimeout, .. }) => {
                SESSIONS.last() == Some(session)
            }
            _ => !is_routine(error),
        });
        let trouble = trouble.map(|error| match error {
            _ if error.is_transient() => Finding::new(Kind::Unreadable, error),
            KafkaError::Answer { error: InconsistentGroupProtocol, .. } => {
                Finding::new(Kind::NoHolder, format!("{error}; name the members' assignor with --assignor"))
            }
            _ => Finding::new(Kind::NoHolder, error),
        });
        let (is_answered, must_pause) = (answer.is_ok(), trouble.is_some());
        self.machine.borrow_mut().hear(answer.map_err(|error| match error {
            KafkaError::Answer { error, .. } => error,
            _ => ResponseError::NotCoordinator,
        }));
        self.report(Source::Rounds, Vec::from_iter(trouble));
        if must_pause {
            sleep(RETRY_PAUSE).await;
        }
        is_answered
    }

    /// Kafka has no watch on a group's offsets. A failure here shows at the next heartbeat or plan.
    async fn look_for_commits(&self) {
        if self.machine.borrow().has_members()
            && let Ok(offsets) = self.shared.context.stores.kafka.bridged_offsets(self.name).await
            && offsets != *self.offsets.borrow()
        {
            self.signals.offsets_changed.notify_one();
        }
    }

    fn announce(&self, session: Duration) {
        if session < SESSIONS[0] {
            tracing::warn!(
                "group {:?}: group.max.session.timeout.ms lets the bridge outlast only {} with no holder",
                self.name,
                roughly(session)
            );
        }
        self.alarms.borrow().tell(&Event::Holding);
    }
}
