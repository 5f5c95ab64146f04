//! The real clients, and how each is told the same things in its own words.

use std::process::Command;

use crate::driver::Driver;
use crate::{Consumer, Kafka, Producer, peers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// The Scala producer and high-level consumer, of 0.8 or 0.10.
    Scala(Kafka),
    /// The SimpleConsumer, of 0.8 or 0.10. It reads every partition, and commits at v0.
    ScalaSimple(Kafka),
    /// KafkaProducer and, from 0.10 on, KafkaConsumer.
    Java(Kafka),
    /// kafka-node "1.6.2" or "2.6.1", with its HighLevelConsumer.
    NodeHighLevel(&'static str),
    /// kafka-node "1.6.2", "2.6.1" or "5.0.0", with its ConsumerGroup.
    Node(&'static str),
    /// With an `api_version` such as "0.8.1", or with `None` to let it ask.
    KafkaPython(Option<&'static str>),
    /// With its BalancedConsumer.
    Pykafka,
    Librdkafka,
    /// "sarama", "sarama-1.30", "franz-go" or "kafka-go". Like the next, a consumer that commits by itself.
    /// Only "sarama-1.30" has a producer.
    Go(&'static str),
    Kafkajs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Debug)]
pub struct Endpoints {
    pub bootstrap: String,
    pub zookeeper: String,
}

/// A client that is not started yet. Producers wait for all replicas. Consumers start from the
/// earliest offset, and commit only when told to.
#[derive(Clone, Debug)]
#[must_use]
pub struct Setup {
    client: Client,
    endpoints: Endpoints,
    codec: Codec,
    auto_commit: bool,
    limit: u64,
    properties: Vec<String>,
    omitted: Vec<String>,
    java_options: Option<String>,
}

impl Client {
    pub fn at(self, endpoints: &Endpoints) -> Setup {
        let (endpoints, limit) = (endpoints.clone(), 1 << 50);
        Setup {
            client: self,
            endpoints,
            codec: Codec::None,
            auto_commit: false,
            limit,
            properties: Vec::new(),
            omitted: Vec::new(),
            java_options: None,
        }
    }

    fn command(self, produce: bool) -> Command {
        let jvm = peers::jvm_driver;
        let node = |version: &str, consumer: &str| {
            let mut node = Command::new("node");
            // kafka-node reports each compressed set when it is unpacked, so more threads reorder records.
            node.env("UV_THREADPOOL_SIZE", "1");
            node.env("NODE_PATH", peers::fetched("node").join("node_modules")).arg("--no-deprecation");
            node.arg(peers::source("node/driver.js"))
                .args([version, if produce { "Producer" } else { consumer }]);
            node
        };
        let python = |library: &str| {
            let mut python = peers::python_script(&format!("with_{library}"));
            python.arg(if produce { "produce" } else { "consume" });
            python
        };
        match self {
            Self::Scala(kafka) | Self::ScalaSimple(kafka) if produce => jvm(kafka, "ScalaProducer"),
            Self::Scala(kafka) => jvm(kafka, "ScalaHighLevelConsumer"),
            Self::ScalaSimple(kafka) => jvm(kafka, "ScalaSimpleConsumer"),
            Self::Java(kafka) => jvm(kafka, if produce { "JavaProducer" } else { "JavaConsumer" }),
            Self::NodeHighLevel(version) => node(version, "HighLevelConsumer"),
            Self::Node(version) => node(version, "ConsumerGroup"),
            Self::KafkaPython(_) => python("kafka_python"),
            Self::Pykafka => python("pykafka"),
            Self::Librdkafka => python("librdkafka"),
            Self::Go(library) => {
                let mut driver = Command::new(peers::fetched("go").join("driver"));
                driver.arg(if produce { "producer" } else { library });
                driver
            }
            Self::Kafkajs => {
                let mut node = Command::new("node");
                node.env("NODE_PATH", peers::fetched("kafkajs").join("node_modules"));
                node.arg(peers::source("kafkajs/driver.js"));
                node
            }
        }
    }
}

impl Setup {
    /// Any property of the library, under its own name. It overrides what the harness sets.
    pub fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.properties.push(format!("{name}={value}"));
        self
    }

    /// Leaves out a property that the harness would set.
    pub fn without(mut self, name: &str) -> Self {
        self.omitted.push(format!("{name}="));
        self
    }

    pub fn java_options(self, options: String) -> Self {
        Self { java_options: Some(options), ..self }
    }

    pub fn codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    /// The consumer commits every 200 ms, when it rebalances and when it is stopped.
    pub fn auto_commit(self) -> Self {
        Self { auto_commit: true, ..self }
    }

    /// The consumer reads no more than `limit` records. kafka-node's automatic commits ignore this.
    pub fn limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    pub fn producer(self, topic: &str) -> Producer {
        Producer::new(self.start(true, topic, &self.producer_properties()))
    }

    /// Writes the records 0, 1 and 2 in a transaction each, and aborts the second.
    #[track_caller]
    pub fn transact(self, topic: &str) {
        let mut command = match self.client {
            Client::Java(kafka) => peers::jvm_driver(kafka, "JavaTransactions"),
            other => other.command(false),
        };
        command.args([topic, "0"]).args(self.connection(true).split_whitespace()).args(&self.properties);
        crate::run(&mut command, "").success();
    }

    /// `topics` is one name, or several with commas between them.
    pub fn consumer(self, group: &str, topics: &str) -> Consumer {
        Consumer::new(self.start(false, topics, &self.consumer_properties(group)))
    }

    fn start(&self, produce: bool, topics: &str, properties: &str) -> Driver {
        let mut command = self.client.command(produce);
        command.envs(self.java_options.iter().map(|options| ("JAVA_TOOL_OPTIONS", options)));
        command.args([topics, &self.limit.to_string()]).args(self.connection(produce).split_whitespace());
        let kept = |line: &&str| !self.omitted.iter().any(|name| line.starts_with(name));
        command.args(properties.lines().map(str::trim).filter(kept)).args(&self.properties);
        Driver::start(command)
    }

    fn connection(&self, produce: bool) -> String {
        let Endpoints { bootstrap, zookeeper } = &self.endpoints;
        match self.client {
            Client::Scala(_) | Client::ScalaSimple(_) if produce => {
                format!("metadata.broker.list={bootstrap}")
            }
            Client::Scala(_) => {
                format!("zookeeper.connect={zookeeper} zookeeper.connection.timeout.ms=60000")
            }
            Client::ScalaSimple(_) | Client::Java(_) | Client::Librdkafka => {
                format!("bootstrap.servers={bootstrap}")
            }
            Client::Go(_) | Client::Kafkajs => format!("brokers={bootstrap}"),
            Client::Node("5.0.0") => format!("kafkaHost={bootstrap}"),
            Client::Node(_) | Client::NodeHighLevel(_) => format!("host={zookeeper}"),
            Client::KafkaPython(None) => {
                format!("bootstrap_servers={bootstrap} api_version_auto_timeout_ms=60000")
            }
            Client::KafkaPython(Some(version)) => {
                format!("bootstrap_servers={bootstrap} api_version=({},)", version.replace('.', ","))
            }
            Client::Pykafka if produce => format!("hosts={bootstrap}"),
            Client::Pykafka => format!("hosts={bootstrap} zookeeper_connect={zookeeper}"),
        }
    }

    fn producer_properties(&self) -> String {
        let (name, number) = (format!("{:?}", self.codec).to_lowercase(), self.codec as u8);
        match self.client {
            Client::Scala(_) | Client::ScalaSimple(_) => {
                format!("request.required.acks=-1\ncompression.codec={name}")
            }
            Client::Java(_) | Client::Librdkafka => format!("acks=all\nlinger.ms=5\ncompression.type={name}"),
            Client::Node(_) | Client::NodeHighLevel(_) => {
                format!("requireAcks=-1\nackTimeoutMs=30000\nattributes={number}")
            }
            Client::KafkaPython(_) if self.codec == Codec::None => "acks=all".into(),
            Client::KafkaPython(_) => format!("acks=all\nlinger_ms=5\ncompression_type={name}"),
            Client::Go("sarama-1.30") => String::new(),
            Client::Go(_) | Client::Kafkajs => panic!("{:?} has no producer here", self.client),
            Client::Pykafka => format!("required_acks=-1\nlinger_ms=20\ncompression={number}"),
        }
    }

    fn consumer_properties(&self, group: &str) -> String {
        let auto = self.auto_commit;
        let python_auto = if auto { "True" } else { "False" };
        match self.client {
            Client::Scala(_) | Client::ScalaSimple(_) => format!(
                "group.id={group}\nauto.offset.reset=smallest\nauto.commit.enable={auto}\nauto.commit.interval.ms=200
                 rebalance.backoff.ms=250\nrebalance.max.retries=120"
            ),
            Client::Java(_) | Client::Librdkafka => format!(
                "group.id={group}\nauto.offset.reset=earliest\nenable.auto.commit={auto}\nauto.commit.interval.ms=200
                 heartbeat.interval.ms=300"
            ),
            Client::Go(_) | Client::Kafkajs => format!("group={group}"),
            Client::NodeHighLevel(_) => format!(
                "groupId={group}\nautoCommit={auto}\nautoCommitIntervalMs=200\nrebalanceRetry={{\"retries\":60}}"
            ),
            Client::Node(_) => format!(
                "groupId={group}\nfromOffset=earliest\nautoCommit={auto}\nautoCommitIntervalMs=200\nheartbeatInterval=300"
            ),
            Client::KafkaPython(_) => format!(
                "group_id='{group}'\nauto_offset_reset=earliest\nenable_auto_commit={python_auto}
                 auto_commit_interval_ms=200\nheartbeat_interval_ms=300"
            ),
            Client::Pykafka => {
                format!("consumer_group='{group}'\nauto_commit_enable={python_auto}\nauto_commit_interval_ms=200")
            }
        }
    }
}
