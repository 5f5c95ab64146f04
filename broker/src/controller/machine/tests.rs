//! What the simulator's random runs never do: unclean elections, failed disks and deletion.

use super::*;
use crate::cluster::ControllerRequest;

const A: BrokerId = BrokerId(1);
const B: BrokerId = BrokerId(2);
const C: BrokerId = BrokerId(3);

fn id() -> TopicPartition {
    Topic::new("t").unwrap().partition(0)
}

/// A controller of one partition on A, B and C, whose writes all succeed.
struct Bench {
    machine: Controller,
    sent: Vec<(BrokerId, Message)>,
}

impl Bench {
    fn new(unclean_election: bool, min_insync: usize) -> Self {
        let mut bench = Self { machine: Controller::new(ControllerEpoch(1)), sent: Vec::new() };
        bench.live(&[A, B, C], &[]);
        let value = Assignment { partitions: [(0, vec![A, B, C])].into(), ..Assignment::default() };
        bench.machine.observe(Event::Topic(id().topic, Some(Stored { value, version: ZnodeVersion(0) })));
        bench.machine.observe(Event::Policy(id().topic, Policy { unclean_election, min_insync }));
        bench.round(Event::State(id(), None));
        bench
    }

    fn live(&mut self, brokers: &[BrokerId], marked: &[BrokerId]) {
        let registered = |id: &BrokerId| Registered {
            info: BrokerInfo { id: *id, endpoints: Vec::new(), rack: None },
            epoch: BrokerEpoch(0),
            lost_tail: marked.contains(id).then_some(ZnodeVersion(0)),
        };
        self.round(Event::Brokers(brokers.iter().map(registered).collect()));
    }

    fn round(&mut self, event: Event) {
        self.machine.observe(event);
        while let writes @ [_, ..] = &self.machine.writes()[..] {
            for write in writes.iter().cloned() {
                match write {
                    Write::State(id, value, version) => {
                        let version = version.map_or(ZnodeVersion(0), ZnodeVersion::next);
                        self.machine.observe(Event::StateWritten(id, Stored { value, version }));
                    }
                    Write::Assignment(topic, stored) => {
                        self.machine.observe(Event::Topic(topic, Some(stored)))
                    }
                    Write::RemoveTopic(topic) => self.machine.observe(Event::Topic(topic, None)),
                    Write::ClearMark(..) => {}
                }
            }
        }
        self.sent = self.machine.messages();
    }

    fn answer(&mut self, broker: BrokerId, last_epoch: Option<i32>, end: i64) {
        let epoch = self.machine.state(&id()).unwrap().value.leader_epoch;
        let end = LogEnd { last_epoch: last_epoch.map(LeaderEpoch), offset: ottla_wire::ids::Offset(end) };
        self.round(Event::LogEnd(broker, id(), epoch, end));
    }

    fn state(&self) -> (Option<BrokerId>, &[BrokerId]) {
        let state = &self.machine.state(&id()).unwrap().value;
        (state.leader, &state.isr)
    }

    /// Leaves A as the last member of the ISR, and down.
    fn lose_all(&mut self) {
        [&[A, B][..], &[A], &[]].into_iter().for_each(|live| self.live(live, &[]));
    }
}

#[test]
fn a_replica_outside_the_isr_leads_only_if_the_topic_or_the_operator_allows_it() {
    for allowed in [true, false] {
        let mut bench = Bench::new(allowed, 1);
        bench.lose_all();
        bench.live(&[B, C], &[]);
        if !allowed {
            assert!(bench.sent.iter().all(|(_, message)| matches!(message, Message::Request(_))));
            assert_eq!(bench.state(), (None, &[A][..]));
            bench.machine.elect(&id(), true).unwrap();
            bench.live(&[B, C], &[]);
        }
        bench.answer(B, Some(0), 5);
        bench.answer(C, Some(0), 9);
        assert_eq!(bench.state(), (Some(C), &[C][..]));
    }
}

#[test]
fn after_a_lost_tail_the_latest_epoch_and_then_the_longest_log_wins() {
    let mut bench = Bench::new(false, 1);
    bench.lose_all();
    bench.live(&[A, B], &[A]);
    assert_eq!(bench.state(), (None, &[][..]), "C has yet to be heard");
    bench.live(&[A, B, C], &[]);
    bench.answer(A, Some(1), 6);
    bench.answer(B, Some(1), 7);
    bench.answer(C, Some(0), 9);
    assert_eq!(bench.state(), (Some(B), &[B][..]));
}

#[test]
fn a_log_that_retention_emptied_beats_a_shorter_one() {
    let mut bench = Bench::new(false, 1);
    bench.lose_all();
    bench.live(&[A, B, C], &[A]);
    bench.answer(A, None, 1000);
    bench.answer(B, Some(1), 500);
    bench.answer(C, Some(1), 400);
    assert_eq!(bench.state().0, Some(A));
}

#[test]
fn a_replica_that_left_when_nothing_could_be_committed_leads_without_a_wait() {
    let mut bench = Bench::new(false, 2);
    bench.lose_all();
    bench.live(&[A, B], &[A]);
    assert_eq!(bench.state(), (Some(B), &[B][..]));
}

#[test]
fn a_failed_disk_hands_over_like_a_dead_broker() {
    let mut bench = Bench::new(false, 1);
    bench.round(Event::ReplicaFailed(A, id()));
    assert_eq!(bench.state(), (Some(B), &[B, C][..]));
}

#[test]
fn a_deleted_topic_keeps_its_znodes_until_an_absent_broker_has_deleted_its_log() {
    let mut bench = Bench::new(false, 1);
    bench.live(&[A, B], &[]);
    bench.round(Event::DeleteTopic(id().topic));
    bench.round(Event::ReplicaDeleted(A, id()));
    bench.round(Event::ReplicaDeleted(B, id()));
    assert_eq!(bench.machine.topics().count(), 1);

    bench.live(&[A, B, C], &[]);
    let stop = crate::cluster::Stop { id: id(), leader_epoch: None, delete: true };
    assert!(bench.sent.contains(&(C, Message::Request(ControllerRequest::StopReplica(vec![stop])))));
    bench.round(Event::ReplicaDeleted(C, id()));
    assert_eq!(bench.machine.topics().count(), 0);
}

#[test]
fn a_kafka_leader_changes_its_isr_within_its_epoch_and_cannot_add_an_absent_replica() {
    let mut bench = Bench::new(false, 2);
    let propose = |bench: &mut Bench, from, (epoch, version), isr: &[BrokerId]| {
        let (leader_epoch, version) = (LeaderEpoch(epoch), ZnodeVersion(version));
        let proposal = Proposal { leader_epoch, version, isr: isr.to_vec(), epochs: Vec::new() };
        bench.machine.propose(from, &id(), proposal.clone())?;
        bench.round(Event::DiskEvent(A));
        bench.machine.answer_to(&id(), &proposal).map(|stored| (stored.version.0, stored.value.eligible))
    };
    assert_eq!(propose(&mut bench, A, (0, 0), &[A]), Ok((1, vec![])));
    assert_eq!(propose(&mut bench, A, (0, 0), &[A]), Ok((1, vec![])), "a retry");
    assert_eq!(propose(&mut bench, A, (0, 0), &[A, B]), Err(ResponseError::InvalidUpdateVersion));
    assert_eq!(propose(&mut bench, A, (1, 1), &[A, B]), Err(ResponseError::NotController));
    assert_eq!(propose(&mut bench, B, (0, 1), &[A, B]), Err(ResponseError::InvalidRequest));
    bench.live(&[A, B], &[]);
    assert_eq!(propose(&mut bench, A, (0, 1), &[A, C]), Err(INELIGIBLE_REPLICA));
    assert_eq!(propose(&mut bench, A, (0, 1), &[A, B]), Ok((2, vec![])));
    bench.live(&[B], &[]);
    assert_eq!(propose(&mut bench, A, (0, 2), &[A]), Err(ResponseError::FencedLeaderEpoch));
}
