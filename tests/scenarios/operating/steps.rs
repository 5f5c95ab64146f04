//! What several procedures do.

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use ottla_tests::{Broker, Cluster, Kafka, Port, Program, Tool, Wire, ZooKeeper, until};

use crate::storage::metrics::http;

pub const TOPIC: &str = "orders";
pub const PARTITIONS: u64 = 3;

/// Three brokers with the manual's settings, and the ports of their metrics.
pub fn cluster_of_three(zookeeper: ZooKeeper, mut prepare: impl FnMut(&mut Broker)) -> (Cluster, [Port; 3]) {
    let ports = [(); 3].map(|()| Port::reserve());
    let settings = [
        ("default.replication.factor", "3"),
        ("min.insync.replicas", "2"),
        ("replica.fetch.backoff.ms", "100"),
    ];
    let cluster = Cluster::start_with(zookeeper, Program::Ottla, 3, &settings, |broker| {
        broker.set("ottla.metrics.listener", ports[broker.id() as usize - 1].number());
        prepare(broker);
    });
    (cluster, ports)
}

#[track_caller]
pub fn create_topic(tools: Kafka, cluster: &Cluster, name: &str) {
    let at = cluster.bootstrap();
    let arguments = format!("--bootstrap-server {at} --create --topic {name} --partitions {PARTITIONS}");
    tools.tool(Tool::Topics, &arguments).success();
}

#[track_caller]
pub fn await_route(port: &Port, route: &str) {
    until(route, || http(port, &format!("GET /health/{route}")).starts_with("HTTP/1.1 200"));
}

/// The error code and the message.
#[track_caller]
pub fn alter(wire: &mut Wire, request: &IncrementalAlterConfigsRequest) -> (i16, String) {
    let answer = wire.call(request, 1).responses.remove(0);
    (answer.error_code, answer.error_message.unwrap_or_default().to_string())
}

/// Sends SIGHUP, and gives the line in which the broker says what came of it.
#[track_caller]
pub fn reload(broker: &mut Broker) -> String {
    let before = broker.log().len();
    broker.process().hang_up();
    ottla_tests::eventually("the reload", || {
        broker.log()[before..].lines().find(|line| line.contains("after SIGHUP")).map(Into::into)
    })
}
