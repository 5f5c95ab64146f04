//! What the gateway writes to ZooKeeper, and when it must not.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteTopicsRequest, MetadataRequest};
use ottla_tests::{Gateway, Znodes, eventually, text, until};
use serde_json::json;

use super::Stage;
use crate::storage::metrics::metric;

/// A chroot of the test's own, and a gateway for it that is not started yet.
fn under(stage: &Stage, chroot: &str) -> (Znodes, Gateway) {
    stage.cluster.zookeeper.znodes().set(chroot, "");
    let connect = stage.cluster.zookeeper.hosts() + chroot;
    (Znodes::connect(&connect), Gateway::configure(&stage.cluster.bootstrap(), &connect, ""))
}

#[test]
fn one_gateway_keeps_the_znodes_writes_only_changes_and_is_followed_by_another() {
    let stage = Stage::shared();
    stage.topic("published", 1, &[]);
    stage.cluster.coordinator("any");
    let [(znodes, mut first), (_, mut second)] = [(); 2].map(|()| under(&stage, "/elected"));
    second.set(&format!("advertised.listeners=PLAINTEXT://{}", first.address()));
    first.restart();
    let state = eventually("a state", || znodes.json("/brokers/topics/published/partitions/0/state"));
    assert_eq!((&state["leader"], &state["isr"]), (&json!(1), &json!([1])));
    let id = znodes.json("/brokers/ids/1").unwrap();
    assert_eq!(format!("{}:{}", id["host"].as_str().unwrap(), id["port"]), first.address_of(1));
    assert_eq!(znodes.get("/brokers/topics/__consumer_offsets"), None);
    second.restart();
    let refused = second.run("--unpublish");
    assert!(refused.code == Some(1) && refused.stderr.contains("Stop every gateway first"), "{refused:?}");

    let versions = || ["/brokers/ids/1", "/brokers/topics/published"].map(|path| znodes.mzxid(path));
    let before = versions();
    first.process().kill();
    until("the second to take over", || metric(&second.metrics, "ottla_gateway_publisher") == 1);
    assert_eq!(versions(), before, "old groups would have rebalanced");

    let more =
        CreatePartitionsTopic::default().with_name(text("published")).with_count(2).with_assignments(None);
    stage
        .direct()
        .call(&CreatePartitionsRequest::default().with_topics(vec![more]).with_timeout_ms(60_000), 1);
    until("the new partition", || znodes.get("/brokers/topics/published/partitions/1/state").is_some());
    assert_eq!(znodes.json("/brokers/topics/published").unwrap()["partitions"], json!({"0": [1], "1": [1]}));

    // As 0.8's kafka-topics writes it.
    znodes.set("/brokers/topics/by-a-tool", json!({"version": 1, "partitions": {"0": [1]}}).to_string());
    znodes.set("/admin/delete_topics/published", "");
    until("both to be reported", || metric(&second.metrics, "ottla_gateway_unheeded_znodes") == 2);
    second.await_log("/brokers/topics/by-a-tool is for a topic that Kafka does not have");
    let deletion =
        DeleteTopicsRequest::default().with_topic_names(vec![text("published")]).with_timeout_ms(60_000);
    second.connect().call(&deletion, 0);
    until("the deletion", || znodes.get("/brokers/topics/published").is_none());
    assert!(znodes.get("/brokers/topics/by-a-tool").is_some());

    assert!(second.process().terminate().success());
    assert_eq!(znodes.children("/brokers/ids"), ["1"]);
    assert!(second.run("--unpublish").success().contains("[1]"));
    assert_eq!(znodes.children("/brokers/ids"), [""; 0]);
}

#[test]
fn during_the_move_to_kraft_nothing_of_kafkas_own_is_touched() {
    let stage = Stage::shared();
    stage.topic("moving", 1, &[]);
    let (znodes, mut gateway) = under(&stage, "/moving");
    let cluster_id = stage.direct().call(&MetadataRequest::default(), 2).cluster_id.unwrap();
    let migration = |offset: i64| {
        znodes.set("/migration", json!({"version": 0, "kraft_metadata_offset": offset}).to_string())
    };
    znodes.set("/cluster/id", json!({"version": "1", "id": cluster_id.as_str()}).to_string());
    znodes.set("/controller", json!({"version": 2, "brokerid": 3000}).to_string());
    migration(-1);
    gateway.restart();
    gateway.await_log("nothing is published until /migration shows");
    assert_eq!(znodes.children("/brokers/ids"), [""; 0]);

    znodes.set("/brokers/ids", "");
    znodes.hold("/brokers/ids/1", "the broker's own");
    migration(120);
    gateway.await_log("topics are not published while /controller exists");
    assert_eq!(znodes.get("/brokers/ids/1").unwrap(), "the broker's own");
    znodes.delete("/brokers/ids/1");
    until("the id", || znodes.get("/brokers/ids/1").is_some());
    assert_eq!(znodes.children("/brokers/topics"), [""; 0]);
    assert_eq!(metric(&gateway.metrics, "ottla_gateway_znodes_held_back"), 1);

    let kafkas = json!({"version": 3, "partitions": {"0": [1]}, "adding_replicas": {}}).to_string();
    znodes.set("/brokers/topics/moving", &kafkas);
    znodes.delete("/controller");
    until("the topic's state", || znodes.get("/brokers/topics/moving/partitions/0/state").is_some());
    assert_eq!(znodes.get("/brokers/topics/moving"), Some(kafkas));
}

#[test]
fn another_clusters_znodes_are_written_over_only_when_the_operator_says_so() {
    let stage = Stage::shared();
    stage.topic("namesake", 1, &[]);
    let (znodes, mut gateway) = under(&stage, "/foreign");
    let theirs = json!({"version": 1, "partitions": {"0": [7]}}).to_string();
    znodes.set("/controller_epoch", "4");
    ["namesake", "only-theirs"]
        .iter()
        .for_each(|topic| znodes.set(&format!("/brokers/topics/{topic}"), &theirs));
    let refused = gateway.run("--check");
    assert!(
        refused.code == Some(1) && refused.stdout.contains("ottla.zookeeper.replace.cluster"),
        "{refused:?}"
    );
    gateway.restart();
    gateway.await_log("nothing is published: this ZooKeeper holds the znodes of an earlier cluster");
    assert_eq!(znodes.children("/brokers"), ["topics"]);

    gateway.process().terminate();
    gateway.set("ottla.zookeeper.replace.cluster=true");
    gateway.restart();
    until("the topic", || {
        znodes.json("/brokers/topics/namesake").unwrap()["partitions"] == json!({"0": [1]})
    });
    gateway.await_log("/brokers/topics/only-theirs is for a topic that Kafka does not have");
    assert_eq!(znodes.get("/brokers/topics/only-theirs"), Some(theirs));
}
