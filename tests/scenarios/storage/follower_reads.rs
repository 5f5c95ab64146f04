//! Consumers that read from a follower in their own rack.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use ottla_tests::{
    Broker, Client, Cluster, Kafka, Port, Program, Wire, ZooKeeper, ZooKeeperRelease, text, until,
};

use super::metrics::metric;
use super::requests::{append, contents, fetch, fetch_request, fetched, produce, records};

const SELECTOR: (&str, &str) =
    ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
const FOR_EVER_MS: i32 = 600_000;

/// Broker 1 is in the rack `r1`, and so on. Each port serves an Ottla broker's metrics.
fn racks<const N: usize>(programs: [Program; N], settings: &[(&str, &str)]) -> (Cluster, [Port; N]) {
    let (zookeeper, ports) = (ZooKeeper::start(ZooKeeperRelease::V3_8), programs.map(|_| Port::reserve()));
    let start = |(id, (program, port)): (i32, (Program, &Port))| {
        let (rack, metrics) = (format!("r{id}"), port.address());
        let own = [SELECTOR, ("broker.rack", &rack), ("ottla.metrics.listener", &metrics)];
        Broker::start(program, id, &zookeeper, &[&own, settings].concat())
    };
    let brokers = (1..).zip(programs.into_iter().zip(&ports)).map(start).collect();
    (Cluster { brokers, zookeeper }, ports)
}

fn fetched_bytes(port: &Port, partition: i32) -> u64 {
    metric(port, &format!(r#"ottla_fetched_bytes_total{{topic="t",partition="{partition}"}}"#))
}

fn from_rack(rack: &str, offset: i64) -> FetchRequest {
    fetch_request("t", offset, 1 << 20).with_rack_id(text(rack))
}

fn ask(wire: &mut Wire, request: &FetchRequest, version: i16) -> PartitionData {
    wire.send(request, version).unwrap();
    fetched(wire, version)
}

#[test]
fn kafka_and_ottla_send_each_other_a_racks_consumers_and_answer_them_alike() {
    let (cluster, [_, metrics]) = racks([Program::Kafka(Kafka::V3_9), Program::Ottla], &[]);
    // Kafka leads partition 0, and Ottla partition 1.
    cluster.create_topic("t", 2, 2, &[]);
    let mut producer = Client::Librdkafka.at(&cluster.endpoints()).producer("t");
    producer.send_numbered(0..100, 2);
    producer.flush();

    let sides = [(0, 0, 1), (1, 1, 0)].map(|(partition, leader, follower): (i32, usize, usize)| {
        let [mut leader, mut follower] = [leader, follower].map(|index| cluster.brokers[index].connect());
        let request = |rack: &str, offset| {
            let mut request = from_rack(rack, offset);
            request.topics[0].partitions[0].partition = partition;
            request
        };
        let (near, far) = (format!("r{}", 2 - partition), format!("r{}", 1 + partition));
        until("the follower's watermark", || ask(&mut follower, &request("", 0), 11).high_watermark == 50);
        let mut later_epoch = request("", 0);
        later_epoch.topics[0].partitions[0].current_leader_epoch = 9;
        let answers = [
            ask(&mut leader, &request(&near, 0).with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS), 11),
            ask(&mut leader, &request(&far, 0), 11),
            ask(&mut leader, &request("elsewhere", 0), 11),
            ask(&mut leader, &request(&near, 51), 11),
            ask(&mut follower, &request(&far, 0), 11),
            ask(&mut follower, &request("", 50), 11),
            ask(&mut follower, &request("", 51), 11),
            ask(&mut follower, &request("", 0), 10),
            ask(&mut follower, &request("", 0).with_replica_id((1 + partition).into()), 11),
            ask(&mut follower, &later_epoch, 11),
        ];
        answers.map(|it| {
            let count = if it.error_code == 0 { contents(&it).len() } else { 0 };
            (it.error_code, it.high_watermark, it.preferred_read_replica.0 == 2 - partition, count)
        })
    });
    let (all, refused) = ((0, 50, false, 50), |code| (code, -1, false, 0));
    let expected = [
        (0, 50, true, 0),
        all,
        all,
        refused(1),
        all,
        (0, 50, false, 0),
        refused(1),
        refused(6),
        refused(6),
        refused(75),
    ];
    assert_eq!(sides, [expected; 2]);

    let sent = || [0, 1].map(|partition| fetched_bytes(&metrics, partition));
    for (client, rack) in
        [Client::Librdkafka, Client::Java(Kafka::V3_9)].into_iter().flat_map(|it| [(it, "r1"), (it, "r2")])
    {
        let before = sent();
        let setup = client.at(&cluster.endpoints()).with("client.rack", rack);
        let mut consumer = setup.consumer(&fastrand::u64(..).to_string(), "t");
        consumer.wait_for_records(100);
        assert_eq!(consumer.numbers(), Vec::from_iter(0..100));
        let from_ottla = [0, 1].map(|partition| sent()[partition] > before[partition]);
        assert_eq!(from_ottla, [rack == "r2"; 2], "{client:?} in {rack}");
    }
}

#[test]
fn a_followers_consumers_get_each_record_once_it_is_committed_and_no_sooner() {
    // No follower's fetch ends for want of time, so only news of the watermark can end it.
    let settings = [
        ("replica.fetch.wait.max.ms", "600000"),
        ("replica.lag.time.max.ms", "6000000"),
        ("zookeeper.session.timeout.ms", "60000"),
    ];
    let (mut cluster, metrics) = racks([Program::Ottla; 3], &settings);
    cluster.create_topic("t", 1, 3, &[]);
    let [mut leader, mut follower] = [1, 2].map(|id| cluster.broker(id).connect());
    append(&mut leader, "t", records(0..10));

    let mut consumer =
        Client::Librdkafka.at(&cluster.endpoints()).with("client.rack", "r2").consumer("readers", "t");
    consumer.wait_for_records(10);
    assert_eq!(metrics.each_ref().map(|port| fetched_bytes(port, 0) > 0), [false, true, false]);

    // In a session, where the partition rests until the follower wakes it.
    follower.send(&from_rack("r2", 10).with_session_epoch(0), 11).unwrap();
    let session = i32::from_be_bytes(follower.receive_frame().unwrap()[10..14].try_into().unwrap());
    let next = FetchRequest::default().with_session_id(session).with_session_epoch(1);
    follower.send(&next.with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS), 11).unwrap();

    cluster.broker(3).process().pause();
    assert_eq!(produce(&mut leader, "t", records(10..20), 1).error_code, 7);
    until("the follower to have the records", || {
        metric(&metrics[1], r#"ottla_log_end_offset{topic="t",partition="0"}"#) == 20
    });
    for offset in [10, 20] {
        let early = fetch(&mut cluster.broker(2).connect(), 11, "t", offset, 1 << 20);
        assert_eq!((early.high_watermark, contents(&early)), (10, vec![]));
    }
    assert_eq!(ask(&mut leader, &from_rack("r3", 10), 11).preferred_read_replica.0, 3);
    assert_eq!(
        ask(&mut leader, &from_rack("r3", 11), 11).preferred_read_replica.0,
        -1,
        "it lacks that offset"
    );
    cluster.broker(3).process().resume();
    assert_eq!(contents(&fetched(&mut follower, 11)).len(), 10);
    consumer.wait_for_records(20);

    // With its rack's broker gone, the consumer goes back to the leader.
    cluster.broker(2).stop();
    append(&mut leader, "t", records(20..30));
    consumer.wait_for_records(30);
    assert_eq!(consumer.numbers(), Vec::from_iter(0..30));
}
