//! The three-way rule for one partition.

use ottla_wire::ids::Offset;

use super::{Partition, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Neither store has an offset.
    Empty,
    Agreed(Offset),
    Newer(Side, Offset),
    Conflict {
        zookeeper: Offset,
        kafka: Offset,
        why: &'static str,
    },
}

/// The side that changed wins, whichever way it moved, so a deliberate rewind survives. Taking the larger
/// would undo a rewind, and would skip records after a stray commit.
pub(super) fn merge(partition: &Partition) -> Verdict {
    let (znode, commit) = match (partition.zookeeper, &partition.kafka) {
        (None, None) => return Verdict::Empty,
        (Some(znode), None) => return Verdict::Newer(Side::Zookeeper, znode.offset),
        (None, Some(value)) => return Verdict::Newer(Side::Kafka, value.commit.offset),
        (Some(znode), Some(value)) => (znode, &value.commit),
    };
    let (zookeeper, kafka) = (znode.offset, commit.offset);
    let conflict = |why| Verdict::Conflict { zookeeper, kafka, why };
    if zookeeper == kafka {
        return Verdict::Agreed(kafka);
    }
    // Our own copy is never a change, so one that arrives late cannot pass for a rewind.
    match commit.stamp() {
        Some(mzxid) if mzxid <= znode.mzxid => return Verdict::Newer(Side::Zookeeper, zookeeper),
        Some(_) => return conflict("Kafka's is a copy of a later znode, so was ZooKeeper restored?"),
        None => {}
    }
    match partition.baseline.map(|baseline| (baseline.zookeeper != zookeeper, baseline.kafka != kafka)) {
        Some((true, false)) => Verdict::Newer(Side::Zookeeper, zookeeper),
        Some((false, true)) => Verdict::Newer(Side::Kafka, kafka),
        Some((true, true)) => conflict("both have changed"),
        Some((false, false)) => conflict("neither has moved since the conflict was found"),
        None if zookeeper > kafka => Verdict::Newer(Side::Zookeeper, zookeeper),
        None => conflict("Kafka is ahead, and they are not known ever to have agreed"),
    }
}
