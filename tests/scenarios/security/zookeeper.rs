//! A broker that logs in to ZooKeeper and guards its znodes.

use ottla_tests::{
    Broker, Client, Cluster, Kafka, KeyStores, Port, Program, SECRET, Store, ZooKeeper, ZooKeeperRelease,
    until,
};

/// KAFKA-7287.
#[test]
fn the_brokers_znodes_are_guarded_and_an_old_consumer_with_no_login_still_makes_its_group() {
    const DIGEST: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";
    let (keys, secure) = (KeyStores::make(), Port::reserve());
    let (own, trusted) =
        (keys.join("own.p12").display().to_string(), keys.join("own.pem").display().to_string());
    let settings = format!(
        "secureClientPort={}\nsecureClientPortAddress=127.0.0.1\n\
         serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
         ssl.keyStore.location={own}\nssl.keyStore.password={SECRET}\nssl.trustStore.location={trusted}\n",
        secure.number()
    );
    let mut zookeeper = ZooKeeper::ensemble(ZooKeeperRelease::V3_8, 1, &settings);
    zookeeper.set_jaas(&format!("Server {{ {DIGEST} user_kafka=\"{SECRET}\"; }};"));
    zookeeper.restart(0);
    let jaas = keys.join("jaas.conf");
    std::fs::write(&jaas, format!("Client {{ {DIGEST} username=\"kafka\" password=\"{SECRET}\"; }};"))
        .unwrap();
    let settings = [
        ("ottla.jaas.file", &*jaas.display().to_string()),
        ("zookeeper.set.acl", "true"),
        ("zookeeper.connect", &secure.address()),
        ("zookeeper.ssl.client.enable", "true"),
        ("zookeeper.ssl.keystore.location", &own),
        ("zookeeper.ssl.keystore.password", SECRET),
        ("zookeeper.ssl.truststore.location", &trusted),
    ];
    let cluster =
        Cluster { brokers: vec![Broker::start(Program::Ottla, 1, &zookeeper, &settings)], zookeeper };

    let mut producer = Client::Librdkafka.at(&cluster.endpoints()).producer("t");
    producer.send_numbered(0..10, 1);
    producer.flush();
    let mut consumer = Client::Scala(Kafka::V0_8).at(&cluster.endpoints()).auto_commit().consumer("g", "t");
    consumer.wait_for_records(10);
    until("a commit", || cluster.committed(Store::ZooKeeper, "g", "t", 0) == Some(10));

    let znodes = cluster.zookeeper.znodes();
    for path in [
        "/brokers/ids/1",
        "/brokers/topics/t",
        "/brokers/topics/t/partitions/0/state",
        "/controller",
        "/admin",
        "/ottla",
    ] {
        assert!(znodes.get(path).is_some() && !znodes.may_write(path), "{path}");
    }
    assert!(znodes.may_write("/consumers") && !cluster.brokers[0].log().contains(SECRET));
}
