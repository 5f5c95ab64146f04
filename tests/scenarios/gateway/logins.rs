//! Logins pass through to a secured Kafka 4, and nobody gains a right by the gateway.

use std::fs;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, MetadataRequest, SaslHandshakeRequest};
use ottla_tests::{
    Client, Cluster, Endpoints, Gateway, Kafka, KeyStores, Port, SECRET, Store, Tool, Wire, ZooKeeper,
    ZooKeeperRelease, text, until,
};

use super::KAFKA_4;
use super::offsets::{commit, committed};
use crate::security::PLAIN;
use crate::storage::metrics::{documented, http, metric, metric_names};

const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const ALL: i8 = 2;
const DESCRIBE: i8 = 8;

/// As before Kafka 1.0, with the token as a frame of its own.
fn log_in(address: &str, user: &str, password: &str) -> std::io::Result<Wire> {
    let (mut wire, token) = (Wire::open(address)?, format!("\0{user}\0{password}"));
    assert_eq!(
        wire.try_call(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")), 0)?.error_code,
        0
    );
    wire.send_bytes(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat())?;
    wire.receive_frame().map(|_| wire)
}

/// Its first listener is for the test alone. The second has TLS and SASL, and takes a certificate too.
fn secured_kafka(keys: &KeyStores, ports: &[Port; 2]) -> Cluster {
    let file = |name: &str| keys.join(name).display().to_string();
    let users = ["ann", "eve", "gateway"].map(|user| format!("user_{user}=\"{SECRET}\"")).join(" ");
    let cluster = Cluster::start_with(ZooKeeper::start(ZooKeeperRelease::V3_8), KAFKA_4, 1, &[], |broker| {
        let (own, controller, [sasl, mutual]) =
            (broker.address(), broker.spare_address(), ports.each_ref().map(Port::address));
        for (key, value) in [
            (
                "listeners",
                &*format!("PLAINTEXT://{own},CONTROLLER://{controller},SASL_SSL://{sasl},SSL://{mutual}"),
            ),
            (
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
            ),
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", "User:ANONYMOUS"),
            ("listener.name.sasl_ssl.sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256"),
            ("listener.name.sasl_ssl.plain.sasl.jaas.config", &format!("{PLAIN} {users};")),
            ("listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config", &format!("{SCRAM};")),
            ("listener.name.ssl.ssl.client.auth", "required"),
            ("ssl.keystore.location", &file("own.p12")),
            ("ssl.keystore.password", SECRET),
            ("ssl.truststore.location", &file("own.pem")),
            ("ssl.truststore.type", "PEM"),
        ] {
            broker.set(key, value);
        }
    });
    ["open", "closed"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1, &[]));
    let rules = [
        ("ann", TOPIC, "open", ALL),
        ("ann", GROUP, "anns", ALL),
        ("ann", TOPIC, "closed", DESCRIBE),
        ("ann", GROUP, "others", DESCRIBE),
        ("gateway", TOPIC, "*", DESCRIBE),
    ];
    let allow = |(user, kind, name, operation)| {
        let acl = AclCreation::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_host(text("*"));
        acl.with_principal(text(&format!("User:{user}"))).with_operation(operation).with_permission_type(3)
    };
    cluster.brokers[0]
        .connect()
        .call(&CreateAclsRequest::default().with_creations(rules.map(allow).into()), 1);
    let scram =
        format!("--entity-type users --entity-name ann --add-config SCRAM-SHA-256=[password={SECRET}]");
    Kafka::V4
        .tool(Tool::Configs, &format!("--bootstrap-server {} --alter {scram}", cluster.bootstrap()))
        .success();
    cluster
}

#[test]
fn a_client_has_its_own_rights_or_those_that_its_listener_was_given() {
    let (keys, kafkas_ports) = (KeyStores::make(), [(); 2].map(|()| Port::reserve()));
    let cluster = secured_kafka(&keys, &kafkas_ports);
    let file = |name: &str| keys.join(name).display().to_string();
    let login = |user: &str| format!("{PLAIN} username=\"{user}\" password=\"{SECRET}\";");
    let [tls, lent] = [(); 2].map(|()| Port::reserve_run(3));
    fs::copy(keys.join("own.p12"), keys.join("served.p12")).unwrap();
    let mut gateway = Gateway::configure(&kafkas_ports[0].address(), &cluster.zookeeper.hosts(), "");
    let (trust, address) = (format!("kafka.ssl.truststore.location={}", file("own.pem")), gateway.address());
    gateway.set(&format!(
        "listeners=OLD://{},SASL_PLAINTEXT://{address},SASL_SSL://{}
         listener.security.protocol.map=OLD:PLAINTEXT
         listener.name.old.kafka.sasl.jaas.config={}
         ssl.keystore.location={}\nssl.keystore.password={SECRET}
         kafka.security.protocol=SASL_SSL\n{trust}
         kafka.sasl.mechanism=PLAIN\nkafka.sasl.jaas.config={}",
        lent[0].address(),
        tls[0].address(),
        login("ann"),
        file("served.p12"),
        login("gateway"),
    ));
    gateway.restart();
    let at = |port: &str| Endpoints { bootstrap: port.into(), ..gateway.endpoints() };

    // 0.8 cannot log in, and works as ann.
    let old = Client::Scala(Kafka::V0_8).at(&at(&lent[0].address()));
    let mut producer = old.clone().producer("open");
    producer.send_numbered(0..3, 1);
    producer.flush();
    // After SaslHandshake v0 come one bare token for PLAIN, and two for SCRAM.
    for (mechanism, first) in [("PLAIN", 3), ("SCRAM-SHA-256", 6)] {
        let python =
            Client::KafkaPython(Some("0.10.1")).at(&at(&address)).with("security_protocol", "SASL_PLAINTEXT");
        let python = python.with("sasl_mechanism", mechanism).with("sasl_plain_username", "ann");
        let mut producer = python.with("sasl_plain_password", SECRET).producer("open");
        producer.send_numbered(first..first + 3, 1);
        producer.flush();
    }
    let new = Client::Librdkafka.at(&at(&tls[0].address())).with("security.protocol", "SASL_SSL");
    let new = new.with("ssl.ca.location", file("own.pem")).with("sasl.mechanism", "SCRAM-SHA-256");
    let mut consumers = [old, new.with("sasl.username", "ann").with("sasl.password", SECRET)]
        .map(|it| it.consumer("anns", "open"));
    for consumer in &mut consumers {
        consumer.wait_for_records(9);
        consumer.commit();
    }
    assert_eq!(
        [Store::ZooKeeper, Store::Topic].map(|store| cluster.committed(store, "anns", "open", 0)),
        [Some(9); 2]
    );
    // A TLS client that is killed says no goodbye.
    drop((consumers, producer));
    until("their connections to be freed", || metric(&gateway.metrics, "ottla_gateway_connections") == 0);

    // Offsets in ZooKeeper pass Kafka by, and its ACLs hold for them all the same.
    let [mut ann, mut eve] = ["ann", "eve"].map(|user| log_in(&address, user, SECRET).unwrap());
    let tries = [("anns", "open"), ("anns", "closed"), ("others", "open")];
    assert_eq!(tries.map(|(group, topic)| commit(&mut ann, 0, group, topic, 4)), [0, 29, 30]);
    assert_eq!(tries.map(|(group, topic)| committed(&mut ann, group, topic)), [(0, 4), (3, -1), (3, -1)]);
    assert_eq!(committed(&mut ann, "anns", "hidden"), (29, -1));
    assert_eq!((commit(&mut eve, 0, "anns", "open", 5), committed(&mut eve, "anns", "open")), (30, (30, -1)));
    assert!(log_in(&address, "ann", "a guess").is_err());
    let mut stranger = gateway.connect();
    assert!(stranger.try_call(&MetadataRequest::default(), 1).is_err(), "the gateway's own login was lent");
    assert_eq!(cluster.committed(Store::ZooKeeper, "anns", "open", 0), Some(4));

    fs::write(keys.join("served.p12"), "half written").unwrap();
    gateway.process().hang_up();
    gateway.await_log("nothing is changed after SIGHUP");
    fs::copy(keys.join("own.p12"), keys.join("served.p12")).unwrap();
    gateway.process().hang_up();
    gateway.await_log("have been read again");
    assert!(!gateway.log().contains(SECRET));
    assert_eq!(metric_names(&http(&gateway.metrics, "GET /metrics")), documented("gateway"));

    // Nor is the gateway's own certificate lent.
    let key =
        format!("kafka.ssl.keystore.location={}\nkafka.ssl.keystore.password={SECRET}", file("own.p12"));
    let mut mutual = Gateway::configure(
        &kafkas_ports[1].address(),
        "",
        &format!("kafka.security.protocol=SSL\n{trust}\n{key}"),
    );
    mutual.restart();
    mutual.await_log("broker 1 at");
    assert!(mutual.connect().try_call(&MetadataRequest::default(), 1).is_err());
}
