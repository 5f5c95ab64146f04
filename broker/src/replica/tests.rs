use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, ControllerEpoch, LeaderEpoch, Offset, Topic, ZnodeVersion};
use ottla_zk_schema::topics::PartitionState;

use super::follower::{Answer, LogShape, Question, Step, Truncation};
use super::leader::{IsrChange, Leader};
use super::machine::{Acks, FollowerFetch, IsrStep, Replica, Rules, Shell, Transition, Verdict};
use super::reads::Audience;
use crate::cluster::PartitionInfo;
use crate::log::{EpochHistory, Offsets};

const A: BrokerId = BrokerId(1);
const B: BrokerId = BrokerId(2);
const C: BrokerId = BrokerId(3);
const MAX_LAG: Duration = Duration::from_secs(10);

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn info(leader: BrokerId, epoch: i32, isr: &[BrokerId]) -> PartitionInfo {
    PartitionInfo {
        id: Topic::new("t").unwrap().partition(0),
        topic_id: None,
        leader: Some(leader),
        leader_epoch: LeaderEpoch(epoch),
        isr: isr.to_vec(),
        version: ZnodeVersion(epoch),
        controller_epoch: ControllerEpoch(1),
        replicas: vec![A, B, C],
        adding: vec![],
        removing: vec![],
        offline: vec![],
        is_new: false,
    }
}

/// A log whose high watermark starts at 2, and a note of what the machine has asked for.
#[derive(Default)]
struct Bench {
    epochs: EpochHistory,
    end: Offset,
    high_watermark: Offset,
    now: Duration,
    proposals: Vec<IsrChange>,
    verdicts: Vec<Verdict>,
    woke_followers: bool,
}

/// From the starts of its epochs, and its end.
fn log(starts: &[(i32, i64)], end: i64) -> Bench {
    let mut epochs = EpochHistory::default();
    starts.iter().for_each(|&(epoch, start)| epochs.assign(LeaderEpoch(epoch), Offset(start)));
    Bench { epochs, end: Offset(end), high_watermark: Offset(2), ..Bench::default() }
}

impl LogShape for Bench {
    fn offsets(&self) -> Offsets {
        let Self { end, high_watermark, .. } = *self;
        Offsets { start: Offset(0), last_stable: high_watermark, high_watermark, end }
    }

    fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.latest()
    }

    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.end)
    }
}

impl Shell for Bench {
    type Waiter = ();

    fn now(&self) -> Duration {
        self.now
    }

    fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.epochs.assign(epoch, self.end);
    }

    fn set_high_watermark(&mut self, offset: Offset) {
        self.high_watermark = offset;
    }

    fn has_given_up((): &()) -> bool {
        false
    }

    fn acknowledge(&mut self, (): (), verdict: Verdict) {
        self.verdicts.push(verdict);
    }

    fn propose(&mut self, change: IsrChange) {
        self.proposals.push(change);
    }

    fn wake_followers(&mut self) {
        self.woke_followers = true;
    }

    fn wake_consumers(&mut self) {}
}

fn replica(me: BrokerId) -> Replica<()> {
    Replica::new(Rules { me, max_lag: MAX_LAG, peers_know_epochs: true, followers_serve_reads: true }, 1)
}

fn following(log: &mut Bench, epoch: i32) -> Replica<()> {
    let mut replica = replica(B);
    assert_eq!(replica.assign(&info(A, epoch, &[A, B]), log), Ok(Transition::Follow(A)));
    replica
}

/// Gives the follower an answer in its current epoch, and returns its next step.
fn after(replica: &mut Replica<()>, answer: Answer, log: &Bench) -> Step {
    replica.answered(replica.epoch().unwrap(), answer, log);
    replica.next_step(A, log).unwrap().1
}

fn epoch_end(epoch: i32, end: i64) -> Answer {
    Answer::EpochEnd(Some((LeaderEpoch(epoch), Offset(end))))
}

fn range(start: i64, end: i64) -> Answer {
    Answer::Range { start: Offset(start), end: Offset(end) }
}

fn fetch(replica: &mut Replica<()>, follower: BrokerId, offset: i64, log: &mut Bench) {
    let fetch = FollowerFetch { follower, epoch: None, start: None, offset: Offset(offset), may_join: false };
    replica.follower_fetched(fetch, log).unwrap();
}

/// KAFKA-7128.
#[test]
fn a_follower_stays_out_of_the_isr_until_the_start_of_the_epoch() {
    let mut leader = Leader::new(A, &info(A, 1, &[A, B]), Offset(10), MAX_LAG, at(0));
    leader.fetched(C, Offset(7), Offset(10), at(1));
    assert_eq!(leader.expand(C, Offset(5), 1), None);
    leader.fetched(C, Offset(10), Offset(10), at(1));
    assert_eq!(leader.expand(C, Offset(5), 1).unwrap().isr, [A, B, C]);
}

#[test]
fn a_laggard_holds_the_watermark_back_until_zookeeper_has_the_smaller_isr() {
    let mut leader = Leader::new(A, &info(A, 1, &[A, B, C]), Offset(0), MAX_LAG, at(0));
    leader.fetched(C, Offset(0), Offset(0), at(0));
    leader.fetched(B, Offset(9), Offset(9), at(11));
    let change = leader.shrink(Offset(9), 2, at(11)).unwrap();
    assert_eq!((&change.isr[..], leader.committed(Offset(9), 2, at(11))), (&[A, B][..], Some(Offset(0))));
    leader.stored(LeaderEpoch(2), change.version.next(), &change.isr);
    assert_eq!(leader.committed(Offset(9), 2, at(11)), Some(Offset(0)), "another epoch's state is no answer");
    leader.stored(change.leader_epoch, change.version.next(), &change.isr);
    assert_eq!(leader.committed(Offset(9), 2, at(11)), Some(Offset(9)));
    assert_eq!(leader.committed(Offset(9), 3, at(11)), None);
}

#[test]
fn a_restated_epoch_wakes_fetches_only_if_it_has_news() {
    let (mut replica, mut log) = (replica(A), log(&[(0, 0)], 2));
    let mut wakes = |info: &PartitionInfo| {
        replica.assign(info, &mut log).unwrap();
        std::mem::take(&mut log.woke_followers)
    };
    let first = info(A, 1, &[A, B]);
    let smaller_isr = PartitionInfo { isr: vec![A], version: ZnodeVersion(2), ..first.clone() };
    let with = |replicas: &[BrokerId]| PartitionInfo { replicas: replicas.into(), ..smaller_isr.clone() };
    for news in [&first, &smaller_isr, &with(&[A, B]), &with(&[A, C]), &with(&[A, B, C])] {
        assert!(wakes(news), "{news:?}");
        assert!(!wakes(news), "{news:?}");
    }
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_is_in_sync() {
    let mut leader = Leader::new(A, &info(A, 1, &[A, B]), Offset(0), MAX_LAG, at(0));
    (0..100).for_each(|second| leader.fetched(B, Offset(second), Offset(second + 1), at(second as u64)));
    assert_eq!(leader.shrink(Offset(101), 1, at(100)), None);
}

/// KAFKA-7164.
#[test]
fn a_new_epoch_under_the_same_leader_is_reconciled_first() {
    let log = &mut log(&[(1, 0)], 8);
    let replica = &mut following(log, 1);
    assert_eq!(after(replica, epoch_end(1, 8), log), Step::Ask(Question::Range));
    assert_eq!(after(replica, range(0, 8), log), Step::Ask(Question::Records(Offset(8))));

    assert_eq!(replica.assign(&info(A, 3, &[A, B]), log), Ok(Transition::Follow(A)));
    replica.answered(LeaderEpoch(1), range(0, 8), log);
    assert!(!replica.admit_records(LeaderEpoch(1)), "answers from the old epoch are dropped");
    assert_eq!(
        replica.next_step(A, log),
        Some((LeaderEpoch(3), Step::Ask(Question::EpochEnd(LeaderEpoch(1)))))
    );
    assert_eq!(replica.assign(&info(A, 2, &[A, B]), log), Err(ResponseError::StaleControllerEpoch));
}

#[test]
fn a_follower_asks_again_about_an_epoch_that_it_never_had() {
    let (long, short) = (&mut log(&[(1, 0), (3, 6)], 9), &mut log(&[(1, 0)], 6));
    let replica = &mut following(long, 4);
    assert_eq!(after(replica, epoch_end(2, 8), long), Step::Truncate(Truncation::To(Offset(6))));
    replica.truncated(true, short);
    assert_eq!(replica.next_step(A, short).unwrap().1, Step::Ask(Question::EpochEnd(LeaderEpoch(1))));
    assert_eq!(after(replica, epoch_end(1, 4), short), Step::Truncate(Truncation::To(Offset(4))));
}

#[test]
fn records_that_the_leader_can_no_longer_vouch_for_are_dropped() {
    let log = &mut log(&[(1, 0)], 6);
    let replica = &mut following(log, 4);
    assert_eq!(after(replica, epoch_end(1, 6), log), Step::Ask(Question::Range));
    assert_eq!(after(replica, range(6, 9), log), Step::Truncate(Truncation::Restart(Offset(6))));
}

#[test]
fn only_a_log_without_epochs_falls_back_to_the_watermark() {
    let log = &mut log(&[], 6);
    assert_eq!(following(log, 1).next_step(A, log).unwrap().1, Step::Truncate(Truncation::To(Offset(2))));
}

#[test]
fn a_truncation_is_tried_until_it_succeeds_and_nothing_else_touches_the_log_meanwhile() {
    let log = &mut log(&[(1, 0)], 6);
    let (replica, truncate) = (&mut following(log, 4), Step::Truncate(Truncation::To(Offset(3))));
    assert_eq!(after(replica, epoch_end(1, 3), log), truncate);
    assert_eq!(replica.next_step(A, log).unwrap().1, Step::Wait);
    let read = replica.reading(&Audience::OfAnyReplica(vec![]), None, Offset(0), log);
    assert_eq!(read.err(), Some(ResponseError::NotLeaderOrFollower));
    replica.truncated(false, log);
    assert_eq!(replica.next_step(A, log).unwrap().1, truncate);

    assert_eq!(replica.assign(&info(B, 5, &[B]), log), Ok(Transition::Deferred));
    assert_eq!(replica.admit_write(None, Acks::Leader), Err(ResponseError::NotLeaderOrFollower));
    replica.truncated(true, log);
    assert_eq!(replica.assign(&info(B, 5, &[B]), log), Ok(Transition::Lead(LeaderEpoch(5))));
}

#[test]
fn a_proposal_outlasts_a_state_znode_that_is_gone_for_a_while() {
    let (replica, log) = (&mut replica(A), &mut log(&[(1, 0)], 6));
    replica.assign(&info(A, 1, &[A, B]), log).unwrap();
    assert!(replica.appended(Offset(6), Acks::All, || (), log));
    log.now = at(11);
    replica.drop_laggards(log);
    let change = log.proposals.pop().unwrap();
    assert_eq!(replica.isr_read(&change, None, log), IsrStep::Retry);

    let text = br#"{"version":1,"controller_epoch":1,"leader":1,"leader_epoch":1,"isr":[1,2]}"#;
    let at_version = |version| Some((PartitionState::decode(text).unwrap(), ZnodeVersion(version)));
    assert_eq!(replica.isr_read(&change, at_version(0), log), IsrStep::Retry);
    assert!(
        matches!(replica.isr_read(&change, at_version(1), log), IsrStep::Write(state) if state.isr == [A])
    );
    assert_eq!(log.verdicts, []);
    replica.isr_written(&change, log);
    assert_eq!(log.verdicts, [Ok(())]);
    assert_eq!(replica.isr_read(&change, None, log), IsrStep::Obsolete);
}

#[test]
fn a_consumer_is_sent_to_the_furthest_near_follower_that_is_in_sync_and_has_its_offset() {
    let preferred = |isr: &[BrokerId], offset| {
        let (replica, log) = (&mut replica(A), &mut log(&[(1, 0)], 9));
        replica.assign(&info(A, 1, isr), log).unwrap();
        fetch(replica, B, 8, log);
        fetch(replica, C, 5, log);
        replica
            .reading(&Audience::OfAnyReplica(vec![B, C]), None, Offset(offset), log)
            .unwrap()
            .preferred_replica
    };
    assert_eq!(
        [preferred(&[A, B, C], 5), preferred(&[A, C], 5), preferred(&[A, C], 6)],
        [Some(B), Some(C), None]
    );
}
