use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, ControllerEpoch, LeaderEpoch, Offset, Topic, ZnodeVersion};

use super::follower::{Cut, LogShape, Question};
use super::leader::Leader;
use super::machine::{Replica, Rules, Transition};
use crate::cluster::PartitionInfo;
use crate::log::EpochHistory;

const A: BrokerId = BrokerId(1);
const B: BrokerId = BrokerId(2);
const C: BrokerId = BrokerId(3);
const MAX_LAG: Duration = Duration::from_secs(10);

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn order(leader: BrokerId, epoch: i32, isr: &[BrokerId]) -> PartitionInfo {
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

/// The starts of its epochs, and its end.
struct Shape(&'static [(i32, i64)], i64);

impl Shape {
    fn epochs(&self) -> EpochHistory {
        let mut epochs = EpochHistory::default();
        self.0.iter().for_each(|&(epoch, start)| epochs.assign(LeaderEpoch(epoch), Offset(start)));
        epochs
    }
}

impl LogShape for Shape {
    fn start(&self) -> Offset {
        Offset(0)
    }

    fn end(&self) -> Offset {
        Offset(self.1)
    }

    fn high_watermark(&self) -> Offset {
        Offset(2)
    }

    fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs().latest()
    }

    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs().end_of(epoch, self.end())
    }
}

fn following(log: &Shape, epoch: i32) -> (Replica, Transition) {
    let mut replica = Replica::default();
    let transition = assign(&mut replica, log, epoch).unwrap();
    (replica, transition)
}

fn assign(replica: &mut Replica, log: &Shape, epoch: i32) -> Result<Transition, ResponseError> {
    replica.assign(
        &order(A, epoch, &[A, B]),
        log,
        &Rules { me: B, max_lag: MAX_LAG, peers_know_epochs: true },
        at(0),
    )
}

/// KAFKA-7128.
#[test]
fn a_follower_stays_out_of_the_isr_until_the_start_of_the_epoch() {
    let mut leader = Leader::new(A, &order(A, 1, &[A, B]), Offset(10), MAX_LAG, at(0));
    leader.fetched(C, Offset(7), Offset(10), at(1));
    assert_eq!(leader.expand(C, Offset(5), 1), None);
    leader.fetched(C, Offset(10), Offset(10), at(1));
    assert_eq!(leader.expand(C, Offset(5), 1).unwrap().isr, [A, B, C]);
}

#[test]
fn a_laggard_holds_the_watermark_back_until_zookeeper_has_the_smaller_isr() {
    let mut leader = Leader::new(A, &order(A, 1, &[A, B, C]), Offset(0), MAX_LAG, at(0));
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
fn a_follower_that_is_always_one_fetch_behind_is_in_sync() {
    let mut leader = Leader::new(A, &order(A, 1, &[A, B]), Offset(0), MAX_LAG, at(0));
    (0..100).for_each(|second| leader.fetched(B, Offset(second), Offset(second + 1), at(second as u64)));
    assert_eq!(leader.shrink(Offset(101), 1, at(100)), None);
}

/// KAFKA-7164.
#[test]
fn a_new_epoch_under_the_same_leader_is_reconciled_first() {
    let log = Shape(&[(1, 0)], 8);
    let (mut replica, _) = following(&log, 1);
    let follower = replica.follower(LeaderEpoch(1)).unwrap();
    follower.epoch_ended(Some((LeaderEpoch(1), Offset(8))), &log);
    follower.ranged(Offset(0), Offset(8), &log);
    assert_eq!(follower.question(&log), Question::Records(Offset(8)));

    assert_eq!(assign(&mut replica, &log, 3), Ok(Transition::Follow(A, None)));
    assert!(replica.follower(LeaderEpoch(1)).is_none(), "answers from the old epoch are dropped");
    assert_eq!(replica.follower(LeaderEpoch(3)).unwrap().question(&log), Question::EpochEnd(LeaderEpoch(1)));
    assert_eq!(assign(&mut replica, &log, 2), Err(ResponseError::StaleControllerEpoch));
}

#[test]
fn a_follower_asks_again_about_an_epoch_that_it_never_had() {
    let log = Shape(&[(1, 0), (3, 6)], 9);
    let (mut replica, _) = following(&log, 4);
    let follower = replica.follower(LeaderEpoch(4)).unwrap();
    assert_eq!(follower.epoch_ended(Some((LeaderEpoch(2), Offset(8))), &log), Some(Cut::At(Offset(6))));
    let log = Shape(&[(1, 0)], 6);
    assert_eq!(follower.question(&log), Question::EpochEnd(LeaderEpoch(1)));
    assert_eq!(follower.epoch_ended(Some((LeaderEpoch(1), Offset(4))), &log), Some(Cut::At(Offset(4))));
}

#[test]
fn records_that_the_leader_can_no_longer_vouch_for_are_dropped() {
    let log = Shape(&[(1, 0)], 6);
    let (mut replica, _) = following(&log, 4);
    let follower = replica.follower(LeaderEpoch(4)).unwrap();
    assert_eq!(follower.epoch_ended(Some((LeaderEpoch(1), Offset(6))), &log), None);
    assert_eq!(follower.ranged(Offset(6), Offset(9), &log), Some(Cut::Restart(Offset(6))));
}

#[test]
fn only_a_log_without_epochs_falls_back_to_the_watermark() {
    assert_eq!(following(&Shape(&[], 6), 1).1, Transition::Follow(A, Some(Cut::At(Offset(2)))));
}
