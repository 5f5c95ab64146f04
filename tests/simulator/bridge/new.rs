//! A model of a consumer of the classic group protocol, eager or cooperative.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use ottla_broker::group::machine::{
    Answer, Caller, Join, Joined, MemberName, NewOffset, Request, Sync, Ticket,
};
use ottla_wire::ids::Offset;
use ottla_wire::offsets_topic::consumer_protocol::{Assignment, PROTOCOL_TYPE, Subscription};

use super::coordinator::Coordinator;
use super::{PARTITIONS, Positions};
use crate::world::topic;

const HEARTBEAT_MS: u64 = 1000;

#[derive(Clone, Debug)]
enum Next {
    Join,
    Sync(Vec<(String, Bytes)>),
    /// Find where to start on these, and then join again if `true`.
    Fetch(Vec<i32>, bool),
    Heartbeat,
    /// Commit these, which are no longer read, and go on to that.
    Commit(Positions, Box<Next>),
    Leave,
    Gone,
}

pub struct NewConsumer {
    pub positions: Positions,
    cooperative: bool,
    caller: Caller,
    next: Next,
    asked: Option<Ticket>,
    last_heartbeat: u64,
    is_stopping: bool,
}

fn assignment(partitions: Vec<i32>) -> Bytes {
    Assignment { partitions: [(topic().to_string(), partitions)].into() }.encode().unwrap()
}

fn numbers(assignment: Assignment) -> Vec<i32> {
    assignment.partitions.into_values().flatten().collect()
}

/// Deals the partitions round, but for those that another member has yet to give up.
fn lead(joined: &Joined) -> Vec<(String, Bytes)> {
    let owned: Vec<Vec<i32>> =
        joined.members.iter().map(|member| numbers(Subscription::owned(&member.subscription))).collect();
    let share = |place: usize| {
        let is_free = |partition: &i32| {
            owned[place].contains(partition) || !owned.iter().flatten().any(|other| other == partition)
        };
        assignment(
            (0..PARTITIONS)
                .filter(|partition| *partition as usize % owned.len() == place)
                .filter(is_free)
                .collect(),
        )
    };
    joined.members.iter().enumerate().map(|(place, member)| (member.id.clone(), share(place))).collect()
}

impl NewConsumer {
    pub fn new(cooperative: bool) -> Self {
        Self {
            positions: Positions::new(),
            cooperative,
            caller: Caller::default(),
            next: Next::Join,
            asked: None,
            last_heartbeat: 0,
            is_stopping: false,
        }
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.next, Next::Gone)
    }

    pub fn step(&mut self, coordinator: &mut Coordinator, now: u64) {
        if let Some(ticket) = self.asked {
            if let Some(reply) = coordinator.reply(ticket) {
                self.asked = None;
                self.next = self.after(reply);
            }
            return;
        }
        let request = match &self.next {
            Next::Heartbeat if self.is_stopping => {
                return self.next = Next::Commit(std::mem::take(&mut self.positions), Box::new(Next::Leave));
            }
            Next::Heartbeat if now < self.last_heartbeat + HEARTBEAT_MS => return,
            Next::Heartbeat => {
                self.last_heartbeat = now;
                Request::Heartbeat(self.caller.clone())
            }
            Next::Join => Request::Join(self.join()),
            Next::Sync(assignments) => Request::Sync(Sync {
                caller: self.caller.clone(),
                assignments: assignments.clone(),
                ..Sync::default()
            }),
            Next::Fetch(partitions, _) => Request::Fetch {
                partitions: Some(partitions.iter().map(|number| topic().partition(*number)).collect()),
                require_stable: false,
            },
            Next::Commit(positions, _) => {
                let offset = |(number, position): (&i32, &i64)| NewOffset {
                    partition: topic().partition(*number),
                    offset: Offset(*position),
                    leader_epoch: None,
                    metadata: String::new(),
                    committed_at: None,
                };
                Request::Commit {
                    caller: self.caller.clone(),
                    retention: None,
                    offsets: positions.iter().map(offset).collect(),
                }
            }
            Next::Leave => Request::Leave(vec![self.caller.name.clone()]),
            Next::Gone => return,
        };
        self.asked = Some(coordinator.ask(request, now));
    }

    fn join(&self) -> Join {
        // Version 1: version 0, and then the partitions that it keeps.
        let mut blob = Subscription { topics: vec![topic().to_string()] }.encode().unwrap().to_vec();
        blob[1] = 1;
        let owned = assignment(self.positions.keys().copied().collect());
        blob.put_slice(&owned[2..owned.len() - 4]);
        Join {
            name: self.caller.name.clone(),
            session_timeout_ms: 6000,
            rebalance_timeout_ms: 60_000,
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![("model".into(), blob.into())],
            ..Join::default()
        }
    }

    fn rejoin(&mut self) -> Next {
        if self.cooperative {
            Next::Join
        } else {
            Next::Commit(std::mem::take(&mut self.positions), Box::new(Next::Join))
        }
    }

    fn after(&mut self, reply: Result<Answer, ResponseError>) -> Next {
        match (self.next.clone(), reply) {
            (Next::Leave, _) => Next::Gone,
            (Next::Commit(_, then), _) => *then,
            (same, Err(ResponseError::NotCoordinator)) => same,
            (_, Err(ResponseError::RebalanceInProgress)) => self.rejoin(),
            (_, Err(error @ (ResponseError::UnknownMemberId | ResponseError::IllegalGeneration))) => {
                self.positions.clear();
                if error == ResponseError::UnknownMemberId {
                    self.caller = Caller::default();
                }
                Next::Join
            }
            (_, Ok(Answer::Joined(joined))) => {
                let name = MemberName { id: joined.member_id.clone(), instance_id: None };
                self.caller = Caller { name, generation: Some(joined.generation) };
                Next::Sync(lead(&joined))
            }
            (_, Ok(Answer::Synced(synced))) => {
                let assigned = numbers(Assignment::decode(&synced.assignment).unwrap());
                let revoked: Positions =
                    self.positions.extract_if(.., |partition, _| !assigned.contains(partition)).collect();
                let added = assigned
                    .into_iter()
                    .filter(|partition| !self.positions.contains_key(partition))
                    .collect();
                let fetch = Next::Fetch(added, !revoked.is_empty());
                Next::Commit(revoked, Box::new(fetch))
            }
            (Next::Fetch(_, rejoins), Ok(Answer::Offsets(fetched))) => {
                // With no offset a consumer starts at the end, which the checks take for a loss.
                let start = |commit: Option<ottla_wire::offsets_topic::Commit>| {
                    commit.map_or(i64::MAX, |commit| commit.offset.0)
                };
                self.positions.extend(
                    fetched.into_iter().map(|it| (it.partition.partition, start(it.commit.unwrap()))),
                );
                if rejoins { Next::Join } else { Next::Heartbeat }
            }
            (Next::Heartbeat, Ok(Answer::Done)) => {
                Next::Commit(self.positions.clone(), Box::new(Next::Heartbeat))
            }
            (asked, reply) => panic!("{asked:?} was answered with {reply:?}"),
        }
    }
}
