//! A replica's shell in the simulator. It carries messages and makes the disk slow, and decides nothing.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_broker::cluster::{PartitionInfo, Stop};
use ottla_broker::controller::machine::{LogEnd, Stored};
use ottla_broker::log::{LogError, Offsets};
use ottla_broker::replica::Audience;
use ottla_broker::replica::follower::{self, LogShape, Question, Step, Truncation};
use ottla_broker::replica::leader::{IsrChange, Uptime};
use ottla_broker::replica::machine::{
    Acks, FollowerFetch, IsrStep, Replica, Rules, Shell, Transition, Verdict,
};
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};
use ottla_zk_schema::topics::PartitionState;

use crate::clients::Response;
use crate::log::{Log, Payload, Record, offset};
use crate::network::{Host, Message, Network, Pending, Token};
use crate::world::{Bug, Setup, Surroundings};
use crate::zookeeper::{Operation, Request, Session};

const MAX_LAG: Duration = Duration::from_millis(400);
const RECORDS_PER_FETCH: usize = 4;
/// One truncation in four meets a slow disk, and takes up to this long.
const SLOWEST_TRUNCATION_MS: u64 = 1000;

#[derive(Clone, Debug)]
pub struct Ask {
    pub token: Token,
    pub partition: usize,
    epoch: LeaderEpoch,
    question: Question,
}

#[derive(Clone, Debug)]
pub struct Answer(LeaderEpoch, Result<Found, ResponseError>);

#[derive(Clone, Debug)]
enum Found {
    Records { records: Vec<Record>, high_watermark: Offset, start: Offset },
    Other(follower::Answer),
}

/// A write's offset, and the producer's token.
type Waiter = (usize, Token);

/// The ISR change in hand, and the request to ZooKeeper that is out for it.
type Proposal = Option<(IsrChange, Pending)>;

pub struct Partition {
    me: BrokerId,
    number: usize,
    pub log: Log,
    pub replica: Replica<Waiter>,
    proposal: Proposal,
    asking: Pending,
    /// With the time at which the disk will be done.
    truncation: Option<(Truncation, u64)>,
    deferred: Option<PartitionInfo>,
}

struct Effects<'a> {
    me: BrokerId,
    log: &'a mut Log,
    proposal: &'a mut Proposal,
    net: &'a mut Network,
}

impl LogShape for Effects<'_> {
    fn offsets(&self) -> Offsets {
        self.log.offsets()
    }

    fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.log.latest_epoch()
    }

    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.log.epoch_end(epoch)
    }
}

impl Shell for Effects<'_> {
    type Waiter = Waiter;

    fn now(&self) -> Uptime {
        self.net.uptime()
    }

    fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.log.begin_epoch(epoch);
    }

    fn set_high_watermark(&mut self, offset: Offset) {
        self.log.high_watermark = offset.0 as usize;
    }

    fn has_given_up(_: &Waiter) -> bool {
        false
    }

    fn acknowledge(&mut self, (at, token): Waiter, verdict: Verdict) {
        let response = Message::Response(token, verdict.map(|()| Response::Written(at)));
        self.net.send(Host::Broker(self.me), Host::Client, response);
    }

    fn propose(&mut self, change: IsrChange) {
        *self.proposal = Some((change, Pending::default()));
    }

    // Readers here ask again at each tick.
    fn wake_followers(&mut self) {}

    fn wake_consumers(&mut self) {}
}

impl Partition {
    pub fn new(me: BrokerId, number: usize, log: Log, setup: &Setup) -> Self {
        let peers_know_epochs = setup.bug != Some(Bug::TruncateToWatermark);
        let rules = Rules { me, max_lag: MAX_LAG, peers_know_epochs, followers_serve_reads: true };
        let (proposal, asking, truncation, deferred) = Default::default();
        Self {
            me,
            number,
            log,
            replica: Replica::new(rules, setup.min_insync),
            proposal,
            asking,
            truncation,
            deferred,
        }
    }

    fn with<T>(
        &mut self,
        around: &mut Surroundings,
        act: impl FnOnce(&mut Replica<Waiter>, &mut Effects) -> T,
    ) -> T {
        let Self { me, log, replica, proposal, .. } = self;
        act(replica, &mut Effects { me: *me, log, proposal, net: around.net })
    }

    pub fn leads(&self) -> Option<LeaderEpoch> {
        self.replica.as_leader().and(self.replica.epoch())
    }

    pub fn assign(&mut self, info: &PartitionInfo, around: &mut Surroundings) {
        if let Ok(transition) = self.with(around, |replica, shell| replica.assign(info, shell)) {
            self.deferred = (transition == Transition::Deferred).then(|| info.clone());
        }
    }

    pub fn stop(&mut self, stop: &Stop, around: &mut Surroundings) -> Result<(), ResponseError> {
        self.with(around, |replica, shell| replica.stop(stop, shell)).inspect(|()| self.deferred = None)
    }

    /// As in the broker, the answer waits for a LeaderAndIsr that was deferred.
    pub fn log_end(&mut self, around: &mut Surroundings) -> LogEnd {
        if self.deferred.is_some() {
            self.finish_truncation(around);
        }
        self.log.log_end()
    }

    /// `waiter` is told when the record is committed. Gives the record's offset.
    pub fn append(
        &mut self,
        payload: Payload,
        all: bool,
        waiter: Option<Token>,
        around: &mut Surroundings,
    ) -> Result<usize, ResponseError> {
        let epoch = self.replica.admit_write(None, if all { Acks::All } else { Acks::Leader })?;
        let at = self.log.append(Record { epoch, payload }).map_err(|error| LogError::from(error).code())?;
        let end = offset(if around.setup.bug == Some(Bug::AcknowledgeOneEarly) { at } else { at + 1 });
        self.with(around, |replica, shell| {
            let acks = waiter.map_or(Acks::Leader, |_| Acks::All);
            if let (false, Some(token)) =
                (replica.appended(end, acks, || (at, waiter.unwrap()), shell), waiter)
            {
                shell.acknowledge((at, token), Ok(()));
            }
        });
        Ok(at)
    }

    pub fn tick(&mut self, session: Option<Session>, around: &mut Surroundings) {
        self.with(around, |replica, shell| replica.drop_laggards(shell));
        if let Some((change, _)) =
            self.proposal.clone().filter(|_| around.setup.bug == Some(Bug::EagerShrink))
            && self.replica.as_leader().is_some_and(|leader| change.isr.len() < leader.isr().len())
        {
            self.with(around, |replica, shell| replica.isr_written(&change, shell));
        }
        if self.proposal.as_ref().is_some_and(|(_, pending)| !pending.is_waiting(around.net)) {
            self.ask_zookeeper(Operation::ReadState(self.number), session, around);
        }
        if self.truncation.is_some_and(|(_, done)| done <= around.net.now) {
            self.finish_truncation(around);
        }
        if !self.asking.is_waiting(around.net) {
            self.follow(around);
        }
    }

    fn ask_zookeeper(&mut self, operation: Operation, session: Option<Session>, around: &mut Surroundings) {
        if let (Some((_, pending)), Some(session)) = (&mut self.proposal, session) {
            let request = Request { token: pending.begin(around.net), session, operation };
            around.net.send(Host::Broker(self.me), Host::Zookeeper, Message::Zookeeper(request));
        }
    }

    fn change_answered_by(&mut self, token: Token) -> Option<IsrChange> {
        let (change, pending) = self.proposal.as_mut()?;
        pending.is_answered_by(token).then(|| change.clone())
    }

    pub fn state_read(
        &mut self,
        token: Token,
        found: Option<Stored<PartitionState>>,
        session: Option<Session>,
        around: &mut Surroundings,
    ) {
        let Some(change) = self.change_answered_by(token) else { return };
        let found = found.map(|stored| (stored.value, stored.version));
        match self.with(around, |replica, shell| replica.isr_read(&change, found, shell)) {
            IsrStep::Write(state) => {
                let version = Some(change.version).filter(|_| around.setup.bug != Some(Bug::BlindIsrWrite));
                self.ask_zookeeper(Operation::WriteState(self.number, state, version), session, around);
            }
            IsrStep::Overtaken | IsrStep::Obsolete => self.proposal = None,
            IsrStep::Retry if around.setup.bug == Some(Bug::DroppedProposal) => self.proposal = None,
            IsrStep::Retry => {}
        }
    }

    pub fn state_written(&mut self, token: Token, around: &mut Surroundings) {
        if let Some(change) = self.change_answered_by(token) {
            self.proposal = None;
            self.with(around, |replica, shell| replica.isr_written(&change, shell));
        }
    }

    fn follow(&mut self, around: &mut Surroundings) {
        let Some(leader) = self.replica.followed() else { return };
        match self.replica.next_step(leader, &self.log).expect("it follows that leader") {
            (epoch, Step::Ask(question)) => {
                let ask =
                    Ask { token: self.asking.begin(around.net), partition: self.number, epoch, question };
                around.net.send(Host::Broker(self.me), Host::Broker(leader), Message::Ask(ask));
            }
            (_, Step::Truncate(_)) if around.setup.bug == Some(Bug::SkippedTruncation) => {
                self.with(around, |replica, shell| replica.truncated(true, shell));
            }
            (_, Step::Truncate(truncation)) => {
                let random = &mut around.net.random;
                let takes = if random.u8(..4) == 0 { random.u64(..SLOWEST_TRUNCATION_MS) } else { 0 };
                self.truncation = Some((truncation, around.net.now + takes));
                if takes == 0 {
                    self.finish_truncation(around);
                    self.follow(around);
                }
            }
            (_, Step::Wait) => {}
        }
    }

    fn finish_truncation(&mut self, around: &mut Surroundings) {
        let Some((truncation, _)) = self.truncation.take() else { return };
        self.log.truncate(truncation, &around.history.committed[self.number]);
        self.with(around, |replica, shell| replica.truncated(true, shell));
        if let Some(info) = self.deferred.take() {
            around.history.deferrals += 1;
            self.assign(&info, around);
        }
    }

    pub fn serve(&mut self, from: BrokerId, may_join: bool, ask: &Ask, around: &mut Surroundings) -> Answer {
        Answer(ask.epoch, self.find(from, may_join, ask, around))
    }

    fn find(
        &mut self,
        follower: BrokerId,
        may_join: bool,
        ask: &Ask,
        around: &mut Surroundings,
    ) -> Result<Found, ResponseError> {
        let epoch = Some(ask.epoch);
        let Question::Records(wanted) = ask.question else {
            let bounds = self.replica.bounds(epoch, &self.log)?;
            return Ok(Found::Other(match ask.question {
                Question::EpochEnd(asked) => follower::Answer::EpochEnd(self.log.epoch_end(asked)),
                _ => follower::Answer::Range { start: bounds.start, end: bounds.end },
            }));
        };
        let fetch = FollowerFetch { follower, epoch, start: None, offset: wanted, may_join };
        self.with(around, |replica, shell| replica.follower_fetched(fetch, shell))?;
        let bounds = self.replica.reading(&Audience::Follower(follower), epoch, wanted, &self.log)?.bounds;
        let records = self.log.records[wanted.0 as usize..].iter().take(RECORDS_PER_FETCH).cloned().collect();
        Ok(Found::Records { records, high_watermark: bounds.high_watermark, start: bounds.start })
    }

    pub fn answered(&mut self, token: Token, Answer(epoch, found): Answer, around: &mut Surroundings) {
        if !self.asking.is_answered_by(token) {
            return;
        }
        let epoch =
            self.replica.epoch().filter(|_| around.setup.bug == Some(Bug::StaleAnswer)).unwrap_or(epoch);
        match found {
            Ok(Found::Other(answer)) => self.replica.answered(epoch, answer, &self.log),
            Ok(Found::Records { records, high_watermark, start }) if self.replica.admit_records(epoch) => {
                let is_idle = records.is_empty();
                records.into_iter().for_each(|record| self.log.push(record));
                if let Some(start) =
                    self.with(around, |replica, shell| replica.replicated(high_watermark, Some(start), shell))
                {
                    self.log.expire(start.0 as usize);
                }
                if is_idle {
                    return;
                }
            }
            Err(ResponseError::OffsetOutOfRange) => {
                return self.replica.answered(epoch, follower::Answer::OutOfRange, &self.log);
            }
            Ok(Found::Records { .. }) | Err(_) => return,
        }
        self.follow(around);
    }
}
