//! The boxes of docs/to-kafka-4.md in their order, with loopback addresses in place of its hosts.

use std::collections::{BTreeMap, VecDeque};
use std::process::Command;

use ottla_tests::{Broker, Cluster, Kafka, Port, Tool, broker_command, gateway_command, migrator_command};

const PAGE: &str = include_str!("../../../docs/to-kafka-4.md");

pub struct Runbook {
    boxes: VecDeque<&'static str>,
    /// What stands for each word of the page that is the same for every broker.
    words: BTreeMap<String, String>,
    _ports: Vec<Port>,
}

impl Runbook {
    pub fn open(cluster: &Cluster) -> Self {
        let (mut words, mut ports) = (BTreeMap::new(), Vec::new());
        words.insert("zk1:2181".into(), cluster.zookeeper.connect_string());
        for broker in &cluster.brokers {
            words.insert(format!("kafka{}:9092", broker.id()), broker.address());
        }
        let others = (1..=3).flat_map(|id| [9192, 9292, 19092].map(|port| format!("kafka{id}:{port}")));
        for address in others.chain(["controller1:9093".into()]) {
            let port = Port::reserve();
            words.insert(address, port.address());
            ports.push(port);
        }
        Self { boxes: PAGE.split("```").skip(1).step_by(2).collect(), words, _ports: ports }
    }

    pub fn define(&mut self, word: &str, meaning: impl ToString) {
        self.words.insert(word.into(), meaning.to_string());
    }

    /// The next box, which must have `sign` in it, so that the page and the test cannot drift apart.
    #[track_caller]
    pub fn next(&mut self, sign: &str) -> &'static str {
        let next = self.boxes.pop_front().expect("another box");
        assert!(next.contains(sign), "the next box has no {sign:?}:\n{next}");
        next.split_once('\n').unwrap().1
    }

    pub fn is_finished(&self) -> bool {
        self.boxes.is_empty()
    }

    /// As it reads on the machine of broker `id`, which changes places with broker 1.
    pub fn spell(&self, text: &str, id: i32) -> String {
        let mut text = text.to_owned();
        for prefix in ["kafka", "ottla.broker."] {
            let [first, own] = [1, id].map(|id| format!("{prefix}{id}"));
            text = text.replace(&first, "\0").replace(&own, &first).replace('\0', &own);
        }
        self.words.iter().fold(text, |text, (word, meaning)| text.replace(word, meaning))
    }

    pub fn edit(&self, broker: &mut Broker, lines: &str) {
        let id = if broker.id() <= 3 { broker.id() } else { 1 };
        for line in self.spell(lines, id).lines() {
            match line.trim_start_matches('+').split_once('=') {
                Some((key, value)) => broker.set(key, value),
                None => broker.unset(line.strip_prefix('-').expect("a key to remove")),
            }
        }
    }

    /// Apache's tools are those of `kafka`.
    pub fn command(&self, line: &str, kafka: Kafka) -> Command {
        let line = self.spell(line, 1);
        let mut words = line.split_whitespace();
        let mut command = match words.next().unwrap() {
            "ottla-broker" => broker_command(),
            "ottla-gateway" => gateway_command(),
            "ottla-migrator" => migrator_command(),
            "kafka-storage.sh" => kafka.command(Tool::Class("kafka.tools.StorageTool")),
            "kafka-features.sh" => kafka.command(Tool::Class("org.apache.kafka.tools.FeatureCommand")),
            "zookeeper-shell.sh" => {
                let mut shell = kafka.command(Tool::Class("org.apache.zookeeper.ZooKeeperMain"));
                shell.arg("-server");
                shell
            }
            other => panic!("the page runs {other}"),
        };
        command.args(words);
        command
    }
}
