//! Offsets by time, and commits in the two dropped versions.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};
use ottla_tests::{Client, Gateway, Kafka, Store, Wire, migrator, text};
use ottla_wire::ids::Timestamp;
use ottla_wire::records::{BatchBuilder, Codec};
use ottla_wire::version::Format;

use super::{Stage, noise};
use crate::storage::metrics::http;
use crate::storage::requests::{append, numbered, produce_at};

/// Gives the error code.
pub fn commit(wire: &mut Wire, version: i16, group: &str, topic: &str, offset: i64) -> i16 {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
    wire.call(&request, version).topics[0].partitions[0].error_code
}

/// Gives the error code and the offset.
pub fn committed(wire: &mut Wire, group: &str, topic: &str) -> (i16, i64) {
    let topic = OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
    let answer = wire.call(&request, 0).topics.remove(0).partitions.remove(0);
    (answer.error_code, answer.committed_offset)
}

#[test]
fn an_offset_by_time_may_repeat_records_and_never_skips_one() {
    let stage = Stage::shared();
    stage.cluster.create_topic("timed", 1, 1, &[]);
    let (mut wire, start) = (stage.gateway.connect(), Timestamp::now().0 - 100_000);
    let stamped = |after_ms| {
        let batch = numbered(BatchBuilder::new(Format::V2, Codec::None), 0..2, Timestamp(start + after_ms));
        append(&mut stage.direct(), "timed", batch);
    };
    let at = |wire: &mut Wire, time: i64| {
        let asked = ListOffsetsPartition::default().with_timestamp(time).with_max_num_offsets(1);
        let topic = ListOffsetsTopic::default().with_name(text("timed")).with_partitions(vec![asked]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        wire.call(&request, 0).topics.remove(0).partitions.remove(0).old_style_offsets
    };
    stamped(1000);
    stamped(3000);
    assert_eq!([0, 2000, 4000].map(|ms| at(&mut wire, start + ms)), [[0], [2], [4]]);
    // These have no timestamps, and for all that Kafka knows were written at any time since.
    assert_eq!(produce_at(0, &mut wire, "timed", noise(Format::V0, Codec::None, 2, 9), 60_000).error_code, 0);
    assert_eq!([2000, 4000].map(|ms| at(&mut wire, start + ms)), [[2], [0]]);
    stamped(5000);
    assert_eq!([4000, 6000].map(|ms| at(&mut wire, start + ms)), [[0], [8]]);
    assert_eq!([-2, -1, i64::MAX].map(|time| at(&mut wire, time)), [[0], [8], [8]]);
}

#[test]
fn v0_offsets_are_kept_in_zookeeper_and_refused_without_one() {
    let stage = Stage::shared();
    stage.topic("committed", 1, &[]);
    let mut wire = stage.gateway.connect();
    assert_eq!(committed(&mut wire, "by-znode", "committed"), (3, -1));
    assert_eq!(["committed", "unknown"].map(|topic| commit(&mut wire, 0, "by-znode", topic, 7)), [0, 3]);
    assert_eq!(committed(&mut wire, "by-znode", "committed"), (0, 7));
    assert_eq!(stage.cluster.zookeeper.znodes().children("/consumers/by-znode/offsets"), ["committed"]);
    assert_eq!(stage.cluster.committed(Store::Topic, "by-znode", "committed", 0), None);
    let series = r#"client="test",address="127.0.0.1",request="OffsetCommit",version="0""#;
    assert!(http(&stage.gateway.metrics, "GET /metrics").contains(series));

    let mut alone = Gateway::configure(&stage.cluster.bootstrap(), "", "");
    alone.restart();
    assert_eq!(commit(&mut alone.connect(), 0, "by-znode", "committed", 8), 35);
    assert_eq!(committed(&mut alone.connect(), "by-znode", "committed"), (35, -1));
    alone.await_log("start the gateway with --zookeeper");
}

#[test]
fn a_group_in_zookeeper_is_migrated_and_then_takes_no_commit_from_an_outsider() {
    let stage = Stage::shared();
    stage.cluster.create_topic("weblogs", 3, 1, &[]);
    let (at, old) = (stage.gateway.endpoints(), Client::Scala(Kafka::V0_8));
    let mut producer = old.at(&at).producer("weblogs");
    producer.send_numbered(0..90, 3);
    producer.flush();
    let mut before = old.at(&at).limit(60).consumer("readers", "weblogs");
    before.wait_for_records(60);
    before.commit();
    before.stop();

    let direct = stage.cluster.endpoints();
    let line = format!(
        "cutover --group readers --quiet-period 0s --zookeeper {} --bootstrap-server {}",
        at.zookeeper, direct.bootstrap
    );
    migrator(&line.split(' ').collect::<Vec<_>>()).success();
    let mut after = Client::Librdkafka.at(&direct).consumer("readers", "weblogs");
    after.wait_for_records(30);
    let mut all = [before.numbers(), after.numbers()].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..90));

    // v1 with generation -1, as `offsets.storage=kafka` sends it.
    assert_eq!(commit(&mut stage.gateway.connect(), 1, "readers", "weblogs", 1), 25);
    after.stop();
    assert_eq!(commit(&mut stage.gateway.connect(), 1, "readers", "weblogs", 1), 0);
    assert_eq!(stage.cluster.committed(Store::Topic, "readers", "weblogs", 0), Some(1));
}
