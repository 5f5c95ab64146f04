//! One `ottla-gateway`, with ports for brokers 0 to 3 and for its metrics.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use crate::{Cluster, Endpoints, Finished, Port, Process, Scratch, Wire, gateway_command, until};

#[derive(Debug)]
pub struct Gateway {
    process: Option<Process>,
    arguments: Vec<String>,
    zookeeper: String,
    /// The first is for bootstrapping.
    ports: Vec<Port>,
    pub metrics: Port,
    scratch: Scratch,
}

impl Gateway {
    /// With the cluster's ZooKeeper. Returns once it has published every broker.
    pub fn start(cluster: &Cluster) -> Self {
        let mut gateway = Self::configure(&cluster.bootstrap(), &cluster.zookeeper.connect_string(), "");
        gateway.restart();
        let znodes = cluster.zookeeper.znodes();
        until("the brokers' znodes", || znodes.children("/brokers/ids").len() == cluster.brokers.len());
        gateway
    }

    /// A gateway that is not started yet. `zookeeper` may be empty, and `settings` are the lines of its file.
    pub fn configure(bootstrap: &str, zookeeper: &str, settings: &str) -> Self {
        let (ports, metrics) = (Port::reserve_run(5), Port::reserve());
        let mut arguments =
            format!("--bootstrap-server {bootstrap} --override ottla.metrics.listener={}", metrics.number());
        if !zookeeper.is_empty() {
            arguments += &format!(" --zookeeper {zookeeper} --override zookeeper.session.timeout.ms=4000");
        }
        let arguments = arguments.split(' ').map(Into::into).collect();
        let gateway = Self {
            process: None,
            arguments,
            zookeeper: zookeeper.into(),
            ports,
            metrics,
            scratch: Scratch::new("gateway"),
        };
        gateway.set(settings);
        gateway
    }

    /// Writes its file anew.
    pub fn set(&self, settings: &str) {
        let lines =
            format!("listeners=PLAINTEXT://{}\nmetadata.max.age.ms=100\n{settings}\n", self.address());
        fs::write(self.scratch.join("gateway.properties"), lines).expect("gateway.properties");
    }

    /// Gives it a `krb5.conf`, for the next start.
    pub fn set_realm(&self, kdc: &crate::Kdc) {
        crate::peers::set_realm(&self.scratch, kdc);
    }

    fn command(&self) -> Command {
        let mut command = gateway_command();
        command
            .env("KAFKA_OPTS", crate::peers::login_options(&self.scratch).join(" "))
            .env("TMPDIR", self.scratch.path());
        command.arg(self.scratch.join("gateway.properties")).args(&self.arguments);
        command
    }

    /// Runs it with one more option, to its end.
    #[track_caller]
    pub fn run(&self, option: &str) -> Finished {
        crate::run(self.command().arg(option), "")
    }

    /// Kills it if it runs, starts it, and waits until it listens.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process = None;
        self.process = Some(Process::start(&mut self.command(), &self.scratch.log_path()));
        until("the gateway to listen", || {
            self.process().assert_running();
            TcpStream::connect(self.metrics.address()).is_ok()
        });
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("a gateway that was started")
    }

    /// For bootstrapping.
    pub fn address(&self) -> String {
        self.ports[0].address()
    }

    pub fn address_of(&self, broker: i32) -> String {
        self.ports[broker as usize + 1].address()
    }

    #[track_caller]
    pub fn connect(&self) -> Wire {
        Wire::open(&self.address()).expect("a connection to the gateway")
    }

    pub fn endpoints(&self) -> Endpoints {
        Endpoints { bootstrap: self.address(), zookeeper: self.zookeeper.clone() }
    }

    pub fn log(&self) -> String {
        self.scratch.log()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        until(&format!("the gateway to log {text:?}"), || self.log().contains(text));
    }
}
