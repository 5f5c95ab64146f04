//! One broker: a `server.properties` and a log directory, run by Ottla or by Apache Kafka.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use crate::ottla::released_broker_command;
use crate::{Finished, Kafka, Port, Process, Scratch, Tool, Wire, ZooKeeper, broker_command, peers, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Ottla,
    /// The last release of Ottla.
    Released,
    /// In ZooKeeper mode, but for 4.x, which is its own KRaft controller and ignores the ZooKeeper.
    Kafka(Kafka),
}

#[derive(Debug)]
pub struct Broker {
    process: Option<Process>,
    id: i32,
    program: Program,
    settings: BTreeMap<String, String>,
    /// For clients, and for a KRaft controller.
    ports: [Port; 2],
    scratch: Scratch,
    /// Where in the log the latest run begins.
    log_start: usize,
    environment: BTreeMap<String, String>,
}

impl Broker {
    /// Starts a broker and waits until it is ready.
    pub fn start(program: Program, id: i32, zookeeper: &ZooKeeper, settings: &[(&str, &str)]) -> Self {
        let mut broker = Self::configure(program, id, zookeeper, settings);
        broker.restart();
        broker
    }

    /// A broker that is not started yet. `settings` override those of a small broker, whose internal
    /// topics have 5 partitions and one replica.
    pub fn configure(program: Program, id: i32, zookeeper: &ZooKeeper, settings: &[(&str, &str)]) -> Self {
        let (ports, scratch) = ([Port::reserve(), Port::reserve()], Scratch::new(&format!("broker-{id}")));
        let mut broker = Self {
            process: None,
            id,
            program,
            settings: BTreeMap::new(),
            ports,
            scratch,
            log_start: 0,
            environment: BTreeMap::new(),
        };
        broker.set("broker.id", id);
        broker.set("log.dirs", broker.data_folder().display());
        broker.set("offsets.topic.num.partitions", 5);
        broker.set("offsets.topic.replication.factor", 1);
        broker.set("transaction.state.log.num.partitions", 5);
        broker.set("transaction.state.log.replication.factor", 1);
        broker.set("transaction.state.log.min.isr", 1);
        broker.set("group.initial.rebalance.delay.ms", 0);
        broker.set("group.min.session.timeout.ms", 100);
        if matches!(program, Program::Kafka(_)) {
            broker.set("log.cleaner.dedupe.buffer.size", 4 << 20);
        }
        let (address, controller) = (broker.address(), broker.ports[1].address());
        match program {
            Program::Kafka(Kafka::V0_8) => {
                broker.set("host.name", "127.0.0.1");
                broker.set("port", broker.port());
            }
            Program::Kafka(Kafka::V4) => {
                broker.set("listeners", format!("PLAINTEXT://{address},CONTROLLER://{controller}"));
                broker.set("process.roles", "broker,controller");
                broker.set("controller.listener.names", "CONTROLLER");
                broker.set("share.coordinator.state.topic.num.partitions", 1);
                broker.set("share.coordinator.state.topic.replication.factor", 1);
                broker.set("share.coordinator.state.topic.min.isr", 1);
                broker.set("controller.quorum.voters", format!("{id}@{controller}"));
            }
            _ => broker.set("listeners", format!("PLAINTEXT://{address}")),
        }
        if program != Program::Kafka(Kafka::V4) {
            broker.set("zookeeper.connect", zookeeper.connect_string());
            broker.set("zookeeper.session.timeout.ms", 6000);
            broker.set("zookeeper.connection.timeout.ms", 60_000);
        }
        settings.iter().for_each(|(key, value)| broker.set(key, value));
        broker
    }

    /// Changes `server.properties`, for the next start.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.settings.insert(key.into(), value.to_string());
        self.save();
    }

    #[track_caller]
    pub fn unset(&mut self, key: &str) {
        assert!(self.settings.remove(key).is_some(), "{key} is not set");
        self.save();
    }

    fn save(&self) {
        let lines: String = self.settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        fs::write(self.config_file(), lines).expect("server.properties");
    }

    /// Makes a broker of 4.x no controller itself, from the next start on.
    pub fn follow_controller(&mut self, id: i32, address: &str) {
        self.set("listeners", format!("PLAINTEXT://{}", self.address()));
        self.set("process.roles", "broker");
        self.set("controller.quorum.voters", format!("{id}@{address}"));
    }

    /// Sets an environment variable, from the next start on.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.environment.insert(name.into(), value.into());
    }

    /// Gives the broker a JAAS file, for the next start.
    pub fn set_jaas(&self, contents: &str) {
        peers::set_jaas(&self.scratch, contents);
    }

    /// Gives the broker a `krb5.conf`, for the next start.
    pub fn set_realm(&self, kdc: &crate::Kdc) {
        peers::set_realm(&self.scratch, kdc);
    }

    /// Chooses what runs from the next start on, with the same file and data.
    pub fn set_program(&mut self, program: Program) {
        self.program = program;
    }

    /// Kills the broker if it runs, starts it, and waits until it is ready.
    pub fn restart(&mut self) {
        self.launch();
        self.wait_ready();
    }

    /// Like [`Self::restart`] without the wait.
    pub fn launch(&mut self) {
        self.process = None;
        self.log_start = self.log().len();
        let mut command = match self.program {
            Program::Ottla | Program::Released => self.ottla(),
            Program::Kafka(kafka) => {
                if kafka == Kafka::V4 && !self.data_folder().exists() {
                    let mut format = kafka.command(Tool::Class("kafka.tools.StorageTool"));
                    format.args(["format", "--cluster-id", "b3R0bGEtdGVzdC1rcmFmdA", "--config"]);
                    crate::run(format.arg(self.config_file()), "").success();
                }
                let mut java = peers::java(&kafka.class_path(), "INFO");
                let options = peers::login_options(&self.scratch);
                if !options.is_empty() {
                    java.args(options).arg("-Dzookeeper.sasl.client=true");
                }
                java.arg("kafka.Kafka");
                java
            }
        };
        command.arg(self.config_file()).current_dir(self.scratch.path()).envs(&self.environment);
        self.process = Some(Process::start(&mut command, &self.scratch.log_path()));
    }

    fn ottla(&self) -> Command {
        let mut ottla =
            if self.program == Program::Released { released_broker_command() } else { broker_command() };
        ottla
            .env("KAFKA_OPTS", peers::login_options(&self.scratch).join(" "))
            .env("TMPDIR", self.scratch.path());
        ottla
    }

    /// Runs `ottla-broker` on this broker's files, to its end. `arguments` is split at spaces.
    #[track_caller]
    pub fn run_ottla(&self, arguments: &str) -> Finished {
        crate::run(self.ottla().arg(self.config_file()).args(arguments.split_whitespace()), "")
    }

    /// Waits until it answers Metadata with itself in the answer.
    #[track_caller]
    pub fn wait_ready(&mut self) {
        until(&format!("broker {} to be ready", self.id), || {
            if let Some(status) = self.process().status() {
                // Apache Kafka gives up while the registration of its last run is still there.
                let last_run = self.log_of_last_run();
                let early = matches!(self.program, Program::Kafka(_))
                    && ["NodeExists", "is already registered"].iter().any(|sign| last_run.contains(sign));
                assert!(early, "broker {} ended as it started, with {status}", self.id);
                self.launch();
            }
            if matches!(self.program, Program::Kafka(Kafka::V0_8 | Kafka::V0_9)) {
                // It names no broker while there is no topic.
                return self.log_of_last_run().contains("], started");
            }
            self.metadata().is_some_and(|answer| answer.brokers.iter().any(|b| b.node_id.0 == self.id))
        });
    }

    /// Metadata v0 for all topics, or `None` if the broker does not answer within a few seconds.
    pub fn metadata(&self) -> Option<MetadataResponse> {
        let mut wire = Wire::open(&self.address()).ok()?.with_timeout(Duration::from_secs(3)).ok()?;
        wire.try_call(&MetadataRequest::default().with_topics(Some(Vec::new())), 0).ok()
    }

    #[track_caller]
    pub fn connect(&self) -> Wire {
        Wire::open(&self.address()).expect("a connection to the broker")
    }

    /// For signals and the exit status.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("a broker that was launched")
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.process().kill();
    }

    /// SIGTERM. Returns once it is gone.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.process().terminate()
    }

    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn program(&self) -> Program {
        self.program
    }

    pub fn port(&self) -> u16 {
        self.ports[0].number()
    }

    pub fn address(&self) -> String {
        self.ports[0].address()
    }

    /// For a second listener.
    pub fn spare_address(&self) -> String {
        self.ports[1].address()
    }

    pub fn config_file(&self) -> PathBuf {
        self.scratch.join("server.properties")
    }

    pub fn data_folder(&self) -> PathBuf {
        self.scratch.join("data")
    }

    /// All that it has written to either output, over all its runs.
    pub fn log(&self) -> String {
        self.scratch.log()
    }

    pub fn log_of_last_run(&self) -> String {
        self.log().get(self.log_start..).unwrap_or_default().into()
    }
}
