//! Real clients through two gateways to three brokers, while leaders move, a broker restarts and a gateway is killed.

use std::collections::BTreeSet;

use kafka_protocol::messages::{DeleteTopicsRequest, ElectLeadersRequest, MetadataRequest};
use ottla_tests::Client::*;
use ottla_tests::Kafka::*;
use ottla_tests::{
    Client, Cluster, Consumer, Endpoints, Gateway, Producer, Store, Wire, ZooKeeper, ZooKeeperRelease, text,
    until,
};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;

use super::{KAFKA_4, noise, produce};
use crate::compatibility::matrix::CLIENTS;

const PARTITIONS: u64 = 3;
const SARAMA: Client = Go("sarama-1.30");
/// `make soak` runs all, so many at a time.
const IN_EVERY_RUN: [Client; 4] = [Scala(V0_8), Node("5.0.0"), SARAMA, Librdkafka];

/// One client's producer and consumer, on a topic and in a group of their own.
struct Pair {
    client: Client,
    name: String,
    store: Option<Store>,
    at: Endpoints,
    producer: Producer,
    consumer: Consumer,
    sent: u64,
    /// By the producers and consumers that gave up at a fault, and were started again.
    acked: BTreeSet<u64>,
    read: BTreeSet<u64>,
    restarts: usize,
}

fn consumer(client: Client, store: Option<Store>, at: &Endpoints, name: &str) -> Consumer {
    match (client, store) {
        // The Java client of 0.8 has no consumer that works.
        (Java(V0_8), _) => Scala(V0_8).at(at),
        (_, None) => client.at(at).with("group_id", "None"),
        _ => client.at(at),
    }
    .auto_commit()
    .consumer(name, name)
}

impl Pair {
    fn start(cluster: &Cluster, at: &Endpoints, (client, store): (Client, Option<Store>)) -> Self {
        let name: String = format!("{client:?}").chars().filter(char::is_ascii_alphanumeric).collect();
        cluster.create_topic(&name, PARTITIONS as usize, 3, &[("min.insync.replicas", "2")]);
        let state = format!("/brokers/topics/{name}/partitions/{}/state", PARTITIONS - 1);
        let znodes = cluster.zookeeper.znodes();
        until("the topic's znodes", || znodes.get(&state).is_some());
        let (producer, consumer) = (client.at(at).producer(&name), consumer(client, store, at, &name));
        let (acked, read) = Default::default();
        Self { client, name, store, at: at.clone(), producer, consumer, sent: 0, acked, read, restarts: 0 }
    }

    /// Writes a little. Some old clients end at the first error, and are started again as a supervisor would.
    fn work(&mut self) {
        let has_ended =
            [self.producer.process().status().is_some(), self.consumer.process().status().is_some()];
        self.acked.extend(self.producer.acked().iter().map(|acked| acked.record.number()));
        self.read.extend(self.consumer.numbers());
        if has_ended[0] {
            self.producer = self.client.at(&self.at).producer(&self.name);
        }
        if has_ended[1] {
            self.consumer = consumer(self.client, self.store, &self.at, &self.name);
        }
        self.restarts += has_ended.iter().filter(|it| **it).count();
    }

    fn write(&mut self) {
        self.work();
        self.producer.send_numbered(self.sent..self.sent + PARTITIONS, PARTITIONS);
        self.sent += PARTITIONS;
    }
}

/// Keeps them all writing until the condition holds.
fn under_traffic(pairs: &mut [Pair], what: &str, mut condition: impl FnMut(&[Pair]) -> bool) {
    until(what, || {
        pairs.iter_mut().for_each(Pair::write);
        std::thread::sleep(std::time::Duration::from_millis(200));
        condition(pairs)
    });
}

/// Until each has read, from every partition, a record that was written after this call.
fn recover(pairs: &mut [Pair], after: &str) {
    let marks: Vec<u64> = pairs.iter().map(|pair| pair.sent).collect();
    let mut behind = Vec::new();
    under_traffic(pairs, &format!("every client to work after {after}"), |pairs| {
        let partitions =
            |pair: &Pair, mark: u64| BTreeSet::from_iter(pair.read.range(mark..).map(|it| it % PARTITIONS));
        let late = pairs
            .iter()
            .zip(&marks)
            .filter(|(pair, mark)| partitions(pair, **mark).len() < PARTITIONS as usize);
        let now: Vec<Client> = late.map(|(pair, _)| pair.client).collect();
        if now != behind {
            eprintln!("after {after}, waiting for {now:?}");
        }
        behind = now;
        behind.is_empty()
    });
}

fn leaders(cluster: &Cluster) -> Vec<(bool, usize)> {
    let topics = cluster.brokers[0].metadata().map(|answer| answer.topics).unwrap_or_default();
    topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .map(|it| (it.replica_nodes.first() == Some(&it.leader_id), it.isr_nodes.len()))
        .collect()
}

fn ride_out_faults(cluster: &mut Cluster, gateways: &mut [Gateway; 2], clients: &[(Client, Option<Store>)]) {
    let at = Endpoints {
        bootstrap: gateways.each_ref().map(Gateway::address).join(","),
        ..gateways[0].endpoints()
    };
    let mut pairs: Vec<Pair> = clients.iter().map(|client| Pair::start(cluster, &at, *client)).collect();
    recover(&mut pairs, "the start");

    cluster.broker(3).process().ask_to_stop();
    under_traffic(&mut pairs, "the broker to stop", |_| cluster.broker(3).process().status().is_some());
    recover(&mut pairs, "a broker's stop");
    cluster.broker(3).launch();
    under_traffic(&mut pairs, "leaders to move back", |_| {
        cluster.brokers[0].connect().call(&ElectLeadersRequest::default().with_topic_partitions(None), 2);
        Some(leaders(cluster)).is_some_and(|all| !all.is_empty() && all.iter().all(|it| *it == (true, 3)))
    });
    recover(&mut pairs, "leaders moved back");
    for gateway in gateways {
        pairs.iter_mut().for_each(Pair::write);
        gateway.process().kill();
        pairs.iter_mut().for_each(Pair::write);
        gateway.restart();
    }
    recover(&mut pairs, "the gateways were killed");

    for pair in &mut pairs {
        let Pair { client, name, store, .. } = &*pair;
        let (client, name, store) = (*client, name.clone(), *store);
        until(&format!("{client:?} to read and commit all that was acknowledged"), || {
            pair.work();
            let acked_in =
                |partition: u64| pair.acked.iter().filter(|it| *it % PARTITIONS == partition).count() as i64;
            let is_committed = |store| {
                (0..PARTITIONS).all(|p| cluster.committed(store, &name, &name, p as i32) >= Some(acked_in(p)))
            };
            pair.acked.is_subset(&pair.read) && store.is_none_or(is_committed)
        });
        eprintln!(
            "{client:?}: {} of {} acknowledged, none lost, {} restarts",
            pair.acked.len(),
            pair.sent,
            pair.restarts
        );
    }
}

#[test]
fn clients_lose_nothing_while_leaders_move_a_broker_restarts_and_gateways_are_killed() {
    let mut cluster = Cluster::start(
        ZooKeeper::start(ZooKeeperRelease::V3_8),
        KAFKA_4,
        3,
        &[("auto.create.topics.enable", "false")],
    );
    cluster.coordinator("any");
    // The first serves brokers 1 and 2, and the second broker 3.
    let mut gateways =
        [(); 2].map(|()| Gateway::configure(&cluster.bootstrap(), &cluster.zookeeper.hosts(), ""));
    let elsewhere = |id: i32, by: &Gateway| {
        format!("ottla.broker.{id}.advertised.listeners=PLAINTEXT://{}\n", by.address_of(id))
    };
    gateways[0].set(&elsewhere(3, &gateways[1]));
    gateways[1].set(&(elsewhere(1, &gateways[0]) + &elsewhere(2, &gateways[0])));
    gateways.iter_mut().for_each(Gateway::restart);
    no_answer_names_a_broker(&cluster, &gateways[0]);

    let mut clients = Vec::from(CLIENTS.map(|(client, _, store)| (client, store)));
    clients.push((SARAMA, Some(Store::Topic)));
    clients.retain(|(client, _)| std::env::var_os("OTTLA_SOAK").is_some() || IN_EVERY_RUN.contains(client));
    clients
        .chunks(IN_EVERY_RUN.len() + 1)
        .for_each(|some| ride_out_faults(&mut cluster, &mut gateways, some));
    assert!(gateways.iter().all(|gateway| !gateway.log().contains("panicked")));
}

/// From Produce v10 and Fetch v16, a broker that does not lead says where the leader is.
fn no_answer_names_a_broker(cluster: &Cluster, gateway: &Gateway) {
    cluster.create_topic("elsewhere", 3, 1, &[]);
    let topics = gateway.connect().call(&MetadataRequest::default().with_topics(None), 12).topics;
    let topic =
        topics.iter().find(|it| it.name.as_deref().is_some_and(|name| &**name == "elsewhere")).unwrap();
    let partition = topic.partitions.iter().find(|it| it.leader_id.0 != 1).unwrap().partition_index;
    let write = produce::request("elsewhere", partition, noise(Format::V2, Codec::None, 1, 9), -1);
    let mut read = crate::storage::requests::fetch_request("", 0, 100);
    read.topics[0].topic_id = topic.topic_id;
    (read.topics[0].partitions[0].partition, read.topics[0].partitions[0].current_leader_epoch) =
        (partition, -1);
    let hints = |mut wire: Wire| {
        let (written, fetched) = (wire.call(&write, 11), wire.call(&read, 17));
        let codes = [
            written.responses[0].partition_responses[0].error_code,
            fetched.responses[0].partitions[0].error_code,
        ];
        (codes, written.node_endpoints.len(), fetched.node_endpoints.len())
    };
    assert_eq!(hints(cluster.brokers[0].connect()), ([6; 2], 1, 1));
    assert_eq!(hints(Wire::open(&gateway.address_of(1)).unwrap()), ([6; 2], 0, 0));
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![text("elsewhere")]);
    assert_eq!(gateway.connect().call(&delete.with_timeout_ms(60_000), 0).responses[0].error_code, 0);
}
