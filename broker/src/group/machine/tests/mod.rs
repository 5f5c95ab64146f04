//! Stories told to the machine, on a log that is a vector of bytes.

mod loading;
mod membership;
mod offsets;
mod random;

use kafka_protocol::ResponseError::*;
use ottla_wire::ids::{Offset, Timestamp, TopicPartition};
use ottla_wire::offsets_topic::Commit;
use ottla_wire::offsets_topic::consumer_protocol::Subscription;

use super::*;
use crate::group::records;

const SESSION_MS: i32 = 10_000;
const REBALANCE_MS: i32 = 60_000;
const DAY_MS: i32 = 86_400_000;

fn settings() -> GroupSettings {
    GroupSettings {
        min_session_timeout: Duration::from_secs(6),
        max_session_timeout: Duration::from_secs(30 * 86_400),
        initial_rebalance_delay: Duration::ZERO,
        max_size: 100,
        max_metadata_bytes: 4096,
        offsets_retention: Duration::from_secs(86_400),
        retention_check_interval: Duration::from_secs(600),
        commit_timeout: Duration::from_secs(5),
        load_buffer_bytes: 1 << 20,
        topic_partitions: 1,
        topic_replication_factor: 1,
        topic_segment_bytes: 1 << 20,
        skipped_records: Vec::new(),
    }
}

/// A machine with one group, "g", whose writes are replicated at once unless `stalled`.
struct Bench {
    machine: Machine,
    now: Now,
    log: Vec<u8>,
    end: Offset,
    stalled: bool,
    refusal: Option<ResponseError>,
    tickets: u64,
    replies: BTreeMap<Ticket, Reply>,
    states: Vec<State>,
}

impl Bench {
    fn new() -> Self {
        Self::with(settings(), ClusterVersion::CURRENT)
    }

    fn with(settings: GroupSettings, version: ClusterVersion) -> Self {
        let mut bench = Self {
            machine: Machine::new(settings, version, 0),
            now: Now { uptime: Duration::ZERO, clock: Timestamp(1_800_000_000_000) },
            log: Vec::new(),
            end: Offset(0),
            stalled: false,
            refusal: None,
            tickets: 0,
            replies: BTreeMap::new(),
            states: Vec::new(),
        };
        bench.event(Event::Loaded);
        bench
    }

    fn event(&mut self, event: Event) {
        let mut appended = Vec::new();
        for effect in self.machine.handle(event, self.now) {
            match effect {
                Effect::Reply(ticket, reply) => {
                    assert_eq!(self.replies.insert(ticket, reply), None, "two replies")
                }
                Effect::Report(Report::Entered { state, .. }) => self.states.push(state),
                Effect::Report(_) => {}
                Effect::Append(id, entries) => {
                    appended.push(Event::Appended(
                        id,
                        self.refusal.map_or_else(|| Ok(self.append(&entries)), Err),
                    ));
                }
            }
        }
        if !appended.is_empty() {
            appended.extend((!self.stalled).then_some(Event::HighWatermark(self.end)));
            appended.into_iter().for_each(|event| self.event(event));
        }
    }

    fn append(&mut self, entries: &[Logged]) -> Offset {
        let version = self.machine.version;
        self.log
            .extend(records::encode(entries, version, version.format(), self.now.clock).unwrap().concat());
        self.end.0 += entries.len() as i64;
        self.end
    }

    fn replicate(&mut self) {
        self.stalled = false;
        self.event(Event::HighWatermark(self.end));
    }

    fn start_loading(&mut self) {
        self.event(Event::Resigned);
        let first_id = u128::from(self.tickets) << 64;
        self.machine = Machine::new(self.machine.settings.clone(), self.machine.version, first_id);
        self.event(Event::Replay(records::decode(&self.log, Offset(0)).unwrap().0));
    }

    fn restart(&mut self) {
        self.start_loading();
        self.event(Event::Loaded);
    }

    /// Lets time pass, with a tick only where the machine asks for one.
    fn pass(&mut self, milliseconds: i32) {
        let end = self.now.uptime + Duration::from_millis(milliseconds as u64);
        loop {
            let due = self.machine.deadline().filter(|at| *at <= end);
            let step = due.unwrap_or(end).saturating_sub(self.now.uptime);
            self.now = Now {
                uptime: self.now.uptime + step,
                clock: Timestamp(self.now.clock.0 + step.as_millis() as i64),
            };
            let Some(due) = due else { return };
            self.event(Event::Tick);
            assert!(
                self.machine.deadline() != Some(due) || step > Duration::ZERO,
                "a tick that changes nothing"
            );
        }
    }

    fn send_to(&mut self, group: &str, request: Request) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.event(Event::Request { ticket, key: group.into(), request });
        ticket
    }

    fn send(&mut self, request: Request) -> Ticket {
        self.send_to("g", request)
    }

    fn reply(&self, ticket: Ticket) -> Option<Reply> {
        self.replies.get(&ticket).cloned()
    }

    #[track_caller]
    fn ask(&mut self, request: Request) -> Reply {
        let ticket = self.send(request);
        self.reply(ticket).expect("a reply at once")
    }

    #[track_caller]
    fn joined(&self, ticket: Ticket) -> Joined {
        match self.reply(ticket) {
            Some(Ok(Answer::Joined(joined))) => joined,
            other => panic!("{other:?}"),
        }
    }

    /// Brings `members` and `newcomers` through one round. Each is assigned its own id.
    fn round(&mut self, members: &[Caller], newcomers: Vec<Join>) -> Vec<Caller> {
        let again = members.iter().map(|member| Join { name: member.name.clone(), ..join() });
        let joins: Vec<Join> = newcomers.into_iter().chain(again).collect();
        let tickets: Vec<_> = joins.iter().map(|join| self.send(Request::Join(join.clone()))).collect();
        let callers: Vec<_> =
            joins.iter().zip(tickets).map(|(join, t)| caller(&self.joined(t), join)).collect();
        let tickets: Vec<_> = callers.iter().map(|caller| self.send(sync(caller, &callers))).collect();
        for (caller, ticket) in callers.iter().zip(tickets) {
            assert_eq!(self.reply(ticket), Some(synced(&caller.name.id)));
        }
        callers
    }

    fn first_member(&mut self, join: Join) -> Caller {
        self.round(&[], vec![join]).remove(0)
    }

    /// The leader, then the follower.
    fn pair(&mut self, leader: Join, follower: Join) -> (Caller, Caller) {
        let leader = self.first_member(leader);
        let mut both = self.round(&[leader], vec![follower]);
        (both.remove(1), both.remove(0))
    }

    fn heartbeat(&mut self, caller: &Caller) -> Reply {
        self.ask(Request::Heartbeat(caller.clone()))
    }

    fn state(&mut self) -> State {
        match self.ask(Request::Describe) {
            Ok(Answer::Description(description)) => description.state,
            other => panic!("{other:?}"),
        }
    }

    fn commits_of(&mut self, group: &str) -> Vec<(String, Commit)> {
        let ticket = self.send_to(group, Request::Fetch { partitions: None, require_stable: false });
        let Some(Ok(Answer::Offsets(offsets))) = self.reply(ticket) else { panic!("no offsets") };
        offsets.into_iter().map(|it| (it.partition.to_string(), it.commit.unwrap().unwrap())).collect()
    }

    /// Such as "t-0=5 u-0=7".
    fn offsets(&mut self) -> String {
        let shown: Vec<_> =
            self.commits_of("g").iter().map(|(p, commit)| format!("{p}={}", commit.offset)).collect();
        shown.join(" ")
    }
}

fn subscription(topic: &str) -> bytes::Bytes {
    Subscription { topics: vec![topic.into()] }.encode().unwrap()
}

/// A newcomer that reads topic "t".
fn join() -> Join {
    Join {
        client_id: "client".into(),
        session_timeout_ms: SESSION_MS,
        rebalance_timeout_ms: REBALANCE_MS,
        protocol_type: "consumer".into(),
        protocols: vec![("range".into(), subscription("t"))],
        ..Join::default()
    }
}

fn static_join(instance: &str) -> Join {
    Join { name: MemberName { id: String::new(), instance_id: Some(instance.into()) }, ..join() }
}

fn rejoin(caller: &Caller) -> Request {
    Request::Join(Join { name: caller.name.clone(), ..join() })
}

fn caller(joined: &Joined, join: &Join) -> Caller {
    let name = MemberName { id: joined.member_id.clone(), instance_id: join.name.instance_id.clone() };
    Caller { name, generation: Some(joined.generation) }
}

fn sync(caller: &Caller, all: &[Caller]) -> Request {
    let assignments = all.iter().map(|it| (it.name.id.clone(), it.name.id.clone().into())).collect();
    Request::Sync(Sync { caller: caller.clone(), assignments, ..Sync::default() })
}

fn synced(assignment: &str) -> Reply {
    let assignment = assignment.to_owned().into();
    Ok(Answer::Synced(Synced { protocol_type: "consumer".into(), protocol: "range".into(), assignment }))
}

fn leave(caller: &Caller) -> Request {
    Request::Leave(vec![caller.name.clone()])
}

fn partition(topic: &str) -> TopicPartition {
    Topic::new(topic).unwrap().partition(0)
}

fn new_offset(partition: TopicPartition, offset: i64) -> NewOffset {
    NewOffset {
        partition,
        offset: Offset(offset),
        leader_epoch: None,
        metadata: String::new(),
        committed_at: None,
    }
}

fn commit(caller: &Caller, topic: &str, offset: i64) -> Request {
    Request::Commit {
        caller: caller.clone(),
        retention: None,
        offsets: vec![new_offset(partition(topic), offset)],
    }
}

fn outsider() -> Caller {
    Caller::default()
}

const DONE: Reply = Ok(Answer::Done);
