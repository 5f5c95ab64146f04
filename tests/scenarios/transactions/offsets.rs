//! Offsets that are committed in a transaction, as the migrator, the bridge and compaction meet them.

use ottla_tests::{Client, Cluster, Kafka, Program, Store, Transactor, until};
use ottla_wire::records::batches;

use crate::migration::fixture::Fixture;
use crate::storage::files_in;

#[test]
fn only_an_offset_whose_transaction_has_committed_reaches_zookeeper() {
    // Dual commit, the coordinator's bridge, and a holder's.
    for (program, command) in
        [(Program::Ottla, "dual-commit"), (Program::Ottla, "bridge"), (Program::Kafka(Kafka::V3_9), "hold")]
    {
        let fixture = Fixture::start(program, &[]);
        fixture.set("g", &[10, 20, 30]);
        let mut running = match command {
            "dual-commit" => Some((fixture.dual_commit("--group g"), "mirroring g")),
            "hold" => Some((fixture.hold("--strategy range --group g"), "holding g")),
            _ => None,
        };
        match &mut running {
            Some((running, sign)) => running.wait_for(sign),
            None => drop(fixture.run(0, "bridge --strategy range --group g")),
        }
        let mut member = Client::Librdkafka.at(&fixture.cluster.endpoints()).consumer("g", "t");
        member.wait_for_partitions(3);

        // Each is seen to stay behind while a later commit to another partition is copied.
        let [mut first, mut second] =
            ["first", "second"].map(|id| Transactor::start(&fixture.cluster, id, 600_000));
        let mut pass = |offset, expected| {
            assert_eq!([second.commit_offset("g", ("t", 1), offset), second.end(true)], [0; 2]);
            until("the later commit", || fixture.in_zookeeper("g")[1] == offset);
            assert_eq!(fixture.in_zookeeper("g")[0], expected, "{command}");
        };
        assert_eq!(first.commit_offset("g", ("t", 0), 50), 0);
        pass(21, 10);
        assert_eq!(first.end(false), 0);
        pass(22, 10);
        assert_eq!([first.commit_offset("g", ("t", 0), 40), first.end(true)], [0; 2]);
        until("the commit", || fixture.in_zookeeper("g")[0] == 40);
    }
}

#[test]
fn compaction_leaves_the_last_committed_offset_and_no_run_of_markers() {
    let settings = [
        ("offsets.topic.num.partitions", "1"),
        ("offsets.topic.segment.bytes", "1000"),
        ("log.cleaner.backoff.ms", "20"),
        ("log.cleaner.delete.retention.ms", "1"),
        ("log.cleaner.min.cleanable.ratio", "0.01"),
    ];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("t", 2, 1, &[]);
    let mut producer = Transactor::start(&cluster, "x", 600_000);
    assert_eq!([producer.commit_offset("g", ("t", 1), 5), producer.end(true)], [0; 2]);
    for offset in 0..100 {
        assert_eq!(
            [producer.commit_offset("g", ("t", offset % 2), offset.into()), producer.end(offset % 2 == 0)],
            [0; 2]
        );
    }
    let folder = [cluster.brokers[0].data_folder().join("__consumer_offsets-0")];
    until("all but the last few batches to go", || {
        let logs = files_in(&folder).filter(|path| path.extension().is_some_and(|it| it == "log"));
        logs.map(|path| batches(&std::fs::read(path).unwrap_or_default()).count()).sum::<usize>() < 25
    });
    assert!(!cluster.brokers[0].log().contains("group \"\""), "a marker is taken for a group");
    cluster.broker(1).restart();
    assert_eq!(
        [0, 1].map(|partition| cluster.committed(Store::Topic, "g", "t", partition)),
        [Some(98), Some(5)]
    );
}
