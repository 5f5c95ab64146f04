//! Old and new consumers in one group on Apache Kafka, across a bridge that `bridge --hold` runs.

use kafka_protocol::messages::DescribeGroupsRequest;
use ottla_tests::{
    Client, Cluster, Endpoints, Gateway, Kafka, Port, Program, Setup, Store, ZooKeeper, text, until,
};
use serde_json::json;

use super::fixture::{Fixture, Running, assert_has, is_soak};
use super::readers::{Readers, under_traffic};
use super::roll::{Roll, assert_none_lost, eager, scala};
use crate::storage::metrics::http;

const STRATEGY: &str = "partition.assignment.strategy";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    RangeToEager,
    RoundRobinToCooperative,
    NodeToKafkajs,
}

impl Case {
    fn old(self, at: &Endpoints, place: usize, has_gateway: bool) -> Setup {
        let jvm = scala(at).with("zookeeper.session.timeout.ms", 4000);
        match (self, place) {
            (Self::RangeToEager, 1) => jvm.with("threads", 2).with("whitelist", "li.*"),
            (Self::RangeToEager, 2) if has_gateway => {
                jvm.with("offsets.storage", "kafka").with("dual.commit.enabled", true)
            }
            (Self::RangeToEager, _) => jvm,
            (Self::RoundRobinToCooperative, _) => jvm.with(STRATEGY, "roundrobin"),
            (Self::NodeToKafkajs, _) => Client::NodeHighLevel("2.6.1").at(at),
        }
    }

    fn newer(self, at: &Endpoints, place: usize) -> Setup {
        let setup = match (self, place) {
            (Self::RangeToEager, _) => eager(at, place),
            (Self::RoundRobinToCooperative, 0) => Client::Java(Kafka::V4)
                .at(at)
                .with(STRATEGY, "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"),
            (Self::RoundRobinToCooperative, _) => {
                Client::Librdkafka.at(at).with(STRATEGY, "cooperative-sticky")
            }
            (Self::NodeToKafkajs, _) => return Client::Kafkajs.at(at).with("strategy", "roundrobin"),
        };
        setup.with("session.timeout.ms", 6000)
    }
}

/// As the coordinator has them, the holder too.
fn members(fixture: &Fixture, group: &str) -> (String, usize) {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
    let found = fixture.cluster.coordinator(group).1.call(&request, 0).groups.remove(0);
    (found.group_state.to_string(), found.members.len())
}

/// A second instance takes over, and a third then stands by.
fn kill_holder(fixture: &Fixture, [holder, standby]: &mut [Running; 2]) {
    holder.process.kill();
    std::mem::swap(holder, standby);
    holder.wait_for("holding g");
    *standby = fixture.hold("--group g");
    standby.wait_for("standby g");
}

fn there_and_back(readers: &mut Readers, case: Case) {
    let (at, has_gateway) = (readers.fixture.cluster.endpoints(), readers.fixture.is(&[Kafka::V4]));
    readers.fixture.gateway = has_gateway.then(|| Gateway::start(&readers.fixture.cluster));
    let old_at = readers.fixture.gateway.as_ref().map_or(at.clone(), Gateway::endpoints);
    let mut roll = Roll::with_old_consumers(readers, "live", |place| case.old(&old_at, place, has_gateway));
    assert_has(&roll.readers.fixture.run(1, "bridge --group g").stdout, "add --hold");
    let mut first = roll.readers.fixture.hold("--group g");
    first.wait_for("holding g");
    let mut holders = [first, roll.readers.fixture.hold("--group g")];
    holders[1].wait_for("standby g");

    for step in 0..6 {
        let (is_new, place) = (step < 3, step % 3);
        let next = if is_new { case.newer(&at, place) } else { case.old(&old_at, place, has_gateway) };
        let fixture = &roll.readers.fixture;
        let committed = |store| fixture.cluster.committed(store, "g", "live", 5);
        match place {
            0 => roll.replace(next, is_new),
            1 => {
                // Whoever owns the partition, and wherever it commits, both stores follow.
                let before = committed(Store::Topic).max(committed(Store::ZooKeeper));
                until("both stores to move on", || {
                    committed(Store::Topic).min(committed(Store::ZooKeeper)) > before
                });
                roll.supplant(next, is_new);
                kill_holder(&roll.readers.fixture, &mut holders);
            }
            _ => {
                let coordinator = fixture.cluster.coordinator("g").0;
                roll.readers.stop_oldest();
                roll.start(next, is_new);
                roll.readers.fixture.cluster.broker(coordinator).restart();
            }
        }
        roll.await_progress();
        if step == 0 && has_gateway {
            let newest = Client::Java(Kafka::V4).at(&at).with("group.protocol", "consumer");
            let mut newest = newest.consumer("g", "live");
            until("a member of the consumer protocol to be refused", || newest.process().status().is_some());
            assert_eq!(newest.numbers(), [0; 0]);
        }
    }
    roll.end("rollback", "zookeeper");
    holders[0].wait_for("watching g: it has no bridge");
    assert_eq!(members(&roll.readers.fixture, "g").1, 0);
    assert!(!holders[0].said().contains("lead-lost"));
    roll.overlaps();
}

#[test]
fn a_group_rolls_there_and_back_with_holders_coordinators_and_consumers_killed() {
    let cases = [Case::RangeToEager, Case::RoundRobinToCooperative, Case::NodeToKafkajs];
    let all =
        [Kafka::V4, Kafka::V3_9, Kafka::V2_8].into_iter().flat_map(|kafka| cases.map(|case| (kafka, case)));
    for (kafka, case) in all.take(if is_soak() { usize::MAX } else { 1 }) {
        eprintln!("Kafka {}, {case:?}", kafka.version());
        let cluster = Cluster::start(ZooKeeper::start(kafka.zookeeper()), Program::Kafka(kafka), 3, &[]);
        assert_none_lost(under_traffic(cluster, Client::Java(Kafka::V4), |readers| {
            there_and_back(readers, case)
        }));
    }
}

#[test]
#[ignore = "takes a minute; `make soak` runs it"]
fn a_group_with_no_holder_raises_an_alarm_loses_nothing_and_is_taken_back() {
    let cluster = Cluster::single(Program::Kafka(Kafka::V3_9), &[("group.max.session.timeout.ms", "10000")]);
    assert_none_lost(under_traffic(cluster, Client::Librdkafka, |readers| {
        let at = readers.fixture.cluster.endpoints();
        let newer =
            || Client::Librdkafka.at(&at).with("session.timeout.ms", 6000).with("max.poll.interval.ms", 9000);
        let mut roll = Roll::with_old_consumers(readers, "live", |_| scala(&at));
        let survey = roll.readers.fixture.json(0, "survey --group g");
        assert_eq!(survey.group("g")["next_step"], "bridge --hold");
        let mut holder = roll.readers.fixture.hold("--group g");
        holder.wait_for("holding g");
        assert_has(&holder.said(), "lets the bridge outlast only 10s");
        roll.replace(newer(), true);

        // A restart costs no round.
        let generation = |fixture: &Fixture| {
            fixture.znodes.json("/ottla/bridges/g").unwrap()["holder"]["generation"].clone()
        };
        let before = generation(&roll.readers.fixture);
        assert!(holder.process.terminate().success());
        let port = Port::reserve();
        holder = roll.readers.fixture.hold(&format!("--group g --http {} --interval 1s", port.number()));
        holder.wait_for("holding g");
        roll.await_progress();
        assert_eq!(generation(&roll.readers.fixture), before);
        until("the page", || http(&port, "GET /metrics").contains(r#"members{group="g",kind="new"} 1"#));

        holder.process.kill();
        let fixture = &roll.readers.fixture;
        until("the lock to go", || fixture.znodes.children("/ottla/holders").is_empty());
        let status = fixture.json(1, "status --group g");
        assert_eq!(
            (status.findings(), &status.group("g")["next_step"]),
            (vec!["no-holder".into()], &json!("bridge --hold"))
        );
        until("the new side to take everything", || roll.readers.running[2].assignment().len() == 6);
        holder = roll.readers.fixture.hold("--group g");
        holder.wait_for("holding g");
        assert_has(&holder.said(), "warning lead-lost g");
        until("the new side to have its share", || roll.readers.running[2].assignment().len() == 2);

        // The last commits of the old side reach Kafka with no holder running.
        roll.replace(newer(), true);
        holder.process.kill();
        roll.readers.stop_oldest();
        roll.end("cutover", "kafka");
        until("the members to lead themselves", || {
            members(&roll.readers.fixture, "g") == ("Stable".into(), 2)
        });
        assert_has(&roll.readers.fixture.run(1, "bridge --hold --group g").stdout, "it is cut over");
    }));
}

#[test]
fn one_host_runs_a_bridge_through_a_takeover_and_a_hand_back_and_what_cannot_work_is_refused() {
    const KAFKA: Program = Program::Kafka(Kafka::V2_4);
    let mut fixture = Fixture::start(KAFKA, &[]);
    let at = fixture.cluster.endpoints();
    let old = |topics: &[&str]| {
        let subscription: serde_json::Map<_, _> =
            topics.iter().map(|name| (name.to_string(), json!(1))).collect();
        json!({"version": 1, "subscription": subscription, "pattern": "static", "timestamp": "1"}).to_string()
    };
    let register = |fixture: &Fixture, group: &str| {
        fixture.set(group, &[10, 20, 30]);
        fixture.znodes.set(&format!("/consumers/{group}/ids/{group}_a"), old(&["t"]));
        let owner = format!("{group}_a-0");
        (0..3).for_each(|it| fixture.znodes.set(&format!("/consumers/{group}/owners/t/{it}"), &owner));
    };
    ["g", "in-kafka"].iter().for_each(|group| register(&fixture, group));
    fixture.commit("in-kafka", "t", 0, 10);
    let refused = fixture.run(1, "bridge --hold --strategy range --group in-kafka").stdout;
    assert_has(&refused, "set offsets.storage=zookeeper, or put ottla-gateway in front");
    let mut holder = fixture.hold("--strategy roundrobin --group g --group in-kafka");
    holder.wait_for("holding g");
    holder.wait_for("alarm cannot-bridge in-kafka");

    fixture.topic("other", 1);
    let mut misfit = Client::Librdkafka.at(&at).consumer("g", "t,other");
    holder.wait_for("alarm other-topics g");
    assert_eq!((misfit.numbers(), fixture.znodes.children("/consumers/g/ids")), (vec![], vec!["g_a".into()]));
    misfit.stop();
    holder.wait_for("cleared other-topics g");

    // Each new coordinator has only the assignor that was chosen, until the holder has joined again.
    for (program, first) in [(Program::Ottla, 20), (KAFKA, 100)] {
        let generation = |fixture: &Fixture| {
            fixture.znodes.json("/ottla/bridges/g").unwrap()["holder"]["generation"].as_i64()
        };
        until("the holder to be alone", || fixture.znodes.children("/consumers/g/ids").len() == 1);
        let before = generation(&fixture);
        if program == KAFKA {
            fixture.cluster.broker(1).run_ottla("--check --hand-back 2.4").success();
        }
        fixture.cluster.broker(1).stop();
        fixture.cluster.broker(1).set_program(program);
        fixture.cluster.broker(1).restart();
        until("the holder to join again", || generation(&fixture) > before);
        let mut member = Client::Librdkafka.at(&at).with(STRATEGY, "cooperative-sticky").consumer("g", "t");
        until("a stand-in", || fixture.znodes.children("/consumers/g/ids").len() == 2);
        assert_eq!(member.assignment(), []);
        // The old consumer gives the partition up.
        fixture.znodes.delete("/consumers/g/owners/t/1");
        until("the member to have it", || member.assignment() == [("t".to_string(), 1)]);
        member.wait_for_records(100 - first);
        assert_eq!(member.numbers(), Vec::from_iter(first as u64..100));
        if first < 100 {
            member.commit();
        }
        member.stop();
        until("the claim to be released", || fixture.znodes.get("/consumers/g/owners/t/1").is_none());
        assert_eq!(fixture.in_zookeeper("g"), [10, 100, 30]);
        fixture.znodes.set("/consumers/g/owners/t/1", "g_a-0");
    }

    fixture.run(0, "rollback --group g --without-coordinator");
    until("the holder to leave", || members(&fixture, "g").1 == 0);
}
