//! Starting a cluster of three, looking at it, and asking whether a broker may stop.

use ottla_tests::{Cluster, Finished, Kafka, Load, Program, ZooKeeper, ZooKeeperRelease, until};
use serde_json::{Value, json};

use super::steps::*;
use crate::admin::requests::{self, set};
use crate::storage::metrics::{http, metric};

fn described(cluster: &mut Cluster, options: &str) -> Value {
    let printed = cluster.broker(1).run_ottla(&format!("--describe --output json {options}")).success();
    serde_json::from_str(&printed).unwrap()
}

#[track_caller]
fn assert_unsafe(cluster: &mut Cluster, id: i32, phrases: &[&str]) {
    let Finished { code, stdout, stderr } = cluster.broker(id).run_ottla("--safe-to-stop");
    assert_eq!(code, Some(1), "{stdout}{stderr}");
    phrases.iter().for_each(|phrase| assert!(stdout.contains(phrase), "{phrase}: {stdout}{stderr}"));
    assert!(!stdout.contains("lonely"), "a partition with no other replica does not count: {stdout}");
}

#[test]
fn a_new_cluster_outlives_one_broker_and_says_that_it_cannot_spare_another() {
    Kafka::V4.tools().into_iter().for_each(start_and_lose_a_broker);
}

fn start_and_lose_a_broker(tools: Kafka) {
    let (mut cluster, ports) = cluster_of_three(ZooKeeper::start(ZooKeeperRelease::V3_8), |broker| {
        broker.set("broker.rack", format!("rack-{}", broker.id()));
        broker.set("zookeeper.session.timeout.ms", 20_000);
    });
    create_topic(tools, &cluster, TOPIC);
    cluster.create_topic("lonely", 1, 1, &[("min.insync.replicas", "1")]);
    let load = Load::start(&cluster.endpoints(), TOPIC, PARTITIONS);

    let Finished { code, stdout, stderr } = cluster.broker(1).run_ottla("--describe");
    assert_eq!(
        (code, stdout.lines().count()),
        (Some(0), 5),
        "the table alone is on standard output: {stdout}"
    );
    assert!(
        stdout.starts_with("TOPIC   PARTITION  LEADER  EPOCH  ASSIGNED  IN SYNC  OUT OF SYNC\n"),
        "{stdout}"
    );
    let controller = cluster.zookeeper.znodes().json("/controller").unwrap()["brokerid"].clone();
    for phrase in
        [&*format!("Controller: {controller}"), "Cluster version: 3.9", "Nothing is wrong", "ottla    rack-2"]
    {
        assert!(stderr.contains(phrase), "{phrase}: {stderr}");
    }
    let all = described(&mut cluster, "");
    assert_eq!((&all["controller"], &all["cluster_version"]["protocol"]), (&controller, &json!("3.9")));
    let listeners = [format!("PLAINTEXT://{}", cluster.broker(2).address())];
    let second = json!({"id": 2, "up": true, "program": "ottla", "rack": "rack-2", "listeners": listeners,
        "replicas": 3, "leaders": 1});
    assert_eq!(all["brokers"][1], second);
    let wrong = described(&mut cluster, "--problems");
    assert_eq!([&wrong["problems"], &wrong["brokers"], &wrong["partitions"]], [&json!([]); 3]);
    let holder =
        cluster.zookeeper.znodes().json("/brokers/topics/lonely").unwrap()["partitions"]["0"][0].clone();
    for id in 1..=3 {
        let alone = "These have no other replica, and are offline while it is stopped: lonely-0\n";
        let said = format!("Broker {id} is safe to stop.\n{}", if holder == id { alone } else { "" });
        assert_eq!(cluster.broker(id).run_ottla("--safe-to-stop").success(), said);
    }
    await_route(&ports[0], "safe-to-stop");

    // It hangs, and is still registered and in every ISR.
    cluster.broker(3).process().pause();
    assert_unsafe(
        &mut cluster,
        1,
        &["broker 3 does not answer", "orders-0 would have only broker 2 in sync"],
    );
    cluster.broker(3).process().resume();

    assert!(cluster.broker(3).stop().success());
    load.await_progress();
    assert_unsafe(
        &mut cluster,
        2,
        &["broker 3 is down", "orders-2 would have only broker 1 in sync, and min.insync.replicas is 2"],
    );
    let answer = http(&ports[0], "GET /health/safe-to-stop");
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("orders-1 would"), "{answer}");
    cluster.broker(3).run_ottla("--safe-to-stop").success();
    let wrong = described(&mut cluster, "--problems");
    assert_eq!(wrong["problems"], json!(["broker 3 is down", "partitions with a replica out of sync: 3"]));
    assert_eq!(
        (&wrong["brokers"][0]["up"], &wrong["partitions"][0]["problem"]),
        (&json!(false), &json!("under-replicated"))
    );
    assert_eq!(cluster.broker(1).run_ottla("--describe --problems").success().lines().count(), 4);
    let sum = |name| metric(&ports[0], name) + metric(&ports[1], name);
    until("the metrics", || ["ottla_at_min_isr_partitions", "ottla_brokers"].map(sum) == [4, 4]);

    cluster.broker(3).restart();
    await_route(&ports[2], "in-sync");
    await_route(&ports[0], "safe-to-stop");
    load.finish();
}

#[test]
fn a_broker_is_not_safe_to_stop_on_a_guess() {
    let mut cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_4), Program::Ottla, 2, &[]);
    cluster.create_topic("t", 1, 2, &[]);
    cluster.broker(1).run_ottla("--safe-to-stop").success();
    // What counts is the setting of the broker that would lead.
    let strict = set(requests::BROKER, "2", "min.insync.replicas", "2");
    assert_eq!(alter(&mut cluster.broker(2).connect(), &strict).0, 0);
    assert_unsafe(&mut cluster, 1, &["t-0 would have only broker 2 in sync", "can never spare a replica"]);

    cluster.zookeeper.znodes().set("/config/topics/t", "{");
    assert_unsafe(
        &mut cluster,
        1,
        &["/config/topics/t", "t-0 has a min.insync.replicas that cannot be read"],
    );
    assert!(described(&mut cluster, "")["problems"][0].as_str().unwrap().contains("/config/topics/t"));
    cluster.broker(2).stop();
    assert_unsafe(&mut cluster, 1, &["t-0 would have no leader"]);
    cluster.broker(1).stop();
    let problems = json!([
        "there is no controller",
        "broker 1 is down",
        "broker 2 is down",
        "partitions with no leader: 1"
    ]);
    assert_eq!(
        described(&mut cluster, "")["problems"].as_array().unwrap()[1..],
        problems.as_array().unwrap()[..]
    );

    let znodes = cluster.zookeeper.znodes();
    znodes.set(
        "/brokers/topics/t/partitions/0/state",
        r#"{"version":1,"controller_epoch":1,"leader":-1,"leader_epoch":9,"isr":[1]}"#,
    );
    assert_unsafe(&mut cluster, 1, &["t-0 would have no leader"]);
    znodes.set("/admin/delete_topics/t", "");
    cluster.broker(1).run_ottla("--safe-to-stop").success();

    for wrong in
        ["--problems", "--check --output json", "--safe-to-stop --describe", "--describe --output xml"]
    {
        assert_eq!(cluster.broker(1).run_ottla(wrong).code, Some(2), "{wrong}");
    }
    cluster.zookeeper.process(0).kill();
    let blind = cluster.broker(1).run_ottla("--safe-to-stop --override zookeeper.connection.timeout.ms=100");
    assert!(blind.code == Some(1) && blind.stderr.contains("ZooKeeper"), "{blind:?}");
}
