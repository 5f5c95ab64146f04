//! TLS and SASL towards Apache Kafka, and digest, SASL and TLS towards ZooKeeper.

use ottla_tests::{
    Broker, Cluster, Kafka, KeyStores, Port, Program, SECRET, Tool, ZooKeeper, ZooKeeperRelease,
};

use super::fixture::{Fixture, assert_has, expect};

/// Runs `copy` on a fresh offset, checks that it arrives if and only if it should, and gives all that was printed.
#[track_caller]
fn copy(fixture: &Fixture, code: i32, zookeeper: &str, brokers: &str, properties: &str) -> String {
    let offset = fixture.in_zookeeper("g")[0] + 1;
    fixture.set("g", &[offset]);
    fixture.write("client.properties", properties);
    let arguments = format!(
        "copy --group g --command-config client.properties --zookeeper {zookeeper} --bootstrap-server {brokers}"
    );
    let finished = expect(code, &mut fixture.bare(&arguments));
    let printed = finished.stdout + &finished.stderr;
    assert!(!printed.contains(SECRET), "{printed}");
    assert_eq!(fixture.in_kafka("g")[0] == offset, code == 0, "{printed}");
    printed
}

fn login(protocol: &str, mechanism: &str, password: &str) -> String {
    format!(
        "security.protocol={protocol}\nsasl.mechanism={mechanism}\n\
         sasl.jaas.config=any.Module required username=\"ops\" password=\"{password}\";\n"
    )
}

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

fn add_listeners(broker: &mut Broker, listeners: &[(&str, &Port)]) {
    let added: String =
        listeners.iter().map(|(name, port)| format!(",{name}://{}", port.address())).collect();
    broker.set("listeners", format!("PLAINTEXT://{}{added}", broker.address()));
}

fn launched(zookeeper: ZooKeeper, mut broker: Broker) -> Fixture {
    broker.restart();
    let fixture = Fixture::of(Cluster { brokers: vec![broker], zookeeper });
    fixture.topic("t", 3);
    fixture
}

#[test]
fn kafka_is_reached_over_tls_and_sasl() {
    let (keys, zookeeper) = (KeyStores::make(), ZooKeeper::start(ZooKeeperRelease::V3_8));
    let (tls, sasl) = (Port::reserve(), Port::reserve());
    let mut broker = Broker::configure(
        Program::Kafka(Kafka::V3_9),
        1,
        &zookeeper,
        &[("listener.name.ssl.ssl.client.auth", "required")],
    );
    add_listeners(&mut broker, &[("SSL", &tls), ("SASL_SSL", &sasl)]);
    let store = |kind: &str, file: &str| {
        format!("ssl.{kind}.location={}\nssl.{kind}.password={SECRET}\n", keys.join(file).display())
    };
    for line in (store("keystore", "own.p12") + &store("truststore", "own.p12")).lines() {
        line.split_once('=').into_iter().for_each(|(key, value)| broker.set(key, value));
    }
    broker.set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512");
    broker.set("listener.name.sasl_ssl.plain.sasl.jaas.config", format!("{PLAIN} user_ops=\"{SECRET}\";"));
    for bits in [256, 512] {
        let module = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
        broker.set(&format!("listener.name.sasl_ssl.scram-sha-{bits}.sasl.jaas.config"), module);
    }
    let users = format!("SCRAM-SHA-256=[password={SECRET}],SCRAM-SHA-512=[password={SECRET}]");
    let arguments = format!(
        "--zookeeper {} --alter --entity-type users --entity-name ops --add-config {users}",
        zookeeper.hosts()
    );
    Kafka::V3_9.tool(Tool::Class("kafka.admin.ConfigCommand"), &arguments).success();
    let fixture = launched(zookeeper, broker);
    let hosts = fixture.cluster.zookeeper.hosts();
    let copy = |code, address: &str, properties: String| copy(&fixture, code, &hosts, address, &properties);

    let mutual = |trusted: &str, own: &str| {
        format!("security.protocol=SSL\n{}{}", store("truststore", trusted), store("keystore", own))
    };
    copy(0, &tls.address(), mutual("own.pem", "own.p12"));
    copy(0, &tls.address(), mutual("own.jks", "own.jks") + &format!("ssl.key.password=key-{SECRET}"));
    assert_has(&copy(2, &tls.address(), mutual("own.jks", "own.jks")), "the password of its key is wrong");
    assert_has(
        &copy(2, &tls.address(), mutual("own.pem", "own.p12") + "ssl.keystore.password=x"),
        "password is wrong",
    );
    copy(3, &tls.address(), mutual("own.pem", "other.p12"));
    assert_has(&copy(3, &tls.address(), String::new()), "TLS");

    let (by_name, any_name) =
        (format!("localhost:{}", tls.number()), "ssl.endpoint.identification.algorithm=");
    assert_has(&copy(3, &by_name, mutual("own.pem", "own.p12")), "is for 127.0.0.1, and not for localhost");
    copy(0, &by_name, mutual("own.pem", "own.p12") + any_name);
    assert_has(&copy(3, &by_name, mutual("other.p12", "own.p12") + any_name), "not signed by");

    let inline = format!(
        "ssl.truststore.certificates={}",
        std::fs::read_to_string(keys.join("own.pem")).unwrap().replace(['\r', '\n'], " ")
    );
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        copy(0, &sasl.address(), login("SASL_SSL", mechanism, SECRET) + &inline);
        let wrong = login("SASL_SSL", mechanism, &format!("not-{SECRET}")) + &inline;
        assert_has(&copy(3, &sasl.address(), wrong), "refused the user name or password");
    }
}

#[test]
fn kafka_0_10_is_reached_with_its_older_sasl() {
    let (zookeeper, sasl) = (ZooKeeper::start(ZooKeeperRelease::V3_4), Port::reserve());
    let mut broker = Broker::configure(
        Program::Kafka(Kafka::V0_10),
        1,
        &zookeeper,
        &[("sasl.enabled.mechanisms", "PLAIN")],
    );
    add_listeners(&mut broker, &[("SASL_PLAINTEXT", &sasl)]);
    broker.set_jaas(&format!("KafkaServer {{ {PLAIN} user_ops=\"{SECRET}\"; }};"));
    let fixture = launched(zookeeper, broker);
    let copy = |code, mechanism, password| {
        copy(
            &fixture,
            code,
            &fixture.cluster.zookeeper.hosts(),
            &sasl.address(),
            &login("SASL_PLAINTEXT", mechanism, password),
        )
    };
    copy(0, "PLAIN", SECRET);
    assert_has(&copy(3, "PLAIN", "wrong"), "refused the user name or password");
    assert_has(&copy(3, "SCRAM-SHA-256", SECRET), "it offers [\"PLAIN\"]");
}

#[test]
fn zookeeper_is_reached_with_digest_sasl_and_tls() {
    let (keys, secure) = (KeyStores::make(), Port::reserve());
    let mut settings = format!(
        "secureClientPort={}\nsecureClientPortAddress=127.0.0.1\n\
         serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n",
        secure.number()
    );
    let mut tls = "zookeeper.ssl.client.enable=true\n".to_owned();
    for (store, file) in [("keyStore", "own.p12"), ("trustStore", "own.pem")] {
        let lines =
            format!("ssl.{store}.location={}\nssl.{store}.password={SECRET}\n", keys.join(file).display());
        settings += &lines;
        tls += &lines.replace("ssl.", "zookeeper.ssl.").replace("Store.", "store.");
    }
    let mut zookeeper = ZooKeeper::ensemble(ZooKeeperRelease::V3_8, 1, &settings);
    zookeeper.set_jaas(&format!(
        "Server {{ org.apache.zookeeper.server.auth.DigestLoginModule required user_ops=\"{SECRET}\"; }};"
    ));
    zookeeper.restart(0);
    let fixture = Fixture::of(Cluster::start(zookeeper, Program::Ottla, 1, &[]));
    fixture.topic("t", 3);
    let (plain, brokers) = (fixture.cluster.zookeeper.hosts(), fixture.cluster.bootstrap());
    let as_user = |scheme, password| {
        format!("zookeeper.{scheme}.username=ops\nzookeeper.{scheme}.password={password}\n")
    };

    // The first run guards the migration's znodes, which either identity may then change.
    let both = as_user("digest", SECRET) + &as_user("sasl", SECRET);
    copy(&fixture, 0, &plain, &brokers, &(both + "zookeeper.set.acl=true"));
    copy(&fixture, 0, &plain, &brokers, &as_user("digest", SECRET));
    copy(&fixture, 0, &secure.address(), &brokers, &(tls + &as_user("sasl", SECRET)));
    assert_has(&copy(&fixture, 3, &plain, &brokers, &as_user("sasl", "wrong")), "refused the credentials");
    assert_has(
        &fixture.run(3, "cutover --group g --quiet-period 0s").stderr,
        "check the ZooKeeper credentials",
    );
    assert_has(
        &fixture.run(1, "cutover --group g --quiet-period 0s --dry-run").stdout,
        "ZooKeeper credentials",
    );
    assert_eq!(fixture.json(0, "status --group g").group("g")["phase"], "zookeeper");
}

#[test]
fn a_dry_run_meets_the_acls_that_the_real_run_would() {
    let authorizer = ("authorizer.class.name", "kafka.security.authorizer.AclAuthorizer");
    let mut fixture =
        Fixture::start(Program::Ottla, &[authorizer, ("allow.everyone.if.no.acl.found", "true")]);
    let acl = r#"{"principal":"User:ANONYMOUS","permissionType":"Allow","operation":"Describe","host":"*"}"#;
    fixture.znodes.set("/kafka-acl/Group/g", format!(r#"{{"version":1,"acls":[{acl}]}}"#));
    fixture.cluster.broker(1).stop();
    fixture.cluster.broker(1).restart();
    fixture.set("g", &[1]);
    for dry_run in ["--dry-run", ""] {
        let report = fixture.json(1, &format!("copy --group g {dry_run}"));
        assert!(report.findings().contains(&"commits-refused t-0".into()), "{report:?}");
    }
}
