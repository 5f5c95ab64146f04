//! A replica's shell in the simulator.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_broker::cluster::{PartitionInfo, Stop};
use ottla_broker::controller::machine::Stored;
use ottla_broker::replica::follower::{Cut, LogShape, Question};
use ottla_broker::replica::leader::IsrChange;
use ottla_broker::replica::machine::{Replica, Role, Rules, Transition};
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};
use ottla_zk_schema::topics::PartitionState;

use crate::clients::Response;
use crate::log::{Log, Payload, Record, offset};
use crate::network::{Host, Message, Pending, Token};
use crate::world::{Bug, Surroundings};
use crate::zookeeper::{Operation, Request, Session};

const MAX_LAG: Duration = Duration::from_millis(400);
const RECORDS_PER_FETCH: usize = 4;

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
    EpochEnd(Option<(LeaderEpoch, Offset)>),
    Records { records: Vec<Record>, high_watermark: usize, start: usize },
    Range(Offset, Offset),
}

pub struct Partition {
    me: BrokerId,
    number: usize,
    pub log: Log,
    pub replica: Replica,
    /// Writes with `acks=all`, by their offset.
    uncommitted: Vec<(usize, Token)>,
    proposal: Option<IsrChange>,
    proposing: Pending,
    asking: Pending,
}

impl Partition {
    pub fn new(me: BrokerId, number: usize, log: Log) -> Self {
        let (replica, uncommitted, proposal, proposing, asking) = Default::default();
        Self { me, number, log, replica, uncommitted, proposal, proposing, asking }
    }

    pub fn leads(&self) -> Option<LeaderEpoch> {
        self.replica.epoch().filter(|_| matches!(self.replica.role, Role::Leader(_)))
    }

    pub fn assign(&mut self, info: &PartitionInfo, around: &mut Surroundings) {
        let rules = Rules {
            me: self.me,
            max_lag: MAX_LAG,
            peers_know_epochs: around.setup.bug != Some(Bug::TruncateToWatermark),
        };
        match self.replica.assign(info, &self.log, &rules, around.net.uptime()) {
            Ok(Transition::Lead(epoch)) => self.log.begin_epoch(epoch),
            Ok(Transition::Follow(_, cut)) => self.cut(cut, around),
            Ok(Transition::Idle | Transition::None) | Err(_) => {}
        }
        self.advance(around);
    }

    pub fn stop(&mut self, stop: &Stop, around: &mut Surroundings) -> Result<(), ResponseError> {
        self.replica.stop(stop).inspect(|()| self.advance(around))
    }

    /// `waiter` is told when the record is committed. Gives the record's offset.
    pub fn append(
        &mut self,
        payload: Payload,
        all: bool,
        waiter: Option<Token>,
        around: &mut Surroundings,
    ) -> Result<usize, ResponseError> {
        if !self.replica.leader(None)?.has_quorum(around.setup.min_insync) && all {
            return Err(ResponseError::NotEnoughReplicas);
        }
        let record = Record { epoch: self.replica.epoch().unwrap(), payload };
        let at = self.log.append(record).map_err(|_| ResponseError::OutOfOrderSequenceNumber)?;
        self.uncommitted.extend(waiter.map(|token| (at, token)));
        self.advance(around);
        Ok(at)
    }

    fn advance(&mut self, around: &mut Surroundings) {
        let (min_insync, end, now) = (around.setup.min_insync, self.log.end(), around.net.uptime());
        let committed =
            self.replica.leader(None).ok().and_then(|leader| leader.committed(end, min_insync, now));
        self.log.high_watermark = self.log.high_watermark.max(committed.unwrap_or_default().0 as usize);
        self.uncommitted.retain(|(at, token)| {
            let Some(verdict) = self.replica.verdict(offset(at + 1), self.log.high_watermark(), min_insync)
            else {
                return true;
            };
            around.net.send(
                Host::Broker(self.me),
                Host::Client,
                Message::Response(*token, verdict.map(|()| Response::Written(*at))),
            );
            false
        });
    }

    pub fn tick(&mut self, session: Option<Session>, around: &mut Surroundings) {
        if let Ok(leader) = self.replica.leader(None)
            && let Some(change) = leader.shrink(self.log.end(), around.setup.min_insync, around.net.uptime())
        {
            if around.setup.bug == Some(Bug::EagerShrink) {
                leader.stored(change.leader_epoch, change.version.next(), &change.isr);
            }
            self.propose(Some(change));
        }
        self.advance(around);
        if let Some((change, session)) =
            self.proposal.clone().zip(session).filter(|_| !self.proposing.is_waiting(around.net))
        {
            let request = Request {
                token: self.proposing.begin(around.net),
                session,
                operation: Operation::ChangeIsr(self.number, change),
            };
            around.net.send(Host::Broker(self.me), Host::Zookeeper, Message::Zookeeper(request));
        }
        if !self.asking.is_waiting(around.net) {
            self.ask(around);
        }
    }

    fn propose(&mut self, change: Option<IsrChange>) {
        if change.is_some() {
            (self.proposal, self.proposing) = (change, Pending::default());
        }
    }

    pub fn isr_stored(&mut self, token: Token, state: &Stored<PartitionState>, around: &mut Surroundings) {
        if self.proposing.is_answered_by(token) {
            self.proposal = None;
            if let Ok(leader) = self.replica.leader(None) {
                leader.stored(state.value.leader_epoch, state.version, &state.value.isr);
            }
            self.advance(around);
        }
    }

    fn ask(&mut self, around: &mut Surroundings) {
        let Some((epoch, follower)) =
            self.replica.epoch().and_then(|epoch| Some((epoch, self.replica.follower(epoch)?)))
        else {
            return;
        };
        let ask = Ask {
            token: self.asking.begin(around.net),
            partition: self.number,
            epoch,
            question: follower.question(&self.log),
        };
        around.net.send(Host::Broker(self.me), Host::Broker(follower.leader), Message::Ask(ask));
    }

    pub fn serve(&mut self, from: BrokerId, may_join: bool, ask: &Ask, around: &mut Surroundings) -> Answer {
        Answer(ask.epoch, self.find(from, may_join, ask, around))
    }

    fn find(
        &mut self,
        from: BrokerId,
        may_join: bool,
        ask: &Ask,
        around: &mut Surroundings,
    ) -> Result<Found, ResponseError> {
        let leader = self.replica.leader(Some(ask.epoch))?;
        let (start, end) = (offset(self.log.start), self.log.end());
        let wanted = match ask.question {
            Question::EpochEnd(epoch) => return Ok(Found::EpochEnd(self.log.epoch_end(epoch))),
            Question::Range => return Ok(Found::Range(start, end)),
            Question::Records(_) if !leader.has_follower(from) => {
                return Err(ResponseError::NotLeaderOrFollower);
            }
            Question::Records(wanted) if !(start..=end).contains(&wanted) => {
                return Err(ResponseError::OffsetOutOfRange);
            }
            Question::Records(wanted) => wanted,
        };
        leader.fetched(from, wanted, end, around.net.uptime());
        let change = if may_join {
            leader.expand(from, self.log.high_watermark(), around.setup.min_insync)
        } else {
            None
        };
        self.propose(change);
        self.advance(around);
        let records = self.log.records[wanted.0 as usize..].iter().take(RECORDS_PER_FETCH).cloned().collect();
        Ok(Found::Records { records, high_watermark: self.log.high_watermark, start: self.log.start })
    }

    pub fn answered(&mut self, token: Token, Answer(epoch, found): Answer, around: &mut Surroundings) {
        let Some(follower) = self.replica.follower(epoch).filter(|_| self.asking.is_answered_by(token))
        else {
            return;
        };
        let cut = match found {
            Ok(Found::EpochEnd(answer)) => follower.epoch_ended(answer, &self.log),
            Ok(Found::Range(start, end)) => follower.ranged(start, end, &self.log),
            Ok(Found::Records { records, high_watermark, start }) => {
                let idle = records.is_empty();
                records.into_iter().for_each(|record| self.log.push(record));
                self.log.high_watermark =
                    high_watermark.min(self.log.records.len()).max(self.log.high_watermark);
                self.log.expire(start);
                if idle {
                    return;
                }
                None
            }
            Err(ResponseError::OffsetOutOfRange) => return follower.out_of_range(),
            Err(_) => return,
        };
        self.cut(cut, around);
        self.ask(around);
    }

    fn cut(&mut self, cut: Option<Cut>, around: &Surroundings) {
        if let Some(cut) = cut {
            self.log.cut(cut, &around.history.committed[self.number]);
        }
    }
}
