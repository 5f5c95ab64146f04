//! Which brokers get the replicas of new partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ottla_wire::ids::BrokerId;
use ottla_zk_schema::topics::Replicas;

use super::BrokerInfo;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("replication factor {wanted} needs that many brokers, and {alive} are alive")]
pub struct TooFewBrokers {
    pub wanted: usize,
    pub alive: usize,
}

/// Leaders go round the brokers from `start`. A partition's replicas lie in as many racks as they can,
/// and each lap pairs a leader with other followers, so that a dead broker's load is shared.
pub fn place(
    brokers: &[BrokerInfo],
    partitions: Range<i32>,
    replication_factor: usize,
    start: usize,
) -> Result<Replicas, TooFewBrokers> {
    if replication_factor == 0 || brokers.len() < replication_factor {
        return Err(TooFewBrokers { wanted: replication_factor, alive: brokers.len() });
    }
    let ring = alternate_racks(brokers);
    let place_one = |number: usize| -> Vec<BrokerId> {
        let leader = (start % ring.len() + number) % ring.len();
        let mut others: Vec<&BrokerInfo> =
            (1..ring.len()).map(|step| ring[(leader + step) % ring.len()]).collect();
        let lap = (number / ring.len()).checked_rem(others.len()).unwrap_or(0);
        others.rotate_left(lap);
        let mut chosen = vec![ring[leader]];
        while chosen.len() < replication_factor {
            let in_rack =
                |broker: &BrokerInfo| chosen.iter().filter(|other| other.rack == broker.rack).count();
            let emptiest = (0..others.len()).min_by_key(|index| in_rack(others[*index])).unwrap_or(0);
            chosen.push(others.remove(emptiest));
        }
        chosen.into_iter().map(|broker| broker.id).collect()
    };
    Ok(partitions.map(|number| (number, place_one(number.unsigned_abs() as usize))).collect())
}

/// The first broker of each rack, then the second of each, and so on.
fn alternate_racks(brokers: &[BrokerInfo]) -> Vec<&BrokerInfo> {
    let mut racks: BTreeMap<Option<&str>, BTreeSet<BrokerId>> = BTreeMap::new();
    for broker in brokers {
        racks.entry(broker.rack.as_deref()).or_default().insert(broker.id);
    }
    let mut ring: Vec<&BrokerInfo> = brokers.iter().collect();
    ring.sort_by_key(|broker| {
        (racks[&broker.rack.as_deref()].range(..broker.id).count(), broker.rack.clone())
    });
    ring
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brokers(racks: &[&str]) -> Vec<BrokerInfo> {
        let broker = |(id, rack): (i32, &&str)| BrokerInfo {
            id: BrokerId(id),
            endpoints: vec![],
            rack: Some(rack.to_string()),
        };
        (0..).zip(racks).map(broker).collect()
    }

    #[test]
    fn replicas_span_racks_and_load_is_even() {
        let brokers = brokers(&["a", "a", "b", "b", "c", "c"]);
        let placed = place(&brokers, 0..60, 3, 4).unwrap();
        for replicas in placed.values() {
            assert_eq!(
                replicas.iter().map(|id| &brokers[id.0 as usize].rack).collect::<BTreeSet<_>>().len(),
                3
            );
        }
        for broker in &brokers {
            assert_eq!(placed.values().filter(|replicas| replicas[0] == broker.id).count(), 10);
            assert_eq!(placed.values().filter(|replicas| replicas.contains(&broker.id)).count(), 30);
        }
    }

    #[test]
    fn a_dead_leaders_partitions_go_to_different_brokers() {
        let placed = place(&brokers(&["a"; 4]), 0..12, 2, 0).unwrap();
        let heirs: BTreeSet<_> = placed.values().filter(|r| r[0] == BrokerId(0)).map(|r| r[1]).collect();
        assert_eq!(heirs.len(), 3);
    }

    #[test]
    fn a_topic_is_never_made_with_fewer_replicas_than_asked() {
        assert_eq!(place(&brokers(&["a"]), 0..1, 3, 0), Err(TooFewBrokers { wanted: 3, alive: 1 }));
    }
}
