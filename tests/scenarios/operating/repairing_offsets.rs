use kafka_protocol::messages::OffsetFetchRequest;
use ottla_tests::{Cluster, Kafka, Program, Store, Tool, text, until};
use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::{BatchBuilder, Codec, Record, batches};
use ottla_wire::version::Format;

use crate::groups::commit;

#[test]
fn an_unreadable_record_is_named_skipped_on_request_and_compacted_away_once_it_is_replaced() {
    let settings = [
        ("offsets.topic.num.partitions", "1"),
        ("offsets.topic.segment.bytes", "1000"),
        ("log.cleaner.backoff.ms", "100"),
    ];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("weblogs", 1, 1, &[]);
    for (group, offset) in [("other", 9), ("g", 5)] {
        assert_eq!(commit(&mut cluster.coordinator(group).1, group, [(0, offset)], 2), 0);
    }
    // A later commit of the second group's, with a right checksum and a value that is none.
    cluster.broker(1).stop();
    let path = cluster.broker(1).data_folder().join(format!("__consumer_offsets-0/{:020}.log", 0));
    let stored = std::fs::read(&path).unwrap();
    let last = batches(&stored).last().unwrap().unwrap();
    let (records, mut batch) = (last.records().unwrap(), BatchBuilder::new(Format::V2, Codec::None));
    let key = records.iter().next().unwrap().unwrap().key;
    batch.push(&Record {
        offset: Offset(2),
        timestamp: Some(Timestamp::now()),
        key,
        value: Some(b"\0\x03?"),
        ..Record::default()
    });
    std::fs::write(&path, [&stored[..], &batch.finish().unwrap()].concat()).unwrap();

    cluster.broker(1).set("ottla.offsets.skip", "0:1, 1:2");
    cluster.broker(1).restart();
    let names_it = |line: &str| {
        line.contains(r#"group "g" in weblogs-0"#) && line.contains("set ottla.offsets.skip=0:2")
    };
    until("the record to be named", || cluster.brokers[0].log().lines().any(names_it));
    let fetch = OffsetFetchRequest::default().with_group_id(text("other")).with_topics(None);
    assert_ne!(cluster.brokers[0].connect().call(&fetch, 2).error_code, 0);

    let restart = |cluster: &mut Cluster, skip: &str| {
        cluster.broker(1).stop();
        cluster.broker(1).set("ottla.offsets.skip", skip);
        cluster.broker(1).restart();
        ["other", "g"].map(|group| cluster.committed(Store::Topic, group, "weblogs", 0))
    };
    assert_eq!(restart(&mut cluster, "0:2"), [Some(9), Some(5)]);
    for kafka in Kafka::V3_9.tools() {
        let reset = "--group g --topic weblogs:0 --reset-offsets --to-earliest --execute";
        kafka
            .tool(Tool::ConsumerGroups, &format!("--bootstrap-server {} {reset}", cluster.bootstrap()))
            .success();
    }
    let mut wire = cluster.coordinator("busy").1;
    until("compaction", || {
        assert_eq!(commit(&mut wire, "busy", [(0, 1)], 2), 0);
        cluster.brokers[0].log_of_last_run().contains("__consumer_offsets-0: compacted")
    });
    assert_eq!(restart(&mut cluster, ""), [Some(9), Some(0)]);
}
