//! Releases of Apache Kafka, and their command-line tools.

use std::process::Command;

use crate::{Finished, ZooKeeperRelease, peers, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kafka {
    V0_8,
    V0_9,
    V0_10,
    V1_1,
    V2_4,
    V2_8,
    V3_4,
    V3_6,
    /// The last release with ZooKeeper mode and the old protocol.
    V3_9,
    V4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Topics,
    /// From 0.9 on.
    Configs,
    /// From 0.9 on.
    ConsumerGroups,
    ConsoleProducer,
    ConsoleConsumer,
    ProducerPerformance,
    ConsumerPerformance,
    /// Any other, by its main class.
    Class(&'static str),
}

impl Kafka {
    /// Every release that has a ZooKeeper mode, oldest first.
    pub const WITH_ZOOKEEPER: [Self; 9] = [
        Self::V0_8,
        Self::V0_9,
        Self::V0_10,
        Self::V1_1,
        Self::V2_4,
        Self::V2_8,
        Self::V3_4,
        Self::V3_6,
        Self::V3_9,
    ];

    /// The releases whose tools a procedure is tried with: this one, or under `OTTLA_SOAK` both 3.9 and 4.
    pub fn tools(self) -> Vec<Self> {
        if std::env::var_os("OTTLA_SOAK").is_some() { vec![Self::V3_9, Self::V4] } else { vec![self] }
    }

    /// The ZooKeeper of its time.
    pub fn zookeeper(self) -> ZooKeeperRelease {
        if self <= Self::V1_1 { ZooKeeperRelease::V3_4 } else { ZooKeeperRelease::V3_8 }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::V0_8 => "0.8.2.2",
            Self::V0_9 => "0.9.0.1",
            Self::V0_10 => "0.10.1.0",
            Self::V1_1 => "1.1.1",
            Self::V2_4 => "2.4.1",
            Self::V2_8 => "2.8.2",
            Self::V3_4 => "3.4.1",
            Self::V3_6 => "3.6.2",
            Self::V3_9 => "3.9.1",
            Self::V4 => "4.4.0",
        }
    }

    pub(crate) fn class_path(self) -> String {
        format!("{}/*", peers::fetched(&format!("kafka-{}", self.version())).display())
    }

    /// A tool with no arguments yet.
    pub fn command(self, tool: Tool) -> Command {
        let old = self < Self::V3_9;
        let class = match tool {
            Tool::Topics if old => "kafka.admin.TopicCommand",
            Tool::Topics => "org.apache.kafka.tools.TopicCommand",
            Tool::Configs if self < Self::V4 => "kafka.admin.ConfigCommand",
            Tool::Configs => "org.apache.kafka.tools.ConfigCommand",
            Tool::ConsumerGroups if old => "kafka.admin.ConsumerGroupCommand",
            Tool::ConsumerGroups => "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
            Tool::ConsoleProducer if self < Self::V4 => "kafka.tools.ConsoleProducer",
            Tool::ConsoleProducer => "org.apache.kafka.tools.ConsoleProducer",
            Tool::ConsoleConsumer if old => "kafka.tools.ConsoleConsumer",
            Tool::ConsoleConsumer => "org.apache.kafka.tools.consumer.ConsoleConsumer",
            Tool::ProducerPerformance if old => "kafka.tools.ProducerPerformance",
            Tool::ProducerPerformance => "org.apache.kafka.tools.ProducerPerformance",
            Tool::ConsumerPerformance if old => "kafka.tools.ConsumerPerformance",
            Tool::ConsumerPerformance => "org.apache.kafka.tools.ConsumerPerformance",
            Tool::Class(class) => class,
        };
        let mut java = peers::java(&self.class_path(), "WARN");
        java.arg(class);
        java
    }

    /// Runs a tool to its end. `arguments` is split at spaces.
    #[track_caller]
    pub fn tool(self, tool: Tool, arguments: &str) -> Finished {
        run(self.command(tool).args(arguments.split_whitespace()), "")
    }
}
