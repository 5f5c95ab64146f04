//! Transactions that hang, time out or lose a topic, and what an operator sees of them.

use kafka_protocol::messages::ListTransactionsRequest;
use ottla_tests::{Cluster, Kafka, Port, Program, Tool, Transactor, until};

use super::assert_read;
use crate::storage::metrics::metric;

#[test]
fn kafka_transactions_finds_and_aborts_a_hanging_one() {
    let cluster = Cluster::single(Program::Ottla, &[("transaction.partition.verification.enable", "false")]);
    cluster.create_topic("t", 1, 1, &[]);
    let [mut careless, mut careful] =
        ["careless", "careful"].map(|id| Transactor::start(&cluster, id, 600_000));
    assert_eq!([careless.write(("t", 0), 0), careful.add(&[("t", 0)]), careful.write(("t", 0), 1)], [0; 3]);
    let tool = |arguments: &str| {
        let class = Tool::Class("org.apache.kafka.tools.TransactionsCommand");
        let said = Kafka::V4
            .tool(class, &format!("--bootstrap-server {} {arguments}", cluster.bootstrap()))
            .success();
        Vec::from_iter(said.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")))
    };
    let hanging = tool("find-hanging --broker-id 1 --max-transaction-timeout 0");
    let start = format!("t 0 {} 0 -1 0 ", careless.identity.producer);
    assert!(hanging.len() == 1 && hanging[0].starts_with(&start), "{hanging:?}");
    assert!(tool("list").contains(&format!("careful 1 {} Ongoing", careful.identity.producer)));

    assert_eq!(careful.end(true), 0);
    tool("abort --topic t --partition 0 --start-offset 0");
    assert_read(&cluster, "t", "read_committed", &[1]);
}

#[test]
fn a_transaction_times_out_outlives_its_topic_and_its_id_expires() {
    let port = Port::reserve();
    let settings = [
        ("ottla.metrics.listener", &*port.address()),
        ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "50"),
    ];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    ["t", "doomed"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1, &[]));
    let open = || metric(&port, "ottla_open_transactions");

    let mut late = Transactor::start(&cluster, "late", 3000);
    assert_eq!([late.add(&[("t", 0)]), late.write(("t", 0), 0)], [0; 2]);
    let mut steady = Transactor::start(&cluster, "steady", 600_000);
    assert_eq!([steady.add(&[("t", 0), ("doomed", 0)]), steady.write(("t", 0), 1)], [0; 2]);
    until("its age", || metric(&port, "ottla_oldest_transaction_age_seconds") >= 1);
    until("the timeout", || open() == 1);
    assert_eq!([late.write(("t", 0), 2), late.end(true)], [47, 90]);

    let (znodes, steady) = (cluster.zookeeper.znodes(), steady.identity);
    znodes.set("/admin/delete_topics/doomed", "");
    until("the topic to go", || znodes.get("/brokers/topics/doomed").is_none());
    cluster.broker(1).restart();
    assert_eq!(Transactor::resume(&cluster, steady).end(true), 0);
    assert_read(&cluster, "t", "read_committed", &[1]);
    until("its end", || open() == 0);

    cluster.broker(1).set("transactional.id.expiration.ms", 1);
    cluster.broker(1).set("transaction.remove.expired.transaction.cleanup.interval.ms", 50);
    cluster.broker(1).restart();
    until("both ids to expire", || {
        let listed = cluster.brokers[0].connect().call(&ListTransactionsRequest::default(), 0);
        listed.error_code == 0 && listed.transaction_states.is_empty()
    });
}
