//! The request versions that brokers use with each other under a cluster version.

use ottla_wire::since;
use ottla_wire::version::{ClusterVersion, Release};

/// Each entry is the first release to take a version; the list starts at the oldest.
fn newest(cluster: ClusterVersion, table: &[(Release, i16)]) -> Option<i16> {
    table.iter().rev().find(|(since, _)| cluster.protocol >= *since).map(|(_, version)| *version)
}

const fn old(minor: u8, patch: u8) -> Release {
    Release::old(minor, patch)
}

const fn new(major: u8, minor: u8) -> Release {
    Release::new(major, minor)
}

pub fn leader_and_isr(cluster: ClusterVersion) -> i16 {
    let table =
        [(new(1, 0), 1), (new(2, 2), 2), (new(2, 4), 4), (new(2, 8), 5), (new(3, 2), 6), (new(3, 4), 7)];
    newest(cluster, &table).unwrap_or(0)
}

pub fn update_metadata(cluster: ClusterVersion) -> i16 {
    let table = [
        (old(9, 0), 1),
        (old(10, 0), 2),
        (old(10, 2), 3),
        (new(1, 0), 4),
        (new(2, 2), 5),
        (new(2, 4), 6),
        (new(2, 8), 7),
        (new(3, 4), 8),
    ];
    newest(cluster, &table).unwrap_or(0)
}

pub fn stop_replica(cluster: ClusterVersion) -> i16 {
    newest(cluster, &[(new(2, 2), 1), (new(2, 4), 2), (new(2, 6), 3), (new(3, 4), 4)]).unwrap_or(0)
}

pub fn controlled_shutdown(cluster: ClusterVersion) -> i16 {
    newest(cluster, &[(old(9, 0), 1), (new(2, 2), 2), (new(2, 4), 3)]).unwrap_or(0)
}

/// Stops at 11: later versions add nothing that a follower which reconciles first has need of.
pub fn fetch(cluster: ClusterVersion) -> i16 {
    let table = [
        (old(9, 0), 1),
        (old(10, 0), 2),
        (old(10, 1), 3),
        (old(11, 0), 5),
        (new(1, 1), 7),
        (new(2, 1), 10),
        (new(2, 3), 11),
    ];
    newest(cluster, &table).unwrap_or(0)
}

pub fn list_offsets(cluster: ClusterVersion) -> i16 {
    newest(cluster, &[(old(10, 1), 1), (old(11, 0), 2), (new(2, 1), 4)]).unwrap_or(0)
}

/// `None` before there were leader epochs in logs.
pub fn offset_for_leader_epoch(cluster: ClusterVersion) -> Option<i16> {
    newest(cluster, &[(old(11, 0), 0), (new(2, 0), 1), (new(2, 1), 2), (new(2, 3), 3)])
}

pub fn has_topic_ids(cluster: ClusterVersion) -> bool {
    cluster.protocol >= since::TOPIC_IDS
}

/// Before this, Kafka's leaders write ISR changes themselves, and tell the controller late or never.
pub fn controller_hears_of_isr_changes(cluster: ClusterVersion) -> bool {
    cluster.protocol >= new(2, 7)
}

/// Before this, a Kafka leader whose ISR change is refused waits for its next epoch, and proposes nothing.
pub fn leaders_take_back_isr_changes(cluster: ClusterVersion) -> bool {
    cluster.protocol >= new(3, 1)
}
