use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{DeleteTopicsRequest, FindCoordinatorRequest, OffsetFetchRequest};
use ottla_tests::{Broker, Cluster, Kafka, Program, Store, Wire, eventually, text, until};

use super::commit;

fn single(settings: &[(&str, &str)]) -> (Cluster, Wire) {
    let cluster =
        Cluster::single(Program::Ottla, &[&[("offsets.topic.num.partitions", "1")], settings].concat());
    cluster.create_topic("weblogs", 10, 1, &[]);
    let wire = cluster.coordinator("g").1;
    (cluster, wire)
}

fn segment_sizes(data: &Path) -> Vec<u64> {
    let files = std::fs::read_dir(data.join("__consumer_offsets-0")).unwrap().map(Result::unwrap);
    let segments = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "log"));
    segments.filter_map(|file| Some(file.metadata().ok()?.len())).collect()
}

/// KAFKA-3959.
#[test]
fn there_is_no_coordinator_until_the_offsets_topic_can_have_all_its_replicas() {
    let settings = [("offsets.topic.replication.factor", "3")];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    let mut wire = cluster.brokers[0].connect();
    until("the reason in the log", || {
        let answer = wire.call(&FindCoordinatorRequest::default().with_key(text("g")), 0);
        assert_eq!(answer.error_code, ResponseError::CoordinatorNotAvailable.code());
        cluster.brokers[0].log().contains("offsets.topic.replication.factor is 3")
    });
    let znodes = cluster.zookeeper.znodes();
    assert_eq!(znodes.children("/brokers/topics"), [""; 0]);

    cluster.brokers.extend([2, 3].map(|id| Broker::start(Program::Ottla, id, &cluster.zookeeper, &settings)));
    cluster.coordinator("g");
    let topic = znodes.json("/brokers/topics/__consumer_offsets").unwrap();
    assert!(
        topic["partitions"]
            .as_object()
            .unwrap()
            .values()
            .all(|replicas| replicas.as_array().unwrap().len() == 3)
    );
}

/// KAFKA-5600.
#[test]
fn commits_across_buffers_and_segments_are_loaded_before_any_answer() {
    let settings = [
        ("offsets.topic.segment.bytes", "8192"),
        ("offsets.load.buffer.size", "50"),
        ("log.cleaner.enable", "false"),
    ];
    let (mut cluster, mut wire) = single(&settings);
    (1..=1000).for_each(|offset| assert_eq!(commit(&mut wire, "g", [(0, offset)], 2), 0));
    assert!(segment_sizes(&cluster.brokers[0].data_folder()).len() > 5);

    cluster.broker(1).launch();
    let topic = OffsetFetchRequestTopic::default().with_name(text("weblogs")).with_partition_indexes(vec![0]);
    let fetch = OffsetFetchRequest::default().with_group_id(text("g")).with_topics(Some(vec![topic]));
    let first_answer = eventually("an answer that is no error", || {
        let answer = Wire::open(&cluster.brokers[0].address()).ok()?.try_call(&fetch, 1).ok()?;
        Some(answer.topics[0].partitions[0].clone()).filter(|partition| partition.error_code == 0)
    });
    assert_eq!(first_answer.committed_offset, 1000);
}

/// KAFKA-2988. `make soak` runs it with millions of commits, on default settings.
#[test]
fn endless_commits_on_ten_keys_leave_a_bounded_log() {
    let small = [("offsets.topic.segment.bytes", "262144"), ("log.cleaner.backoff.ms", "100")];
    let (requests, segment_bytes, settings) = match std::env::var_os("OTTLA_SOAK") {
        Some(_) => (5000, 100 << 20, &[][..]),
        None => (50, 256 << 10, &small[..]),
    };
    let (mut cluster, mut wire) = single(settings);
    for request in 0..requests {
        assert_eq!(commit(&mut wire, "g", (0..1000).map(|i| (i % 10, request * 1000 + i64::from(i))), 2), 0);
    }
    let data = cluster.brokers[0].data_folder();
    until("compaction", || segment_sizes(&data).iter().sum::<u64>() < 2 * segment_bytes);
    cluster.broker(1).restart();
    assert_eq!(cluster.committed(Store::Topic, "g", "weblogs", 9), Some(requests * 1000 - 1));
}

#[test]
fn a_damaged_offsets_log_gives_an_error_and_never_an_older_offset() {
    let (mut cluster, mut wire) = single(&[]);
    (1..=3).for_each(|offset| assert_eq!(commit(&mut wire, "g", [(0, offset)], 2), 0));
    assert!(cluster.broker(1).stop().success());
    let path = cluster.brokers[0].data_folder().join(format!("__consumer_offsets-0/{:020}.log", 0));
    let mut bytes = std::fs::read(&path).unwrap();
    let middle = bytes.len() * 2 / 3 - 5;
    bytes[middle] ^= 1;
    std::fs::write(&path, bytes).unwrap();

    cluster.broker(1).restart();
    let names_it = |line: &str| line.contains("ERROR") && line.contains("__consumer_offsets-0");
    until("the cause in the log", || cluster.brokers[0].log().lines().any(names_it));
    let fetch = OffsetFetchRequest::default().with_group_id(text("g")).with_topics(None);
    assert_ne!(cluster.brokers[0].connect().call(&fetch, 2).error_code, 0);
}

#[test]
fn offsets_expire_and_go_with_their_topic() {
    let (cluster, mut wire) = single(&[("offsets.retention.check.interval.ms", "100")]);
    assert_eq!(commit(&mut wire, "g", [(0, 5)], 2), 0);
    let mut stale = super::commit_request("stale", [(0, 5)]);
    stale.topics[0].partitions[0].commit_timestamp = 1;
    assert_eq!(wire.call(&stale, 1).topics[0].partitions[0].error_code, 0);
    until("the old offset to expire", || cluster.committed(Store::Topic, "stale", "weblogs", 0).is_none());
    assert_eq!(cluster.committed(Store::Topic, "g", "weblogs", 0), Some(5));

    wire.call(
        &DeleteTopicsRequest::default().with_topic_names(vec![text("weblogs")]).with_timeout_ms(60_000),
        1,
    );
    until("the deleted topic's offset to go", || {
        cluster.committed(Store::Topic, "g", "weblogs", 0).is_none()
    });
}

#[test]
fn apache_kafka_loads_the_offsets_that_ottla_stored_and_ottla_loads_kafkas() {
    let (mut cluster, mut wire) = single(&[]);
    assert_eq!(commit(&mut wire, "g", [(0, 5)], 7), 0);
    for (program, offset) in [(Program::Kafka(Kafka::V3_9), 5), (Program::Ottla, 6)] {
        cluster.broker(1).stop();
        cluster.broker(1).set_program(program);
        cluster.broker(1).set("log.cleaner.dedupe.buffer.size", 4 << 20);
        cluster.broker(1).restart();
        assert_eq!(cluster.committed(Store::Topic, "g", "weblogs", 0), Some(offset));
        assert_eq!(commit(&mut cluster.coordinator("g").1, "g", [(0, offset + 1)], 7), 0);
    }
}
