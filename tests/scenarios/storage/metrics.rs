use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_tests::{Broker, Client, Cluster, Port, Program, ZooKeeper, ZooKeeperRelease, text, until};

use super::requests::{append, contents, fetch, records};

pub fn http(port: &Port, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(port.address()).unwrap(), String::new());
    stream.write_all(format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

/// The value of one series, which is named with its labels.
#[track_caller]
pub fn metric(port: &Port, series: &str) -> u64 {
    let scrape = http(port, "GET /metrics");
    let value = scrape.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("there is no {series} in {scrape}"))
}

#[test]
fn metrics_show_lag_across_brokers_and_name_a_log_that_cannot_be_compacted() {
    let (zookeeper, ports) = (ZooKeeper::start(ZooKeeperRelease::V3_8), [Port::reserve(), Port::reserve()]);
    let start = |(id, port): (i32, &Port)| {
        Broker::start(
            Program::Ottla,
            id,
            &zookeeper,
            &[("ottla.metrics.listener", &port.address()), ("log.cleaner.backoff.ms", "50")],
        )
    };
    let mut cluster = Cluster { brokers: (1..).zip(&ports).map(start).collect(), zookeeper };
    let shown = |line: &str| {
        let count = || {
            ports.iter().filter(|port| http(port, "GET /metrics").lines().any(|found| found == line)).count()
        };
        until(&format!("one broker to show {line}"), || count() == 1);
    };

    // Each broker leads one partition, so whichever coordinates must ask the other.
    cluster.create_topic("t", 2, 1, &[]);
    let mut producer = Client::Librdkafka.at(&cluster.endpoints()).producer("t");
    producer.send_numbered(0..100, 2);
    producer.flush();
    Client::Librdkafka
        .at(&cluster.endpoints())
        .consumer("makes-the-offsets-topic", "t")
        .wait_for_partitions(2);
    let offsets = [(0, 10), (1, 45)].map(|(p, offset)| {
        OffsetCommitRequestPartition::default().with_partition_index(p).with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(offsets.into());
    let commit = OffsetCommitRequest::default().with_group_id(text("a \"b\"\n\\")).with_topics(vec![topic]);
    until("a commit", || {
        cluster
            .brokers
            .iter()
            .any(|broker| broker.connect().call(&commit, 2).topics[0].partitions[0].error_code == 0)
    });
    shown(r#"ottla_consumer_lag{group="a \"b\"\n\\",topic="t",partition="0"} 40"#);
    shown(r#"ottla_consumer_lag{group="a \"b\"\n\\",topic="t",partition="1"} 5"#);
    shown(r#"ottla_consumer_offset{group="a \"b\"\n\\",topic="t",partition="1"} 45"#);
    shown(r#"ottla_log_end_offset{topic="t",partition="1"} 50"#);
    shown("ottla_controller_active 1");

    let settings =
        [("segment.bytes", "200"), ("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    ["bad", "good"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1, &settings));
    let broker = cluster.broker(1);
    let mut wire = broker.connect();
    append(&mut wire, "bad", records(0..10));
    let segment = fs::File::options()
        .write(true)
        .open(broker.data_folder().join("bad-0/00000000000000000000.log"))
        .unwrap();
    std::os::unix::fs::FileExt::write_all_at(&segment, b"rot", 70).unwrap();
    for topic in ["bad", "good", "good", "good"] {
        append(&mut wire, topic, records(0..10));
    }
    shown(r#"ottla_log_compaction_failed{topic="bad",partition="0"} 1"#);
    until("the other log to shrink", || {
        contents(&fetch(&mut wire, 11, "good", 0, 999)).first().is_some_and(|first| first.0 == 10)
    });
    fetch(&mut wire, 0, "good", 0, 999);
    shown(r#"ottla_requests_total{request="Fetch",version="0"} 1"#);

    assert!(http(&ports[0], "GET /metrics?x=1").ends_with("# EOF\n"));
    assert!(
        http(&ports[0], "GET /").starts_with("HTTP/1.1 404")
            && http(&ports[0], "POST /metrics").starts_with("HTTP/1.1 405")
    );
}

/// The names of our metrics in a text, without the endings that a histogram's series have.
pub fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("ottla_"));
    words
        .map(|word| {
            ["_total", "_bucket", "_count", "_sum"].iter().fold(word, |word, end| word.trim_end_matches(end))
        })
        .collect()
}

/// Those that the manual lists for `broker`, `gateway` or `migrator`.
pub fn documented(program: &str) -> BTreeSet<&'static str> {
    let all = metric_names(include_str!("../../../docs/metrics.md"));
    assert!(
        metric_names(include_str!("../../../config/alerts.yaml")).is_subset(&all),
        "an alert on no metric"
    );
    let owner =
        |name: &str| ["gateway", "migrator"].into_iter().find(|it| name.split('_').nth(1) == Some(it));
    all.into_iter().filter(|name| owner(name).unwrap_or("broker") == program).collect()
}

#[test]
fn health_and_metrics_follow_a_follower_that_falls_behind_and_name_an_old_client() {
    let (zookeeper, port) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Port::reserve());
    let watched =
        [("ottla.metrics.listener", &*port.number().to_string()), ("replica.lag.time.max.ms", "1000")];
    let leader = Broker::start(Program::Ottla, 1, &zookeeper, &watched);
    let follower = Broker::start(Program::Ottla, 2, &zookeeper, &[("zookeeper.session.timeout.ms", "60000")]);
    let mut cluster = Cluster { brokers: vec![leader, follower], zookeeper };
    cluster.create_topic("t", 1, 2, &[]);
    let says = |path: &str, text: &str| until(text, || http(&port, &format!("GET {path}")).contains(text));
    says("/health/in-sync", "200 OK");

    cluster.broker(2).process().pause();
    let (mut wire, batch) = (cluster.broker(1).connect(), records(0..10));
    append(&mut wire, "t", batch.clone());
    says("/metrics", "ottla_under_replicated_partitions 1");
    cluster.broker(2).process().resume();
    says("/metrics", "ottla_under_replicated_partitions 0");
    let converted = fetch(&mut wire, 0, "t", 0, 9999).records.unwrap().len();
    let metrics = http(&port, "GET /metrics");
    for line in [
        &format!(r#"ottla_produced_bytes_total{{topic="t",partition="0"}} {}"#, batch.len()),
        &format!(r#"ottla_fetched_bytes_total{{topic="t",partition="0"}} {converted}"#),
        &format!(r#"ottla_converted_bytes_total{{side="fetch"}} {converted}"#),
        r#"ottla_old_client_last_seen_seconds{client="test",address="127.0.0.1",request="Fetch",version="0"} 1"#,
        r#"ottla_request_duration_seconds_bucket{le="+Inf",request="Produce"} "#,
    ] {
        assert!(metrics.contains(line), "{line}: {metrics}");
    }
    assert!(["shrinks", "expansions"].iter().all(|kind| !metrics.contains(&format!("isr_{kind}_total 0"))));
    assert_eq!(metric_names(&metrics), documented("broker"));
    assert!(metrics.contains(r#"ottla_cluster_version_info{protocol="3.9",messages="3.9"} 1"#));
    let process = |name: &str| metric(&port, &format!("process_{name}"));
    let age = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(process("start_time_seconds"));
    assert!(age < 600 && process("resident_memory_bytes") > 1 << 20 && process("threads") > 1);
    assert!(
        (5..process("max_fds")).contains(&process("open_fds"))
            && metrics.contains("\nprocess_cpu_seconds_total ")
    );

    cluster.zookeeper.process(0).kill();
    says("/health/ready", "not registered");
    says("/health/live", "200 OK");
}
