//! Kerberos with a real KDC. Whole clusters are rolled in `takeover`.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use ottla_tests::{
    Broker, Client, Cluster, Endpoints, Finished, Kafka, Kdc, Port, Process, Program, SECRET, Scratch, Setup,
    Store, Tool, Wire, ZooKeeper, ZooKeeperRelease, eventually, gateway_command, migrator_command, run,
    until,
};

use super::{AUTHORIZER, PLAIN, add_sasl_listener, allow, await_log, begin_login};

pub const BROKER: &str = "kafka/localhost";
pub const PROPERTIES: &str = "security.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=kafka\n";

/// `to_zookeeper` is the principal of the section `Client`, if there is to be one.
pub fn kerberize(broker: &mut Broker, kdc: &Kdc, to_zookeeper: Option<&str>) {
    add_sasl_listener(broker);
    broker.set("security.inter.broker.protocol", "SASL_PLAINTEXT");
    broker.set("sasl.kerberos.service.name", "kafka");
    let client = to_zookeeper.map(|principal| format!("Client {{ {} }};", kdc.login(principal)));
    broker.set_jaas(&format!("KafkaServer {{ {} }};\n{}", kdc.login(BROKER), client.unwrap_or_default()));
    broker.set_realm(kdc);
}

fn client_options(kdc: &Kdc, principal: &str) -> String {
    kdc.java_options(&principal.replace('/', "-"), &format!("KafkaClient {{ {} }};", kdc.login(principal)))
}

pub fn java(kafka: Kafka, bootstrap: &str, kdc: &Kdc, principal: &str) -> Setup {
    let client = Client::Java(kafka).at(&Endpoints { bootstrap: bootstrap.into(), zookeeper: String::new() });
    let client =
        client.with("security.protocol", "SASL_PLAINTEXT").with("sasl.kerberos.service.name", "kafka");
    client.java_options(client_options(kdc, principal))
}

/// Writes one record as `ann`, with no SaslHandshake.
pub fn produce_with_0_9(bootstrap: &str, kdc: &Kdc, topic: &str) {
    let mut producer = Kafka::V0_9.command(Tool::ConsoleProducer);
    producer.args(["--broker-list", bootstrap, "--topic", topic, "--sync", "--request-required-acks", "-1"]);
    PROPERTIES.lines().for_each(|line| _ = producer.args(["--producer-property", line]));
    run(producer.env("JAVA_TOOL_OPTIONS", client_options(kdc, "ann")), "from 0.9\n").success();
}

/// librdkafka, with a ticket cache. Python's build of it has no Kerberos.
fn kcat(bootstrap: &str, kdc: &Kdc, principal: &str, arguments: &str, input: &str) -> Finished {
    let mut kcat = kdc.command("kcat");
    PROPERTIES.lines().for_each(|line| _ = kcat.args(["-X", line]));
    kcat.args(["-X", "sasl.kerberos.min.time.before.relogin=0", "-b", bootstrap]).args(arguments.split(' '));
    run(kcat.env("KRB5CCNAME", kdc.kinit(principal).0), input)
}

/// The migrator with the two sections of a JAAS file, as Kafka's tools are given them.
pub fn migrator(cluster: &Cluster, kdc: &Kdc, entry: &str, folder: &Scratch) -> std::process::Command {
    fs::write(folder.join("client"), format!("{PROPERTIES}zookeeper.set.acl=true")).unwrap();
    let jaas = format!("KafkaClient {{ {entry} }};\nClient {{ {entry} }};");
    let mut command = migrator_command();
    command.current_dir(folder.path()).env("KAFKA_OPTS", kdc.java_options("migrator", &jaas));
    command.env("TMPDIR", folder.path()).args(["--command-config", "client"]);
    command.args(["--zookeeper", &cluster.zookeeper.connect_string()]);
    command.args(["--bootstrap-server", &cluster.brokers[0].spare_address()]);
    command
}

#[test]
fn clients_brokers_and_zookeeper_log_in_and_connections_outlive_their_tickets() {
    let mut kdc = Kdc::start(&[BROKER, "zookeeper/localhost", "ann", "Bob/Admin", "eve", "mover"]);
    kdc.administer(&[BROKER, "mover"].map(|name| format!("modprinc -maxlife 12s {name}\n")).concat());
    let zookeeper = ZooKeeper::with_kerberos(ZooKeeperRelease::V3_8, &kdc);
    allow(&zookeeper.znodes(), "Topic/t", "User:ann", &["All"]);
    allow(&zookeeper.znodes(), "Topic/*", "User:ANONYMOUS", &["All"]);
    allow(&zookeeper.znodes(), "Group/*", "User:*", &["All"]);
    let settings = [
        AUTHORIZER,
        ("super.users", "User:kafka;User:mover;User:bob-admin"),
        ("zookeeper.set.acl", "true"),
        ("connections.max.reauth.ms", "3000"),
        ("sasl.kerberos.principal.to.local.rules", r"RULE:[2:$1-$2](.*-Admin)/L,DEFAULT"),
        ("sasl.enabled.mechanisms", "GSSAPI,PLAIN"),
        ("listener.name.sasl_plaintext.plain.sasl.jaas.config", &format!("{PLAIN} user_ann=\"{SECRET}\";")),
    ];
    let mut cluster = Cluster::start_with(zookeeper, Program::Ottla, 2, &settings, |broker| {
        kerberize(broker, &kdc, Some("mover"))
    });
    let (znodes, at) = (cluster.zookeeper.znodes(), cluster.brokers[0].spare_address());
    znodes.set("/brokers/topics/t", r#"{"version":1,"partitions":{"0":[1,2],"1":[2,1]}}"#);
    assert!(!ottla_tests::Znodes::connect(&cluster.zookeeper.hosts()).may_write("/brokers/ids/1"));

    let mut producer = java(Kafka::V4, &at, &kdc, "ann").producer("t");
    producer.send_numbered(0..10, 2);
    producer.flush();
    znodes.set("/consumers/g/offsets/t/0", "1");
    let (folder, (cache, from_cache)) = (Scratch::new("migrator"), kdc.kinit("mover"));
    let mut command = migrator(&cluster, &kdc, &from_cache, &folder);
    let mut dual_commit = Process::start(command.args(["dual-commit", "--group=g"]), &folder.log_path());
    until("the first offset to be copied", || cluster.committed(Store::Topic, "g", "t", 0) == Some(1));
    let logins =
        |kdc: &Kdc| kdc.log().lines().filter(|it| it.contains("AS_REQ") && it.contains(BROKER)).count();
    let (before, first_ticket) = (logins(&kdc), fs::read(&cache).unwrap());
    // Longer than a ticket lasts.
    for number in 10..40 {
        producer.send_numbered(number..number + 1, 2);
        producer.flush();
        std::thread::sleep(Duration::from_millis(450));
    }
    znodes.set("/consumers/g/offsets/t/0", "2");
    until("the next offset to be copied", || cluster.committed(Store::Topic, "g", "t", 0) == Some(2));
    assert!(logins(&kdc) > before && !fs::read(&cache).unwrap().starts_with(&first_ticket));
    let said = cluster.brokers.iter().map(Broker::log).collect::<String>() + &folder.log();
    assert!(!said.contains("closing the connection") && !said.contains("Kerberos"), "{said}");
    assert!(dual_commit.terminate().success());
    let left = fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    assert!(!left.collect::<String>().contains("kerberos"), "its tickets are still there");

    produce_with_0_9(&at, &kdc, "t");
    kcat(&at, &kdc, "Bob/Admin", "-P -t t", "from kcat\n").success();
    let read = kcat(&at, &kdc, "ann", "-C -t t -e -q", "").success();
    assert!(read.contains("from 0.9") && read.contains("from kcat"), "{read}");
    assert!(kcat(&at, &kdc, "eve", "-C -t t -e", "").stderr.contains("authorization failed"));

    // ZooKeeper is logged in to again, with a ticket that had run out.
    cluster.zookeeper.restart(0);
    cluster.zookeeper.znodes().set("/brokers/topics/later", r#"{"version":1,"partitions":{"0":[2,1]}}"#);
    kcat(&at, &kdc, "Bob/Admin", "-P -t later", "a\n").success();

    // While the brokers wait for the KDC, they serve whoever needs none.
    kdc.process().pause();
    for _ in 0..16 {
        let mut wire = Wire::open(&at).unwrap().with_timeout(Duration::from_secs(10)).unwrap();
        assert_eq!(
            begin_login(&mut wire, "PLAIN", format!("\0ann\0{SECRET}").as_bytes()).unwrap().error_code,
            0
        );
        assert!(cluster.brokers[1].metadata().is_some());
        std::thread::sleep(Duration::from_millis(500));
    }
    kdc.process().resume();
    producer.send_numbered(40..42, 2);
    producer.flush();
    assert!(cluster.brokers[1].stop().success());
}

/// A real first token for `service`, as the gateway sends it to a broker that acts like 0.9.
fn first_token(kdc: &Kdc, principal: &str, service: &str) -> Vec<u8> {
    let (port, folder) = (Port::reserve(), Scratch::new("token"));
    let listener = TcpListener::bind(port.address()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let settings = format!(
        "kafka.security.protocol=SASL_PLAINTEXT\nkafka.sasl.kerberos.service.name={service}\nkafka.sasl.jaas.config={}",
        kdc.login(principal)
    );
    fs::write(folder.join("gateway.properties"), settings).unwrap();
    let mut command = gateway_command();
    command.arg(folder.join("gateway.properties")).args(["--check", "--bootstrap-server", &port.address()]);
    command.env("KAFKA_OPTS", kdc.java_option()).env("TMPDIR", folder.path());
    let _gateway = Process::start(&mut command, &folder.log_path());
    eventually("a token", || {
        let (mut stream, mut length) = (listener.accept().ok()?.0, [0; 4]);
        stream.read_exact(&mut length).ok()?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut frame).ok()?;
        (frame[0] == 0x60).then_some(frame)
    })
}

#[test]
fn a_bad_ticket_is_refused_and_only_the_operator_is_told_why() {
    let mut kdc = Kdc::start(&[BROKER, "other/localhost", "ann", "brief"]);
    kdc.administer("modprinc -maxlife 3s brief\n");
    let (zookeeper, folder) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Scratch::new("realm"));
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    kerberize(&mut broker, &kdc, None);
    let [stale, expired] = ["ann", "brief"].map(|user| first_token(&kdc, user, "kafka"));
    let issued = Instant::now();
    broker.restart();
    let at = broker.spare_address();
    let send = |token: &[u8]| begin_login(&mut Wire::open(&at).unwrap(), "GSSAPI", token);
    let refused = |broker: &Broker, token: &[u8], cause: &str| {
        let answer = send(token).unwrap();
        assert_eq!(
            (answer.error_code, &*answer.error_message.unwrap()),
            (58, "the Kerberos ticket was not accepted")
        );
        await_log(broker, cause);
    };

    let good = first_token(&kdc, "ann", "kafka");
    let mut forged = good.clone();
    forged[good.len() / 3] ^= 1;
    refused(&broker, &forged, "Cannot decrypt ticket");
    refused(&broker, &first_token(&kdc, "ann", "other"), "other/localhost");
    assert_eq!(send(&good).unwrap().error_code, 0);
    assert!(send(&good).is_err());
    await_log(&broker, "replay");
    for cut in [0, 1, 20, good.len() - 1] {
        assert_eq!(send(&good[..cut]).unwrap().error_code, 58, "{cut}");
    }

    // A new key counts as soon as it is in the keytab.
    let new_keytab = folder.join("new.keytab");
    kdc.administer(&format!("ktadd -k {} {BROKER}\n", new_keytab.display()));
    let with_new_key = first_token(&kdc, "ann", "kafka");
    refused(&broker, &with_new_key, "kvno 3");
    let old_keytab = fs::read(kdc.keytab(BROKER)).unwrap();
    fs::write(kdc.keytab(BROKER), [&old_keytab, &fs::read(new_keytab).unwrap()[2..]].concat()).unwrap();
    assert_eq!(send(&with_new_key).unwrap().error_code, 0);

    let check = |broker: &Broker, cause: &str| {
        let Finished { code, stdout, stderr } = broker.run_ottla("--check");
        assert!(code != Some(0) && (stdout.clone() + &stderr).contains(cause), "{cause}: {stdout}{stderr}");
    };
    broker.stop();
    broker.run_ottla("--check").success();
    broker.set("sasl.kerberos.service.name", "other");
    check(&broker, "other/localhost");
    broker.set("sasl.kerberos.service.name", "nobody");
    check(&broker, "not found in Kerberos database");
    broker.set("sasl.kerberos.service.name", "kafka");
    broker.set("sasl.kerberos.principal.to.local.rules", "RULE:[1:$1]");
    check(&broker, "no rule of sasl.kerberos.principal.to.local.rules fits");
    broker.unset("sasl.kerberos.principal.to.local.rules");
    for (keytab, cause) in
        [("ann.keytab", "has no key for kafka/localhost@"), ("krb5.conf", "it is no keytab")]
    {
        broker.set_jaas(&format!(
            "KafkaServer {{ {} }};",
            kdc.login(BROKER).replace("kafka-localhost.keytab", keytab)
        ));
        check(&broker, cause);
    }
    kerberize(&mut broker, &kdc, None);
    kdc.process().kill();
    check(&broker, "Cannot contact any KDC");

    // Five minutes of skew are usual.
    let strict = fs::read_to_string(kdc.config()).unwrap().replace("[realms]", "clockskew = 1\n[realms]");
    fs::write(kdc.config(), strict).unwrap();
    broker.set_realm(&kdc);
    broker.set("security.inter.broker.protocol", "PLAINTEXT");
    broker.restart();
    // It can be tried only once, as a second time is a replay.
    until("the ticket to expire", || issued.elapsed() > Duration::from_secs(6));
    refused(&broker, &expired, "Ticket expired");
    refused(&broker, &stale, "Clock skew too great");
}
