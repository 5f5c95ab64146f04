//! Kerberos passes through to Kafka 4, and a login that is lent is repeated when it runs out.

use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use ottla_tests::{Cluster, Gateway, Kafka, Kdc, Port, Wire, ZooKeeper, ZooKeeperRelease, until};

use super::KAFKA_4;
use crate::security::OAUTH;
use crate::security::kerberos::{BROKER, java, produce_with_0_9};

#[test]
fn clients_of_0_9_and_0_10_bring_their_tickets_and_one_of_0_8_is_lent_a_token() {
    let (kdc, port) = (Kdc::start(&[BROKER, "ann", "gateway"]), Port::reserve());
    let cluster = Cluster::start_with(ZooKeeper::start(ZooKeeperRelease::V3_8), KAFKA_4, 1, &[], |broker| {
        let (own, controller, sasl) = (broker.address(), broker.spare_address(), port.address());
        let unsigned = format!("{OAUTH} unsecuredLoginStringClaim_sub=\"broker\";");
        for (key, value) in [
            ("listeners", &*format!("PLAINTEXT://{own},CONTROLLER://{controller},S://{sasl}")),
            ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,S:SASL_PLAINTEXT"),
            ("sasl.kerberos.service.name", "kafka"),
            ("listener.name.s.sasl.enabled.mechanisms", "GSSAPI,OAUTHBEARER"),
            ("listener.name.s.gssapi.sasl.jaas.config", &kdc.login(BROKER)),
            ("listener.name.s.oauthbearer.sasl.jaas.config", &unsigned),
        ] {
            broker.set(key, value);
        }
        broker.set_realm(&kdc);
    });
    cluster.create_topic("t", 1, 1, &[]);
    let (mut gateway, lent) = (Gateway::configure(&port.address(), "", ""), Port::reserve_run(3));
    gateway.set_realm(&kdc);
    gateway.set(&format!(
        "listeners=SASL_PLAINTEXT://{},OLD://{}
         listener.security.protocol.map=OLD:PLAINTEXT
         listener.name.old.kafka.sasl.mechanism=OAUTHBEARER
         listener.name.old.kafka.sasl.jaas.config={OAUTH} unsecuredLoginStringClaim_sub=old unsecuredLoginLifetimeSeconds=\"4\";
         kafka.security.protocol=SASL_PLAINTEXT
         kafka.sasl.kerberos.service.name=kafka
         kafka.sasl.jaas.config={}",
        gateway.address(),
        lent[0].address(),
        kdc.login("gateway"),
    ));
    gateway.restart();
    gateway.await_log("broker 1 at");

    let mut consumer = java(Kafka::V0_10, &gateway.address(), &kdc, "ann").consumer("g", "t");
    std::thread::scope(|scope| {
        scope.spawn(|| produce_with_0_9(&gateway.address(), &kdc, "t"));
        // One connection, for twice as long as a token lasts.
        let mut old = Wire::open(&lent[0].address()).unwrap();
        for _ in 0..20 {
            assert_eq!(old.call(&MetadataRequest::default(), 0).brokers.len(), 1);
            std::thread::sleep(Duration::from_millis(400));
        }
    });
    until("the record", || consumer.records().len() == 1);
    assert!(!gateway.log().contains("closing"), "{}", gateway.log());
}
