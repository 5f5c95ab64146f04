//! Properties of the rule, on one partition in any state and through any story.

use ottla_wire::ids::{Offset, Timestamp, Topic, TopicPartition, ZnodeVersion};
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const LOG_END: i64 = 8;
const GOALS: &[Goal] = &[Goal::Copy, Goal::DualCommit, Goal::Cutover, Goal::Rollback];
const SIDES: &[Side] = &[Side::Zookeeper, Side::Kafka];

fn id() -> TopicPartition {
    Topic::new("t").unwrap().partition(0)
}

/// The two stores, and the baseline beside them.
#[derive(Clone, Debug)]
struct World {
    partition: Partition,
    phase: Phase,
    zxid: i64,
}

impl World {
    fn new() -> Self {
        let partition = Partition { log: Log::Range(Offset(0)..=Offset(LOG_END)), ..Partition::default() };
        Self { partition, phase: Phase::Zookeeper, zxid: 10 }
    }

    fn group(&self) -> Group {
        let partitions = [(id(), self.partition.clone())].into();
        Group { phase: self.phase, has_znodes: true, named: true, partitions, ..Group::default() }
    }

    fn plan(&self, goal: Goal, prefer: Option<Side>) -> Plan {
        plan(&self.group(), goal, &Rules { prefer, ..Rules::default() })
    }

    fn offsets(&self) -> [Option<Offset>; 2] {
        [Side::Zookeeper, Side::Kafka].map(|side| self.partition.offset(side))
    }

    fn commit(&mut self, side: Side, offset: i64) {
        match side {
            Side::Zookeeper => {
                self.zxid += 1;
                let (version, written) = (ZnodeVersion(self.zxid as i32), Timestamp(0));
                self.partition.zookeeper =
                    Some(ZookeeperValue { offset: Offset(offset), mzxid: self.zxid, version, written });
            }
            Side::Kafka => self.deliver(Commit { offset: Offset(offset), metadata: String::new() }),
        }
    }

    fn deliver(&mut self, commit: Commit) {
        self.partition.kafka = Some(KafkaValue { commit, committed: None, expires: None });
    }

    /// Applies a plan, or with `killed` only its writes to the stores.
    fn apply(&mut self, plan: &Plan, killed: bool) {
        plan.zookeeper.values().for_each(|offset| self.commit(Side::Zookeeper, offset.unwrap().0));
        plan.kafka.values().for_each(|commit| self.deliver(commit.clone().unwrap()));
        if !killed {
            self.partition.baseline = plan.baselines.get(&id()).copied().unwrap_or(self.partition.baseline);
            self.phase = plan.phase.unwrap_or(self.phase);
        }
    }

    fn dual_commit(&mut self) -> Plan {
        let plan = self.plan(Goal::DualCommit, None);
        self.apply(&plan, false);
        plan
    }
}

prop_compose! {
    /// Offsets are few, so that they are often equal, and some are past the log's end.
    fn any_world()(
        zookeeper in of(0..LOG_END + 2),
        kafka in of((0..LOG_END + 2, of(9..14i64))),
        baseline in of((0..LOG_END, 0..LOG_END)),
        phase in select(&[Phase::Zookeeper, Phase::Dual, Phase::Kafka, Phase::Retired]),
    ) -> World {
        let mut world = World { phase, ..World::new() };
        zookeeper.into_iter().for_each(|offset| world.commit(Side::Zookeeper, offset));
        match kafka {
            Some((offset, Some(mzxid))) => world.deliver(Commit::stamped(Offset(offset), mzxid)),
            Some((offset, None)) => world.commit(Side::Kafka, offset),
            None => {}
        }
        world.partition.baseline = baseline.map(|(z, k)| Baseline { zookeeper: Offset(z), kafka: Offset(k), written: None });
        world
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_store_is_only_ever_given_the_others_offset(world in any_world(), goal in select(GOALS), prefer in of(select(SIDES))) {
        let (plan, [zookeeper, kafka]) = (world.plan(goal, prefer), world.offsets());
        let allowed = |offset: Option<Offset>| offset.is_some_and(|offset| offset.0 <= LOG_END);
        for offset in plan.zookeeper.values() {
            prop_assert!(*offset == kafka && allowed(*offset) && plan.kafka.is_empty());
            prop_assert!(goal == Goal::Rollback || goal == Goal::DualCommit && world.phase <= Phase::Dual);
        }
        for offset in plan.kafka.values().map(|commit| commit.as_ref().map(|commit| commit.offset)) {
            prop_assert!(offset == zookeeper && allowed(offset) && goal != Goal::Rollback && world.phase <= Phase::Dual);
        }
    }

    #[test]
    fn a_second_run_writes_nothing_even_after_a_kill(
        mut world in any_world(), goal in select(GOALS), prefer in of(select(SIDES)), killed: bool,
    ) {
        world.apply(&world.plan(goal, prefer), killed);
        let again = world.plan(goal, prefer);
        prop_assert!(!again.changes_offsets() && (killed || again.is_empty()), "{again:?}");
    }

    #[test]
    fn dual_commit_leaves_the_stores_equal_or_says_why_not(mut world in any_world()) {
        world.phase = Phase::Dual;
        let plan = world.dual_commit();
        prop_assert_eq!(world.offsets()[0] != world.offsets()[1], plan.has_errors());
    }

    #[test]
    fn nothing_is_written_while_both_kinds_of_consumer_run(world in any_world(), goal in select(GOALS), prefer in of(select(SIDES))) {
        let group = Group { old_members: vec!["old".into()], new_members: vec!["new".into()], ..world.group() };
        let plan = plan(&group, goal, &Rules { prefer, ..Rules::default() });
        prop_assert!(plan.is_empty() && plan.has_errors());
    }

    #[test]
    fn a_phase_is_recorded_only_once_its_store_has_an_offset(mut world in any_world(), goal in select(&GOALS[2..])) {
        let (plan, side) = (world.plan(goal, None), usize::from(goal == Goal::Cutover));
        let had_one = world.offsets() != [None; 2];
        world.apply(&plan, false);
        prop_assert!(plan.phase.is_none() || !plan.has_errors() && world.offsets()[side].is_some() == had_one);
    }

    /// Consumers commit anything to either store, rewinds included, and `dual-commit` may be killed once it has
    /// written to Kafka.
    #[test]
    fn the_last_commit_wins(story in prop::collection::vec((select(SIDES), 0..=LOG_END, any::<bool>()), 1..20)) {
        let mut world = World::new();
        world.commit(Side::Zookeeper, 0);
        world.dual_commit();
        for (side, offset, killed) in story {
            world.commit(side, offset);
            world.apply(&world.plan(Goal::DualCommit, None), killed);
            world.dual_commit();
            prop_assert_eq!(world.offsets(), [Some(Offset(offset)); 2]);
        }
    }

    #[test]
    fn a_copy_that_arrives_late_never_rewinds_zookeeper(first in 0..LOG_END, later in prop::collection::vec((select(SIDES), 0..=LOG_END), 1..6)) {
        let mut world = World::new();
        world.commit(Side::Zookeeper, first);
        let delayed = world.dual_commit();
        for (side, offset) in later {
            world.commit(side, offset);
            world.dual_commit();
        }
        let before = world.offsets();
        world.apply(&delayed, true);
        world.dual_commit();
        prop_assert_eq!(world.offsets(), before);
    }

    #[test]
    fn a_conflict_lasts_until_one_side_alone_moves(side in select(SIDES), offset in 3..=LOG_END) {
        let mut world = World::new();
        world.commit(Side::Zookeeper, 0);
        world.dual_commit();
        world.commit(Side::Zookeeper, 2);
        world.commit(Side::Kafka, 1);
        for _ in 0..2 {
            let plan = world.dual_commit();
            prop_assert!(!plan.changes_offsets() && plan.findings[0].kind == Kind::Conflict);
        }
        world.commit(side, offset);
        world.dual_commit();
        prop_assert_eq!(world.offsets(), [Some(Offset(offset)); 2]);
    }
}

#[test]
fn a_kill_just_after_a_znode_was_written_leaves_no_conflict() {
    for side in SIDES {
        let mut world = World::new();
        world.commit(Side::Zookeeper, 1);
        world.dual_commit();
        world.commit(Side::Kafka, 3);
        world.apply(&world.plan(Goal::DualCommit, None), true);
        let version = world.partition.zookeeper.unwrap().version;
        world.commit(*side, 2);
        assert!(world.plan(Goal::DualCommit, None).has_errors(), "the baseline alone cannot tell");
        world.partition.complete(ottla_zk_schema::ottla::migration::Intent { offset: Offset(3), version });
        assert!(!world.dual_commit().has_errors());
        assert_eq!(world.offsets(), [Some(Offset(2)); 2]);
    }
}

#[test]
fn a_stamp_carried_forward_to_another_offset_is_no_stamp() {
    let ours = Commit::stamped(Offset(4), 77);
    assert_eq!(ours.stamp(), Some(77));
    assert!(!Commit { offset: Offset(5), ..ours }.is_ours());
}

#[test]
fn a_copy_that_lands_after_the_cutover_is_reported() {
    let mut world = World::new();
    world.commit(Side::Zookeeper, 2);
    let delayed = world.dual_commit();
    world.commit(Side::Zookeeper, 5);
    world.apply(&world.plan(Goal::Cutover, None), false);
    assert_eq!(differences(&world.group()), []);
    world.apply(&delayed, true);
    assert_eq!(differences(&world.group())[0].kind, Kind::LateCommit);
}

#[test]
fn the_manual_lists_every_kind_of_finding() {
    let manual = include_str!("../../../docs/migrator.md");
    for kind in Kind::ALL {
        assert!(manual.contains(&format!("`{}`", kind.name())), "{}", kind.name());
    }
}

/// As when kafka-node, which could not fetch its offset, starts again from 0.
#[test]
fn an_old_consumer_that_is_behind_kafka_as_its_bridge_is_rolled_back_makes_no_conflict() {
    for (side, offset) in [(Side::Zookeeper, 3), (Side::Zookeeper, 7), (Side::Kafka, 7)] {
        let mut world = World { phase: Phase::Bridged, ..World::new() };
        world.partition.owner = Some("g_a-0".into());
        world.commit(Side::Kafka, 5);
        world.commit(Side::Zookeeper, 2);
        world.apply(&world.plan(Goal::Rollback, None), false);
        world.commit(side, offset);
        assert_eq!(world.dual_commit().findings, []);
        assert_eq!(world.offsets(), [Some(Offset(offset)); 2]);
    }
}
