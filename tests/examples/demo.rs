//! `make demo`: two consumer groups of 2015 move from ZooKeeper to the offsets topic, one of them with no stop.
//! Then a consumer of 2015 reads from Kafka 4.

use std::collections::BTreeSet;

use ottla_tests::{
    Client, Cluster, Codec, Consumer, Gateway, Kafka, Producer, Program, Store, eventually, migrator, until,
};

fn step(text: &str) {
    println!("\n==> {text}");
}

fn migrate(cluster: &Cluster, command: &str, group: &str) {
    let at = cluster.endpoints();
    let line =
        format!("{command} --group {group} --zookeeper {} --bootstrap-server {}", at.zookeeper, at.bootstrap);
    step(&format!("ottla-migrator {line}"));
    print!("{}", migrator(&line.split(' ').collect::<Vec<_>>()).success());
}

/// Writes until every consumer has had some of the new records.
fn feed(producer: &mut Producer, sent: &mut u64, consumers: &mut [Consumer]) {
    let before: Vec<usize> = consumers.iter_mut().map(|consumer| consumer.records().len()).collect();
    until("records for every consumer", || {
        producer.send_numbered(*sent..*sent + 6, 6);
        producer.flush();
        *sent += 6;
        consumers.iter_mut().zip(&before).all(|(consumer, before)| consumer.records().len() > before + 10)
    });
}

fn roll(cluster: &Cluster) {
    step("Now with no stop: three old consumers read `clicks` as group `rolling`, under traffic");
    cluster.create_topic("clicks", 6, 1, &[]);
    let at = cluster.endpoints();
    let start = |client: Client| client.at(&at).auto_commit().consumer("rolling", "clicks");
    let (mut producer, mut sent) = (Client::Java(Kafka::V4).at(&at).producer("clicks"), 0);
    let mut running = Vec::from([Client::Scala(Kafka::V0_8); 3].map(start));
    running.iter_mut().for_each(|consumer| consumer.wait_for_partitions(2));
    feed(&mut producer, &mut sent, &mut running);
    until("their first commits", || {
        (0..6).all(|p| cluster.committed(Store::ZooKeeper, "rolling", "clicks", p).is_some())
    });
    migrate(cluster, "bridge", "rolling");

    let mut read = Vec::new();
    for new in 1..=3 {
        step(&format!("One is replaced: {} old and {new} new share the group", 3 - new));
        running.push(start(Client::Java(Kafka::V4)));
        let mut oldest = running.remove(0);
        oldest.stop();
        read.extend(oldest.numbers());
        feed(&mut producer, &mut sent, &mut running);
        if new == 2 {
            migrate(cluster, "status", "rolling");
        }
    }
    migrate(cluster, "cutover --wait", "rolling");
    let read = eventually("every record", || {
        let all: Vec<u64> = running.iter_mut().flat_map(Consumer::numbers).chain(read.clone()).collect();
        (all.iter().collect::<BTreeSet<_>>().len() as u64 == sent).then_some(all.len() as u64)
    });
    println!("Of {sent} records none was lost, and {} were read twice.", read - sent);
}

fn in_front_of_kafka_4() {
    let (old, new) = (Kafka::V0_8, Kafka::V4);
    step(&format!("Starting Apache Kafka {}, and ottla-gateway in front of it", new.version()));
    let cluster = Cluster::single(Program::Kafka(new), &[]);
    cluster.create_topic("orders", 3, 1, &[]);
    let gateway = Gateway::start(&cluster);

    step("Its own Java producer writes 300 records straight to it, with zstd");
    let mut producer = Client::Java(new).at(&cluster.endpoints()).codec(Codec::Zstd).producer("orders");
    producer.send_numbered(0..300, 3);
    producer.flush();

    step(&format!("Kafka {}'s high-level consumer, which knows only ZooKeeper, reads them", old.version()));
    let mut consumer = Client::Scala(old).at(&gateway.endpoints()).consumer("of-2015", "orders");
    consumer.wait_for_records(300);
    assert_eq!(consumer.numbers(), Vec::from_iter(0..300), "records were lost or repeated");
    println!("It read each of the 300 once.");
}

fn main() {
    step("Starting ZooKeeper and ottla-broker, with a topic `weblogs` of 6 partitions");
    let cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("weblogs", 6, 1, &[]);
    let at = cluster.endpoints();
    let (old, new) = (Kafka::V0_8, Kafka::V4);

    step(&format!("Kafka {}'s Scala producer writes 900 numbered records", old.version()));
    let mut producer = Client::Scala(old).at(&at).producer("weblogs");
    producer.send_numbered(0..900, 6);
    producer.flush();
    producer.stop();

    step("Its high-level consumer reads 600 as group `readers`, commits to ZooKeeper, and stops");
    let mut before = Client::Scala(old).at(&at).limit(600).consumer("readers", "weblogs");
    before.wait_for_records(600);
    before.commit();
    before.stop();

    ["status", "copy", "verify"].iter().for_each(|command| migrate(&cluster, command, "readers"));

    step(&format!("Kafka {}'s Java consumer takes over the group", new.version()));
    let mut after = Client::Java(new).at(&at).consumer("readers", "weblogs");
    after.wait_for_records(300);
    after.stop();
    let mut all = [before.numbers(), after.numbers()].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..900), "records were lost or repeated");
    println!(
        "It read {} records. Between them the two read each of the 900 exactly once.",
        after.records().len()
    );

    roll(&cluster);
    drop(cluster);
    in_front_of_kafka_4();
    step("Stopping everything and removing its files");
}
