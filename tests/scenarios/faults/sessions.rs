//! Losing ZooKeeper, and coming back with no restart.

use ottla_tests::{Client, Cluster, Producer, Program, eventually, until};

use super::history::numbers_in;
use super::network::Node;
use super::stage::{BROKERS, Stage, stored};
use crate::storage::requests::{produce, records};

const SESSION_ENDED: &str = "has ended; opening a new one";

fn producer(stage: &Stage) -> Producer {
    let setup = Client::Librdkafka.at(&stage.cluster.endpoints()).with("enable.idempotence", true);
    setup.with("request.timeout.ms", 2000).producer("t")
}

#[test]
fn a_registration_that_restarts_of_zookeeper_keep_alive_is_not_taken_for_a_rival() {
    // The new run waits 16 s for the old one's 15 s, which each restart of ZooKeeper begins anew.
    let mut cluster = Cluster::single(Program::Ottla, &[("zookeeper.session.timeout.ms", "15000")]);
    cluster.broker(1).set("zookeeper.session.timeout.ms", 8000);
    cluster.broker(1).launch();
    until("the broker to find the old session", || cluster.broker(1).log().contains("waiting for that"));
    (0..2).for_each(|_| cluster.zookeeper.restart(0));
    cluster.broker(1).wait_ready();
}

#[test]
fn a_start_waits_for_zookeeper_until_its_connection_timeout_and_not_only_for_a_session() {
    let mut cluster = Cluster::single(Program::Ottla, &[("zookeeper.session.timeout.ms", "1000")]);
    cluster.broker(1).stop();
    cluster.zookeeper.process(0).kill();
    cluster.broker(1).launch();
    until("a failed attempt", || cluster.broker(1).log_of_last_run().contains("trying again"));
    cluster.zookeeper.restart(0);
    cluster.broker(1).wait_ready();
}

#[test]
fn brokers_outlive_an_expired_session_and_an_outage_of_zookeeper() {
    // Followers are not dropped for a slow moment of the machine, which only ZooKeeper could undo.
    let mut stage = Stage::start(1, &[("replica.lag.time.max.ms", "60000")]);
    stage.cluster.create_topic("t", 1, 3, &[]);
    let mut producer = producer(&stage);
    producer.send_numbered(0..10, 1);
    producer.flush();

    // A leader that is cut off loses its place, and acknowledges nothing in the meantime.
    let old = stage.await_partition(1, "t", 0, |leader, isr| leader > 0 && isr.len() == 3);
    let others = [Node::Broker(old % 3 + 1), Node::Broker((old + 1) % 3 + 1), Node::ZooKeeper];
    others.into_iter().for_each(|other| stage.network.cut(Node::Broker(old), other));
    assert_ne!(produce(&mut stage.cluster.broker(old).connect(), "t", records(999..1000), 500).error_code, 0);
    stage.await_partition(old % 3 + 1, "t", 0, |leader, isr| leader > 0 && !isr.contains(&old));
    stage.network.heal();
    producer.send_numbered(10..20, 1);
    producer.flush();
    stage.await_log_line(old, SESSION_ENDED);
    stage.await_health();

    // With ZooKeeper gone for longer than any session, the leader goes on with the ISR that it has.
    let logged = BROKERS.map(|id| stage.cluster.broker(id).log().len());
    stage.cluster.zookeeper.process(0).kill();
    for (id, logged) in BROKERS.into_iter().zip(logged) {
        eventually("a line about ZooKeeper", || stage.cluster.broker(id).log()[logged..].find("is lost"));
    }
    producer.send_numbered(20..30, 1);
    producer.flush();
    stage.cluster.zookeeper.restart(0);
    stage.cluster.create_topic("later", 3, 3, &[]);
    stage.await_health();
    producer.send_numbered(30..40, 1);
    producer.flush();
    for broker in &stage.cluster.brokers {
        until("identical replicas", || numbers_in(&stored(broker, "t-0")) == (0..40).collect::<Vec<_>>());
    }
}
