//! A bridged group: whether one can be, how it stands, and how its bridge ends.
//!
//! While the bridge stands its host alone keeps the stores in step, and one owner at a time writes
//! them. So here, unlike anywhere else, the larger offset is the right one.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::ids::TopicPartition;
use ottla_zk_schema::consumers::Member;
use ottla_zk_schema::rebalance::{self, PartitionCounts, Strategy};

use super::{
    Client, Commit, Finding, Goal, Group, KafkaValue, Kind, Log, Partition, Phase, Plan, Side, roughly,
};

/// The old consumers as they have registered.
#[derive(Clone, Debug, Default)]
pub struct OldSide {
    pub group: String,
    /// What each child of `ids` holds.
    pub members: BTreeMap<String, Vec<u8>>,
    pub owners: BTreeMap<TopicPartition, String>,
    pub counts: PartitionCounts,
}

fn refusal(detail: impl ToString) -> Finding {
    Finding::new(Kind::CannotBridge, detail)
}

pub fn strategy_name(strategy: Strategy) -> &'static str {
    match strategy {
        Strategy::Range => "range",
        Strategy::RoundRobin => "roundrobin",
    }
}

impl OldSide {
    /// ZooKeeper does not record the strategy, and with the wrong one partitions go unread.
    pub fn strategy(&self, stated: Option<Strategy>) -> Result<Strategy, Finding> {
        let mut members = BTreeMap::new();
        for (id, data) in &self.members {
            Client::of(&self.group, id, data).objection(id).map_or(Ok(()), |why| Err(refusal(why)))?;
            let threads = Member::decode(data).and_then(|member| rebalance::threads(&member, &self.counts));
            members.insert(id.clone(), threads.map_err(|cause| refusal(format!("member {id}: {cause}")))?);
        }
        // kafka-node writes owners with no thread, and knows only range.
        let has_node = self.owners.values().any(|owner| members.contains_key(owner));
        let explains = |strategy: &Strategy| {
            let Some(dealt) = rebalance::assign(*strategy, &members, &self.counts) else { return false };
            let agrees = |(id, slot): (_, &rebalance::Slot)| {
                self.owners.get(id).is_some_and(|owner| *owner == slot.member || *owner == slot.to_string())
            };
            dealt.iter().all(agrees) && !(has_node && *strategy == Strategy::RoundRobin)
        };
        let fitting: Vec<Strategy> =
            [Strategy::Range, Strategy::RoundRobin].into_iter().filter(explains).collect();
        match (stated, &fitting[..]) {
            (Some(stated), _) if fitting.contains(&stated) => Ok(stated),
            (None, [only]) => Ok(*only),
            (_, []) => Err(refusal(
                "the owners fit neither range nor round robin; if the group is rebalancing, try again",
            )),
            (Some(_), [other, ..]) => {
                Err(refusal(format!("the owners show that the strategy is {}", strategy_name(*other))))
            }
            (None, _) => Err(refusal(
                "the owners fit both range and round robin; give --strategy as the old consumers' \
                 partition.assignment.strategy, which is range unless they set it",
            )),
        }
    }
}

impl Group {
    /// A partition whose old consumer has `offsets.storage=kafka`, as far as the offsets show that.
    pub fn committed_to_kafka_by_old_consumer(&self) -> Option<&TopicPartition> {
        let shows_it = |it: &Partition| {
            let Some(KafkaValue { commit, .. }) = &it.kafka else { return false };
            it.old_owner().is_some()
                && !commit.is_ours()
                && it.baseline.is_none_or(|baseline| baseline.kafka != commit.offset)
                && Some(commit.offset) >= it.offset(Side::Zookeeper)
        };
        self.readable().find(|(_, partition)| shows_it(partition)).map(|(id, _)| id)
    }

    /// An old consumer that commits to both stores writes Kafka first, so a busy one may never be seen level. Where
    /// ZooKeeper has since reached what Kafka had in this reading, `later` is made to show them so.
    pub fn level_dual_commits(&self, later: &mut Self) {
        for (id, partition) in later.partitions.iter_mut().filter(|(_, it)| it.old_owner().is_some()) {
            let before = self.partitions.get(id).and_then(|it| it.offset(Side::Kafka));
            let in_zookeeper = partition.offset(Side::Zookeeper);
            if let (Some(before), Some(reached), Some(value)) = (before, in_zookeeper, &mut partition.kafka)
                && (before..value.commit.offset).contains(&reached)
            {
                value.commit.offset = reached;
            }
        }
    }

    pub fn lack_of_holder(&self) -> Option<Finding> {
        let session =
            self.bridge.as_ref()?.seat().map(|seat| roughly(Duration::from_millis(seat.session_ms)));
        let detail = match (self.holder_running?, session.filter(|_| self.holder_is_member)) {
            (false, Some(session)) => {
                format!("the broker keeps its place for {session} from when it stopped")
            }
            (false, None) => "none runs, and the broker keeps no place for one".into(),
            (true, None) if !self.new_members.is_empty() => {
                "one runs, and has not been let into the group".into()
            }
            (true, _) => return None,
        };
        Some(Finding::new(Kind::NoHolder, detail))
    }
}

/// Completes the plan that levels the stores: an old consumer that finds no offset jumps to the end.
pub(super) fn fill_gaps(group: &Group, plan: &mut Plan) {
    for (id, partition) in
        group.readable().filter(|(_, it)| it.owner.is_some() && it.zookeeper.is_none() && it.kafka.is_none())
    {
        match &partition.log {
            Log::Range(log) if log.start() == log.end() => {
                _ = plan.zookeeper.insert(id.clone(), Some(*log.start()))
            }
            _ => plan.findings.push(Finding::at(
                Kind::CannotBridge,
                id,
                "it has no offset yet; wait for its consumer to commit",
            )),
        }
    }
}

pub(super) fn review(group: &Group) -> Vec<Finding> {
    if group.bridge.is_none() {
        return vec![Finding::new(
            Kind::WrongPhase,
            "its bridge is half built or half down; run bridge, cutover or rollback again",
        )];
    }
    let is_read = |id: &TopicPartition| {
        group.partitions.iter().any(|(other, it)| other.topic == id.topic && it.owner.is_some())
    };
    let unowned = group.partitions.iter().filter(|(id, it)| it.owner.is_none() && is_read(id));
    let strangers = group.clients.iter().filter(|(client, _)| **client != Client::Unknown);
    let strangers = strangers.filter_map(|(client, id)| client.objection(id)).map(refusal);
    let unowned = unowned.map(|(id, _)| Finding::at(Kind::Unowned, id, "nobody is reading it"));
    group.lack_of_holder().into_iter().chain(strangers).chain(unowned).collect()
}

/// `cutover` and `rollback` go twice: once while any of the bridge stands, and once when nothing moves.
pub(super) fn plan(group: &Group, goal: Goal) -> Plan {
    let (staying, phase) = match goal {
        Goal::Cutover => (group.old_consumers(), Phase::Kafka),
        Goal::Rollback => (group.new_consumers(), Phase::Zookeeper),
        _ => {
            let left = Finding::new(Kind::LeftAlone, "it is bridged");
            return Plan::refusal(group, (group.named && goal == Goal::Copy).then_some(left));
        }
    };
    let mut plan = Plan::refusal(group, staying);
    if plan.has_errors() {
        return plan;
    }
    for (id, partition) in group.readable() {
        let (zookeeper, kafka) = (partition.offset(Side::Zookeeper), partition.offset(Side::Kafka));
        let mut agreed = if goal == Goal::Cutover { zookeeper } else { zookeeper.min(kafka) };
        let is_behind = match goal {
            // Once the bridge is down, a group with members takes commits from them alone.
            Goal::Cutover => zookeeper > kafka && (group.bridge.is_some() || group.new_members.is_empty()),
            // An old consumer that owns it has already read its offset.
            _ => kafka > zookeeper && partition.old_owner().is_none(),
        };
        match zookeeper.max(kafka).filter(|larger| is_behind && plan.admit(id, partition, *larger)) {
            None => {}
            Some(_) if goal == Goal::Rollback => {
                plan.zookeeper.insert(id.clone(), kafka);
                agreed = kafka;
            }
            Some(_) if partition.is_claimed() && group.bridge.is_some() => {
                plan.findings.push(Finding::at(Kind::RecentWrites, id, "the bridge is still taking it over"));
            }
            Some(larger) => {
                let mzxid = partition.zookeeper.map_or(0, |znode| znode.mzxid);
                plan.kafka.insert(id.clone(), Some(Commit::stamped(larger, mzxid)));
            }
        }
        // An old owner that is behind Kafka may commit to either store, and only its next commit shows which.
        let is_ahead = goal == Goal::Rollback && partition.old_owner().is_some() && kafka > zookeeper;
        if let Some((agreed, in_kafka)) = agreed.zip(if is_ahead { kafka } else { agreed }) {
            plan.remember(id, partition, agreed, in_kafka);
        }
    }
    plan.phase = (!plan.has_errors()).then_some(phase);
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    fn old_side(members: &[(&str, &str)], owners: &[&str]) -> OldSide {
        let topic = ottla_wire::ids::Topic::new("t").unwrap();
        OldSide {
            group: "g".into(),
            members: members.iter().map(|(id, data)| (id.to_string(), data.as_bytes().to_vec())).collect(),
            owners: (0..)
                .zip(owners)
                .map(|(number, owner)| (topic.partition(number), owner.to_string()))
                .collect(),
            counts: [(topic, 4)].into(),
        }
    }

    const NODE: &str = r#"{"version":1,"subscription":{"t": 1},"pattern":"white_list","timestamp":"1"}"#;
    const ONE: &str = r#"{"version":1,"subscription":{"t":1},"pattern":"static"}"#;

    #[test]
    fn the_strategy_is_inferred_from_the_owners_or_refused() {
        let two = |owners| old_side(&[("g_a", ONE), ("g_b", ONE)], owners);
        let refused = |side: OldSide, stated| side.strategy(stated).unwrap_err().detail;
        assert_eq!(two(&["g_a-0", "g_a-0", "g_b-0", "g_b-0"]).strategy(None), Ok(Strategy::Range));
        assert_eq!(two(&["g_a-0", "g_b-0", "g_a-0", "g_b-0"]).strategy(None), Ok(Strategy::RoundRobin));
        assert!(
            refused(two(&["g_a-0", "g_b-0", "g_a-0", "g_b-0"]), Some(Strategy::Range))
                .ends_with("is roundrobin")
        );
        assert!(refused(two(&["g_a-0", "g_a-0"]), Some(Strategy::Range)).contains("neither"));

        let alone = |owner| old_side(&[("g_a", ONE)], &[owner; 4]);
        assert!(refused(alone("g_a-0"), None).contains("--strategy"));
        assert_eq!(alone("g_a-0").strategy(Some(Strategy::RoundRobin)), Ok(Strategy::RoundRobin));
        assert_eq!(old_side(&[("any", NODE)], &["any"; 4]).strategy(None), Ok(Strategy::Range));
        assert!(refused(old_side(&[("host:id", "t")], &[]), Some(Strategy::Range)).contains("pykafka"));
    }

    #[test]
    fn an_old_side_whose_rule_is_not_known_is_refused() {
        let go = r#"{"pattern":"static","subscription":{"t":1},"timestamp":1456812000,"version":1}"#;
        for (id, registration, expected) in [
            ("app1:0f8fad5b-d9cb-469f-a165-70867728950e", go, "wvanbergen"),
            ("g_app1", go, "is not known"),
            ("app1", ONE, "is not known"),
        ] {
            let refusal =
                old_side(&[(id, registration)], &[id; 4]).strategy(Some(Strategy::Range)).unwrap_err();
            assert!(refusal.detail.contains(expected), "{refusal:?}");
        }
    }
}
