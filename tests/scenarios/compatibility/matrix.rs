//! Each era reads what each era wrote, in each codec that it has, and keeps its place.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ottla_tests::Client::*;
use ottla_tests::Kafka::*;
use ottla_tests::{
    Client, Cluster, Codec, Consumed, Endpoints, Gateway, Program, Record, Setup, Store, until,
};

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// Each client, how many of `CODECS` it has, and where its consumer's offsets go.
pub const CLIENTS: [(Client, usize, Option<Store>); 25] = [
    (Scala(V0_8), 4, Some(Store::ZooKeeper)),
    (ScalaSimple(V0_8), 4, Some(Store::ZooKeeper)),
    (Java(V0_8), 4, None),
    (Scala(V0_10), 4, Some(Store::ZooKeeper)),
    (ScalaSimple(V0_10), 4, Some(Store::ZooKeeper)),
    (Java(V0_10), 4, Some(Store::Topic)),
    (Java(V3_9), 5, Some(Store::Topic)),
    (Java(V4), 5, Some(Store::Topic)),
    (NodeHighLevel("2.6.1"), 2, Some(Store::ZooKeeper)),
    (Node("2.6.1"), 2, Some(Store::Topic)),
    (Node("5.0.0"), 2, Some(Store::Topic)),
    (KafkaPython(Some("0.8.0")), 3, None),
    (KafkaPython(Some("0.8.1")), 3, Some(Store::ZooKeeper)),
    (KafkaPython(Some("0.8.2")), 4, Some(Store::Topic)),
    (KafkaPython(Some("0.9")), 4, Some(Store::Topic)),
    (KafkaPython(Some("0.10.0")), 4, Some(Store::Topic)),
    (KafkaPython(Some("0.10.1")), 4, Some(Store::Topic)),
    (KafkaPython(Some("0.10.2")), 4, Some(Store::Topic)),
    (KafkaPython(Some("0.11")), 4, Some(Store::Topic)),
    (KafkaPython(Some("1.0")), 4, Some(Store::Topic)),
    (KafkaPython(Some("2.0")), 4, Some(Store::Topic)),
    (KafkaPython(Some("2.1")), 5, Some(Store::Topic)),
    (KafkaPython(None), 5, Some(Store::Topic)),
    (Pykafka, 4, Some(Store::Topic)),
    (Librdkafka, 5, Some(Store::Topic)),
];

fn topic(codec: Codec) -> String {
    format!("{codec:?}").to_lowercase()
}

fn samples(client: Client) -> Vec<Record> {
    let name = format!("{client:?}").into_bytes();
    let every_byte: Vec<u8> = (0..=255).cycle().take(3000).collect();
    let record = |key: Option<&[u8]>, value: Option<&[u8]>| Record {
        partition: 0,
        key: key.map(Into::into),
        value: value.map(Into::into),
    };
    let mut samples = vec![
        record(Some(&name), Some("naïve ✓".as_bytes())),
        record(None, Some(&name)),
        record(Some(&name), None),
        record(Some(b""), Some(&name)),
        record(Some(&name), Some(b"")),
        record(Some(&every_byte[..256]), Some(&every_byte)),
    ];
    // It refuses to send one, since 0.8.0 had no null values.
    samples.retain(|record| record.value.is_some() || client != KafkaPython(Some("0.8.0")));
    samples
}

/// Works through `items` on a few threads, since most of the time goes into starting clients.
fn in_parallel<T: Send>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| std::iter::from_fn(|| items.lock().unwrap().next()).for_each(&work));
        }
    });
}

/// Every producer that has the codec writes to its topic in turn.
fn write(at: &Endpoints, codec: Codec) -> Vec<Consumed> {
    let mut log: Vec<Consumed> = Vec::new();
    // The other consumers of these libraries come with the same producer.
    let has_own_producer = |client| !matches!(client, ScalaSimple(_) | NodeHighLevel(_));
    for (client, ..) in CLIENTS
        .into_iter()
        .filter(|(client, codecs, _)| has_own_producer(*client) && CODECS[..*codecs].contains(&codec))
    {
        let mut producer = client.at(at).codec(codec).producer(&topic(codec));
        producer.send(samples(client));
        producer.flush();
        producer.stop();
        for (record, acked) in samples(client).into_iter().zip(producer.acked()) {
            let offset = log.len() as i64;
            assert_eq!(acked.offset.unwrap_or(offset), offset, "{client:?} with {codec:?}");
            log.push(Consumed { topic: topic(codec), offset, record });
        }
    }
    log
}

/// One consumer reads half and commits by hand; the next reads the rest and commits by itself.
fn read(cluster: &Cluster, setup: Setup, group: &str, stores: &[Store], logs: &[&Vec<Consumed>]) {
    let topics = logs.iter().map(|log| &*log[0].topic).collect::<Vec<_>>().join(",");
    let mut expected: Vec<Consumed> = logs.iter().copied().flatten().cloned().collect();
    let mut records = Vec::new();
    if !stores.is_empty() {
        let mut first = setup.clone().limit(expected.len() as u64 / 2).consumer(group, &topics);
        records.extend_from_slice(first.wait_for_records(expected.len() / 2));
        first.commit();
        first.stop();
    }
    let mut second = setup.auto_commit().consumer(group, &topics);
    second.wait_for_records(expected.len() - records.len());
    for store in stores {
        let at_end = |log: &&Vec<Consumed>| {
            cluster.committed(*store, group, &log[0].topic, 0) == Some(log.len() as i64)
        };
        until(&format!("the automatic commits of {group}"), || logs.iter().all(at_end));
    }
    second.stop();
    records.extend_from_slice(second.records());
    // The sort is stable, so each topic's records must have come in their order.
    records.sort_by(|a, b| a.topic.cmp(&b.topic));
    expected.sort();
    for (read, written) in records.iter().zip(&expected) {
        assert_eq!(read, written, "{group}");
    }
    assert_eq!(records.len(), expected.len(), "{group}");
}

#[test]
fn each_era_reads_what_each_era_wrote() {
    let cluster = Cluster::single(Program::Ottla, &[("zookeeper.session.timeout.ms", "60000")]);
    create_topics(&cluster);
    read_and_write(&cluster, &cluster.endpoints());
}

#[test]
#[ignore = "too long for `make test`; `make soak` runs it"]
fn each_era_reads_what_each_era_wrote_through_the_gateway_to_kafka_4() {
    let cluster = Cluster::single(Program::Kafka(V4), &[]);
    create_topics(&cluster);
    let gateway = Gateway::start(&cluster);
    read_and_write(&cluster, &gateway.endpoints());
}

fn create_topics(cluster: &Cluster) {
    CODECS.into_iter().for_each(|codec| cluster.create_topic(&topic(codec), 1, 1, &[]));
}

fn read_and_write(cluster: &Cluster, at: &Endpoints) {
    let logs = Mutex::new(BTreeMap::new());
    in_parallel(CODECS.into_iter(), |codec| {
        let log = write(at, codec);
        logs.lock().unwrap().insert(topic(codec), log);
    });
    let logs = logs.into_inner().unwrap();

    // The Java client of 0.8 has no consumer that works.
    in_parallel(
        CLIENTS.into_iter().filter(|(client, ..)| *client != Java(V0_8)),
        |(client, codecs, store)| {
            let group: String =
                format!("{client:?}").chars().filter(|c| c.is_alphanumeric() || *c == '.').collect();
            let mut setup = client.at(at);
            if store.is_none() {
                setup = setup.with("group_id", "None");
            }
            // Those that lack zstd get it in a codec that they have.
            let readable = CODECS[..codecs.min(4)].iter().chain([&Codec::Zstd]);
            let readable: Vec<_> = readable.map(|codec| &logs[&topic(*codec)]).collect();
            let topics_at_once = if client == Pykafka { 1 } else { readable.len() };
            for logs in readable.chunks(topics_at_once) {
                read(cluster, setup.clone(), &group, store.as_slice(), logs);
            }
        },
    );

    in_parallel([V0_8, V0_10].into_iter(), |kafka| {
        let dual = Scala(kafka).at(at).with("offsets.storage", "kafka").with("dual.commit.enabled", true);
        read(cluster, dual, &format!("dual-{kafka:?}"), &[Store::ZooKeeper, Store::Topic], &[&logs["gzip"]]);
    });
}
