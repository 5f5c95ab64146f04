//! A cluster with data in it, and the migrator pointed at it.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{OffsetCommitRequest, ProduceRequest};
use ottla_tests::{
    Cluster, Finished, Gateway, Kafka, Process, Program, Scratch, Store, Znodes, migrator_command, run, text,
    until,
};
use ottla_wire::ids::Timestamp;
use ottla_wire::records::{self, Codec, Record};
use ottla_wire::version::Format;
use serde_json::Value;

pub struct Fixture {
    pub cluster: Cluster,
    pub znodes: Znodes,
    /// In front of Kafka 4, where a test has started one.
    pub gateway: Option<Gateway>,
    /// The migrator's current folder.
    pub folder: Scratch,
    started: AtomicUsize,
}

/// The JSON report of one run.
#[derive(Debug)]
pub struct Report(pub Value);

impl Fixture {
    /// Topic `t` has three partitions, each with 100 records.
    pub fn start(program: Program, settings: &[(&str, &str)]) -> Self {
        let fixture = Self::of(Cluster::single(program, settings));
        fixture.topic("t", 3);
        fixture
    }

    pub fn of(cluster: Cluster) -> Self {
        let znodes = cluster.zookeeper.znodes();
        Self {
            cluster,
            znodes,
            gateway: None,
            folder: Scratch::new("migrator"),
            started: AtomicUsize::new(0),
        }
    }

    pub fn is(&self, releases: &[Kafka]) -> bool {
        releases.iter().any(|release| self.cluster.brokers[0].program() == Program::Kafka(*release))
    }

    /// A topic with 100 records in each partition, whose values are their offsets.
    pub fn topic(&self, name: &str, partitions: usize) {
        match self.cluster.brokers[0].program() {
            Program::Kafka(Kafka::V0_8 | Kafka::V0_9) => self.topic_from(name, partitions, Format::V0, 0),
            Program::Kafka(Kafka::V0_10) => self.topic_from(name, partitions, Format::V1, 2),
            _ => self.topic_from(name, partitions, Format::V2, 3),
        }
    }

    /// The same from a producer with this record format and Produce version.
    pub fn topic_from(&self, name: &str, partitions: usize, format: Format, version: i16) {
        self.cluster.create_topic(name, partitions, self.cluster.brokers.len(), &[]);
        let values: Vec<String> = (0..100).map(|number| number.to_string()).collect();
        let timestamp = Some(Timestamp::now());
        let batch = values.iter().map(|value| Record {
            value: Some(value.as_bytes()),
            timestamp,
            ..Record::default()
        });
        let batch = records::build(format, Codec::None, batch).unwrap();
        for (partition, leader) in (0..partitions as i32).zip(self.cluster.brokers.iter().cycle()) {
            let data =
                PartitionProduceData::default().with_index(partition).with_records(Some(batch.clone()));
            let topic = TopicProduceData::default().with_name(text(name)).with_partition_data(vec![data]);
            let request =
                ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic]);
            until("a write", || {
                leader.connect().call(&request, version).responses[0].partition_responses[0].error_code == 0
            });
        }
    }

    /// Sets the znodes of `t`, from partition 0 up.
    pub fn set(&self, group: &str, offsets: &[i64]) {
        for (partition, offset) in offsets.iter().enumerate() {
            self.znodes.set(&format!("/consumers/{group}/offsets/t/{partition}"), offset.to_string());
        }
    }

    /// Commits to the topic as a consumer that is no member does.
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![entry]);
        let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
        let version = if self.is(&[Kafka::V0_8]) { 1 } else { 2 };
        until("a commit", || {
            self.cluster.coordinator(group).1.call(&request, version).topics[0].partitions[0].error_code == 0
        });
    }

    /// The offsets of `t`, with -1 for none.
    pub fn in_kafka(&self, group: &str) -> [i64; 3] {
        [0, 1, 2].map(|partition| self.cluster.committed(Store::Topic, group, "t", partition).unwrap_or(-1))
    }

    pub fn in_zookeeper(&self, group: &str) -> [i64; 3] {
        let offset = |partition| self.znodes.get(&format!("/consumers/{group}/offsets/t/{partition}"));
        [0, 1, 2].map(|partition| offset(partition).map_or(-1, |number| number.parse().unwrap()))
    }

    /// With no addresses. `arguments` are split at spaces.
    pub fn bare(&self, arguments: &str) -> Command {
        let mut command = migrator_command();
        command.current_dir(self.folder.path()).args(arguments.split_whitespace());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.bare(arguments);
        command.args(["--zookeeper", &self.cluster.zookeeper.connect_string()]);
        command.args(["--bootstrap-server", &self.cluster.bootstrap()]);
        command.args((self.is(&[Kafka::V4]) && self.gateway.is_none()).then_some("--separate-zookeeper"));
        command
    }

    #[track_caller]
    pub fn run(&self, code: i32, arguments: &str) -> Finished {
        expect(code, &mut self.command(arguments))
    }

    #[track_caller]
    pub fn json(&self, code: i32, arguments: &str) -> Report {
        Report(serde_json::from_str(&self.run(code, &format!("{arguments} --output json")).stdout).unwrap())
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder.join(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.join(name)).unwrap()
    }

    /// Starts `dual-commit`, whose dead predecessor is forgotten within three seconds.
    pub fn dual_commit(&self, arguments: &str) -> Running {
        self.dual_commit_with("zookeeper.session.timeout.ms=3000", arguments)
    }

    pub fn dual_commit_with(&self, properties: &str, arguments: &str) -> Running {
        self.keep_running(properties, &format!("dual-commit {arguments}"))
    }

    /// Starts `bridge --hold`, likewise.
    pub fn hold(&self, arguments: &str) -> Running {
        self.keep_running("zookeeper.session.timeout.ms=3000", &format!("bridge --hold {arguments}"))
    }

    fn keep_running(&self, properties: &str, arguments: &str) -> Running {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        self.write(&format!("running-{number}.properties"), properties);
        let log = self.folder.join(&format!("running-{number}.log"));
        let mut command = self.command(&format!("{arguments} --command-config running-{number}.properties"));
        Running { process: Process::start(&mut command, &log), log }
    }
}

#[track_caller]
pub fn expect(code: i32, command: &mut Command) -> Finished {
    let finished = run(command, "");
    assert_eq!(finished.code, Some(code), "{command:?}\n{}{}", finished.stdout, finished.stderr);
    finished
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

impl Report {
    #[track_caller]
    pub fn group(&self, name: &str) -> &Value {
        self.0["groups"].as_array().unwrap().iter().find(|group| group["group"] == name).expect("the group")
    }

    pub fn names(&self) -> Vec<&str> {
        self.0["groups"].as_array().unwrap().iter().map(|group| group["group"].as_str().unwrap()).collect()
    }

    /// Each as `kind`, or `kind topic-partition`, over all groups.
    pub fn findings(&self) -> Vec<String> {
        let all = self.0["groups"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|group| group["findings"].as_array().unwrap());
        let describe = |finding: &Value| match (finding["kind"].as_str().unwrap(), finding["topic"].as_str())
        {
            (kind, Some(topic)) => format!("{kind} {topic}-{}", finding["partition"]),
            (kind, None) => kind.into(),
        };
        all.map(describe).collect()
    }

    #[track_caller]
    pub fn undo_file(&self) -> &str {
        self.0["undo_file"].as_str().expect("an undo file")
    }
}

/// A command that keeps running.
pub struct Running {
    pub process: Process,
    log: std::path::PathBuf,
}

impl Running {
    pub fn said(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) {
        until(&format!("the migrator to say {words:?}"), || {
            assert!(self.process.status().is_none(), "it ended:\n{}", self.said());
            self.said().contains(words)
        });
    }
}

/// Whether this is `make soak`, which runs every case at its real size.
pub fn is_soak() -> bool {
    std::env::var_os("OTTLA_SOAK").is_some()
}

/// What Storm's KafkaSpout stores for a partition of `t`.
pub fn storm_commit(topology: &str, partition: i32, offset: i64) -> String {
    let topology = serde_json::json!({"id": format!("{topology}-7"), "name": topology});
    serde_json::json!({"topology": topology, "offset": offset, "partition": partition, "topic": "t"})
        .to_string()
}
