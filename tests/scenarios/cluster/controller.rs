//! Elections, moves and deletion, asked for by znode and by request.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
    MetadataRequest,
};
use ottla_tests::{Client, Cluster, Wire, ZooKeeperRelease, broker_command, eventually, run, text, until};
use serde_json::json;

use super::{await_state, controller_of, numbers, three_brokers};
use crate::storage::requests::{append, contents, fetch, records};

const NOT_CONTROLLER: i16 = 41;

/// Asks until it reaches a controller that is in office.
fn ask_controller<T>(cluster: &Cluster, mut ask: impl FnMut(&mut Wire) -> (i16, T)) -> T {
    eventually("the controller's answer", || {
        let (code, answer) =
            ask(&mut Wire::open(&cluster.brokers[controller_of(cluster) as usize - 1].address()).ok()?);
        assert!([0, NOT_CONTROLLER].contains(&code), "error {code}");
        (code == 0).then_some(answer)
    })
}

fn elect(cluster: &Cluster, topic: &str, unclean: bool) -> i16 {
    let asked = TopicPartitions::default().with_topic(text(topic)).with_partitions(vec![0]);
    let request = ElectLeadersRequest::default()
        .with_election_type(unclean.into())
        .with_topic_partitions(Some(vec![asked]));
    ask_controller(cluster, |wire| {
        let response = wire.call(&request, 2);
        (response.error_code, response.replica_election_results[0].partition_result[0].error_code)
    })
}

fn reassign(cluster: &Cluster, topic: &str, to: Option<&[i32]>) -> i16 {
    let partition = ReassignablePartition::default()
        .with_replicas(to.map(|ids| ids.iter().map(|id| (*id).into()).collect()));
    let asked = ReassignableTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    ask_controller(cluster, |wire| {
        let response =
            wire.call(&AlterPartitionReassignmentsRequest::default().with_topics(vec![asked.clone()]), 0);
        (response.error_code, response.responses.first().map_or(0, |topic| topic.partitions[0].error_code))
    })
}

fn moving(cluster: &Cluster) -> usize {
    ask_controller(cluster, |wire| {
        let response = wire.call(&ListPartitionReassignmentsRequest::default().with_topics(None), 0);
        (response.error_code, response.topics.len())
    })
}

fn bounce(cluster: &mut Cluster, id: i32) {
    assert!(cluster.broker(id).stop().success());
    cluster.broker(id).restart();
}

#[test]
fn leadership_is_handed_over_at_a_stop_and_goes_back_in_each_of_three_ways() {
    let mut cluster = three_brokers(ZooKeeperRelease::V3_4, &[("auto.leader.rebalance.enable", "false")]);
    cluster.create_topic("t", 1, 3, &[]);
    append(&mut cluster.broker(1).connect(), "t", records(0..5));
    let znodes = cluster.zookeeper.znodes();

    assert!(cluster.broker(1).stop().success());
    assert!(!cluster.broker(1).log().contains("cannot hand leadership over"));
    assert_eq!(
        znodes.json("/brokers/topics/t/partitions/0/state").unwrap()["leader"],
        2,
        "before the process ended"
    );
    let described =
        run(broker_command().arg("--describe").arg(cluster.broker(1).config_file()), "").success();
    let rows: Vec<Vec<&str>> = described
        .lines()
        .map(|line| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect())
        .collect();
    assert_eq!(
        rows,
        [
            ["TOPIC", "PARTITION", "LEADER", "EPOCH", "ASSIGNED", "IN SYNC", "OUT OF SYNC"],
            ["t", "0", "2", "1", "1,2,3", "2,3", "1"]
        ]
    );
    assert_eq!(elect(&cluster, "t", false), 80, "the preferred leader is not available");

    cluster.broker(1).restart();
    await_state(&cluster, "t", 2, &[1, 2, 3]);
    until("the controller to hear of the ISR", || elect(&cluster, "t", false) == 0);
    await_state(&cluster, "t", 1, &[1, 2, 3]);
    assert_eq!(elect(&cluster, "t", false), 84, "no election is needed");

    bounce(&mut cluster, 1);
    await_state(&cluster, "t", 2, &[1, 2, 3]);
    until("the notice of the ISR to be read", || {
        znodes.children("/isr_change_notification").is_empty() && shows_full_isr(&cluster)
    });
    znodes.set(
        "/admin/preferred_replica_election",
        json!({"version": 1, "partitions": [{"topic": "t", "partition": 0}]}).to_string(),
    );
    await_state(&cluster, "t", 1, &[1, 2, 3]);
    until("the request to be removed", || znodes.get("/admin/preferred_replica_election").is_none());

    for id in [3, 2, 1] {
        cluster.broker(id).set("auto.leader.rebalance.enable", true);
        cluster.broker(id).set("leader.imbalance.check.interval.seconds", 1);
        bounce(&mut cluster, id);
        until("a whole ISR", || shows_full_isr(&cluster));
    }
    await_state(&cluster, "t", 1, &[1, 2, 3]);
    assert_eq!(append(&mut cluster.broker(1).connect(), "t", records(5..6)), 5);
}

fn shows_full_isr(cluster: &Cluster) -> bool {
    cluster.brokers.iter().all(|broker| {
        broker.metadata().is_some_and(|answer| answer.topics[0].partitions[0].isr_nodes.len() == 3)
    })
}

/// With KAFKA-9212.
#[test]
fn partitions_move_under_a_consumer_and_their_epochs_never_go_back() {
    let mut cluster = three_brokers(ZooKeeperRelease::V3_8, &[]);
    cluster.create_topic("t", 1, 1, &[]);
    append(&mut cluster.broker(1).connect(), "t", records(0..100));
    let mut consumer = Client::Librdkafka.at(&cluster.endpoints()).consumer("g", "t");
    consumer.wait_for_records(100);
    let znodes = cluster.zookeeper.znodes();
    let replicas = || numbers(&znodes.json("/brokers/topics/t").unwrap()["partitions"]["0"]);
    let mut epochs = [0; 2];
    let mut await_leader = |cluster: &Cluster, leader: i32| {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text("t")))]));
        until("the move", || {
            let shown = cluster.brokers.iter().zip(&mut epochs).map(|(broker, before)| {
                let partition = broker.connect().call(&request, 9).topics.remove(0).partitions.remove(0);
                assert!(partition.leader_epoch >= std::mem::replace(before, partition.leader_epoch));
                partition.leader_id.0 == leader && partition.replica_nodes[0] == leader
            });
            shown.filter(|moved| *moved).count() == 2
        });
    };

    let request = json!({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [2, 3]}, {"topic": "none", "partition": 0, "replicas": [1]}]});
    znodes.set("/admin/reassign_partitions", request.to_string());
    await_leader(&cluster, 2);
    until("the request to be removed", || znodes.get("/admin/reassign_partitions").is_none());
    assert_eq!(replicas(), [2, 3]);
    until("the old replica to be deleted", || !cluster.brokers[0].data_folder().join("t-0").exists());
    append(&mut cluster.broker(2).connect(), "t", records(100..200));

    assert_eq!(
        [
            reassign(&cluster, "t", Some(&[1, 9])),
            reassign(&cluster, "t", None),
            reassign(&cluster, "none", Some(&[1]))
        ],
        [39, 85, 3]
    );
    // A move waits for a replica that is down, outlasts the controller, and can be called off.
    assert!(cluster.broker(3).stop().success());
    assert_eq!(reassign(&cluster, "t", Some(&[3, 1])), 0);
    await_state(&cluster, "t", 2, &[1, 2]);
    znodes.delete("/controller");
    assert_eq!((moving(&cluster), replicas()), (1, vec![3, 1, 2]));
    assert_eq!(reassign(&cluster, "t", None), 0);
    assert_eq!((moving(&cluster), replicas()), (0, vec![3, 2]));

    assert_eq!(reassign(&cluster, "t", Some(&[1])), 0);
    await_leader(&cluster, 1);
    append(&mut cluster.broker(1).connect(), "t", records(200..300));
    consumer.wait_for_records(300);
    assert_eq!(consumer.numbers(), (0..300).collect::<Vec<_>>());
}

#[test]
fn deletion_waits_for_an_absent_broker_and_an_unclean_election_for_the_operator() {
    let mut cluster =
        three_brokers(ZooKeeperRelease::V3_8, &[("controlled.shutdown.retry.backoff.ms", "100")]);
    let znodes = cluster.zookeeper.znodes();
    for topic in ["doomed", "t"] {
        cluster.create_topic(topic, 1, 2, &[]);
        append(&mut cluster.broker(1).connect(), topic, records(0..5));
    }
    assert!(cluster.broker(2).stop().success());
    znodes.set("/admin/delete_topics/doomed", "");
    until("the live replica to be deleted", || !cluster.brokers[0].data_folder().join("doomed-0").exists());
    assert!(znodes.get("/brokers/topics/doomed").is_some());

    cluster.broker(2).restart();
    until("the znodes to be deleted", || znodes.children("/admin/delete_topics").is_empty());
    assert_eq!((znodes.get("/brokers/topics/doomed"), znodes.get("/config/topics/doomed")), (None, None));
    assert!(!cluster.broker(2).data_folder().join("doomed-0").exists());

    assert!(cluster.broker(2).stop().success());
    append(&mut cluster.broker(1).connect(), "t", records(5..9));
    assert!(cluster.broker(1).stop().success());
    cluster.broker(2).restart();
    await_state(&cluster, "t", -1, &[1]);
    assert_eq!(elect(&cluster, "t", true), 0);
    assert_eq!(append(&mut cluster.broker(2).connect(), "t", records(100..101)), 5);
    cluster.broker(1).restart();
    await_state(&cluster, "t", 2, &[1, 2]);
    assert!(cluster.broker(1).log().contains("truncating committed records 5 to 9"));
    assert!(cluster.broker(2).stop().success());
    append(&mut cluster.broker(1).connect(), "t", records(101..102));
    assert_eq!(
        contents(&fetch(&mut cluster.broker(1).connect(), 11, "t", 5, 1 << 20)),
        [(5, b"100".to_vec()), (6, b"101".to_vec())]
    );
}

/// KAFKA-1451, KAFKA-6082, KAFKA-1387 and KAFKA-5473.
#[test]
fn there_is_one_controller_however_the_office_is_lost() {
    let mut cluster = three_brokers(ZooKeeperRelease::V3_4, &[("zookeeper.session.timeout.ms", "3000")]);
    let znodes = cluster.zookeeper.znodes();
    for round in 0..10 {
        until("a controller", || znodes.get("/controller").is_some());
        znodes.delete("/controller");
        let topic = json!({"version": 1, "partitions": {"0": [round % 3 + 1]}});
        znodes.set(&format!("/brokers/topics/t{round}"), topic.to_string());
    }
    (0..10)
        .for_each(|round| drop(await_state(&cluster, &format!("t{round}"), round % 3 + 1, &[round % 3 + 1])));

    let paused = controller_of(&cluster);
    for round in 0..2 {
        cluster.broker(paused).process().pause();
        until("its session to expire", || znodes.get(&format!("/brokers/ids/{paused}")).is_none());
        until("a successor", || controller_of(&cluster) != paused);
        cluster.broker(paused).process().resume();
        until("it to register again", || znodes.children("/brokers/ids").len() == 3);
        cluster.create_topic(&format!("after{round}"), 3, 3, &[]);
    }
    let request = ListPartitionReassignmentsRequest::default().with_topics(None);
    until("exactly one controller", || {
        cluster.brokers.iter().filter(|broker| broker.connect().call(&request, 0).error_code == 0).count()
            == 1
    });
    assert_eq!(cluster.broker(paused).log().matches("listening on").count(), 1, "with no restart");
}
