//! Three brokers that reach each other and ZooKeeper only through a [`Network`]. Clients go direct.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use ottla_tests::{Broker, Cluster, Port, Program, ZooKeeper, ZooKeeperRelease, eventually, text, until};

use super::network::{Network, Node};

pub const BROKERS: [i32; 3] = [1, 2, 3];
pub const SESSION: Duration = Duration::from_secs(2);

pub struct Stage {
    pub cluster: Cluster,
    pub network: Network,
    _peer_ports: [Port; 3],
}

impl Stage {
    pub fn start(zookeepers: usize, settings: &[(&str, &str)]) -> Self {
        let (mut network, peer_ports) = (Network::default(), BROKERS.map(|_| Port::reserve()));
        let route = |from, to, ports| network.route(from, to, ports);
        let zookeeper = ZooKeeper::routed_ensemble(ZooKeeperRelease::V3_8, zookeepers, "syncLimit=4", route);
        let mut brokers = Vec::new();
        for (id, peer_port) in BROKERS.into_iter().zip(&peer_ports) {
            let mut broker = Broker::configure(Program::Ottla, id, &zookeeper, &[]);
            let (me, clients) = (Node::Broker(id), format!("PLAINTEXT://{}", broker.address()));
            let servers: Vec<_> = zookeeper
                .hosts()
                .split(',')
                .map(|host| network.proxy(Some(me), Node::ZooKeeper, host.into()))
                .collect();
            broker.set("zookeeper.connect", servers.join(","));
            broker.set("zookeeper.session.timeout.ms", SESSION.as_millis());
            broker.set("listeners", format!("{clients},PEERS://{}", peer_port.address()));
            broker.set(
                "advertised.listeners",
                format!("{clients},PEERS://{}", network.proxy(None, me, peer_port.address())),
            );
            let usual = [
                ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,PEERS:PLAINTEXT"),
                ("inter.broker.listener.name", "PEERS"),
                ("offsets.topic.replication.factor", "3"),
                ("transaction.state.log.replication.factor", "3"),
                ("transaction.state.log.min.isr", "2"),
                ("min.insync.replicas", "2"),
                ("replica.lag.time.max.ms", "1500"),
                ("replica.fetch.wait.max.ms", "200"),
                ("replica.fetch.backoff.ms", "100"),
                ("replica.socket.timeout.ms", "3000"),
                ("controller.socket.timeout.ms", "3000"),
                ("controlled.shutdown.retry.backoff.ms", "300"),
                ("replica.high.watermark.checkpoint.interval.ms", "1000"),
                ("log.flush.offset.checkpoint.interval.ms", "1000"),
            ];
            usual.iter().chain(settings).for_each(|(key, value)| broker.set(key, value));
            broker.launch();
            brokers.push(broker);
        }
        brokers.iter_mut().for_each(Broker::wait_ready);
        let stage = Self { cluster: Cluster { brokers, zookeeper }, network, _peer_ports: peer_ports };
        stage.await_health();
        stage
    }

    /// Waits until every broker shows all three, and a leader and a full ISR for every partition.
    #[track_caller]
    pub fn await_health(&self) {
        until("the cluster to heal", || {
            self.cluster.brokers.iter().all(|broker| {
                broker.metadata().is_some_and(|answer| {
                    let mut partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
                    answer.brokers.len() == 3
                        && partitions.all(|p| p.error_code == 0 && p.isr_nodes.len() == p.replica_nodes.len())
                })
            })
        });
    }

    /// Waits until broker `asked` shows a partition in the wanted state.
    #[track_caller]
    pub fn await_partition(
        &mut self,
        asked: i32,
        topic: &str,
        number: i32,
        wanted: impl Fn(i32, &[i32]) -> bool,
    ) -> i32 {
        let mut wire = self.cluster.broker(asked).connect();
        eventually(&format!("a change to {topic}-{number}"), || {
            let topics = wire.call(&MetadataRequest::default().with_topics(None), 7).topics;
            let partitions = topics.into_iter().find(|found| found.name == Some(text(topic)))?.partitions;
            let MetadataResponsePartition { leader_id, isr_nodes, .. } =
                partitions.into_iter().find(|p| p.partition_index == number)?;
            wanted(leader_id.0, &isr_nodes.iter().map(|id| id.0).collect::<Vec<_>>()).then_some(leader_id.0)
        })
    }

    pub fn controller(&self) -> Option<i32> {
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        let answer = self.cluster.brokers[0].connect().try_call(&request, 1).ok()?;
        Some(answer.controller_id.0).filter(|id| *id >= 0)
    }

    #[track_caller]
    pub fn await_log_line(&mut self, id: i32, words: &str) {
        until(&format!("broker {id} to log {words:?}"), || self.cluster.broker(id).log().contains(words));
    }
}

/// The paths of a replica's segments, in order.
pub fn segments(broker: &Broker, partition: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(broker.data_folder().join(partition))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    paths
}

pub fn stored(broker: &Broker, partition: &str) -> Vec<u8> {
    segments(broker, partition).iter().flat_map(|path| fs::read(path).unwrap()).collect()
}
