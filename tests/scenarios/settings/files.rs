//! Properties and JAAS files, and text in requests.

use kafka_protocol::messages::{DescribeGroupsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use ottla_tests::{
    Broker, Kafka, Port, Process, Program, Scratch, Wire, ZooKeeper, ZooKeeperRelease, broker_command, run,
    text, until,
};
use ottla_wire::frame;
use serde_json::json;

use super::assert_refused;

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

fn logs_in(port: &Port, user: &str, password: &str) -> bool {
    let mut wire = Wire::open(&port.address()).unwrap();
    assert_eq!(wire.call(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN")), 1).error_code, 0);
    let token = format!("\0{user}\0{password}");
    wire.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), 0).error_code == 0
}

/// The name in the answer, when the group and the client id each hold a Latin-1 `é`.
fn describe_latin1_group(broker: &Broker, version: i16) -> String {
    let request = DescribeGroupsRequest::default().with_groups(vec![text("caf~")]);
    let frame = frame::encode_request(&request, version, 0, &text("caf~")).unwrap();
    let frame: Vec<u8> = frame.iter().map(|byte| if *byte == b'~' { 0xe9 } else { *byte }).collect();
    let mut wire = broker.connect();
    wire.send_bytes(&frame).unwrap();
    wire.receive::<DescribeGroupsRequest>(version).unwrap().groups[0].group_id.to_string()
}

#[test]
fn kafka_and_ottla_make_the_same_of_one_odd_file() {
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let (znodes, hosts, spare, sasl) =
        (zookeeper.znodes(), zookeeper.hosts(), Port::reserve(), Port::reserve());
    let mut broker = Broker::configure(Program::Kafka(Kafka::V3_9), 1, &zookeeper, &[]);
    let (plain, stored) = (format!("PLAINTEXT://{}", broker.address()), format!("SASL://{}", sasl.address()));
    for (key, value) in [
        ("zookeeper.connect", &*format!("{hosts}/kafka,{hosts}/kafka")),
        ("broker.rack", r"voilà\ud83d\udd11à "),
        ("listeners", &format!("SPARE://{},{plain}", spare.address())),
        ("advertised.listeners", &plain),
        ("listener.security.protocol.map", "SPARE:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.sasl.plain.sasl.jaas.config", &format!(r#"{PLAIN} user_app="grün\\101";"#)),
        ("log.retention.ms", "-2"),
        ("log.cleaner.min.cleanable.ratio", "0.5d"),
        ("port", "tcp://127.0.0.1:1"),
        ("ssl.engine.factory.class", "org.apache.kafka.common.security.ssl.DefaultSslEngineFactory"),
    ] {
        broker.set(key, value);
    }
    // The third listener is in ZooKeeper alone.
    let chroot = format!("/kafka,{hosts}/kafka");
    let listeners = format!("SPARE://{},{plain},{stored}", spare.address());
    let config = json!({"listeners": listeners, "advertised.listeners": format!("{stored},{plain}")});
    znodes.set(&format!("{chroot}/config/brokers/1"), json!({"version": 1, "config": config}).to_string());

    for program in [Program::Kafka(Kafka::V3_9), Program::Ottla] {
        broker.set_program(program);
        broker.restart();
        let registered = znodes.json(&format!("{chroot}/brokers/ids/1")).unwrap();
        assert_eq!(registered["endpoints"], json!([stored, plain]), "{program:?}");
        assert_eq!(registered["port"], broker.port(), "{program:?}");
        assert_eq!(registered["rack"], "voilÃ\u{a0}🔑Ã\u{a0}", "{program:?}");
        assert!(logs_in(&sasl, "app", "grÃ¼nA") && !logs_in(&sasl, "app", "grünA"), "{program:?}");
        assert_eq!([0, 5].map(|version| describe_latin1_group(&broker, version)), ["caf\u{fffd}"; 2]);
        broker.stop();
    }
    assert!(broker.log_of_last_run().contains("has the chroot"));
}

#[test]
fn a_jaas_file_takes_system_properties_from_kafkas_environment() {
    let (zookeeper, port, scratch) =
        (ZooKeeper::start(ZooKeeperRelease::V3_8), Port::reserve(), Scratch::new("jaas"));
    let mut broker =
        Broker::configure(Program::Ottla, 1, &zookeeper, &[("sasl.enabled.mechanisms", "PLAIN")]);
    broker.set("listeners", format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", broker.address(), port.address()));
    let command = |entries: &str, options: &str| {
        std::fs::write(scratch.join("a.jaas"), format!("KafkaServer {{ {entries} }};")).unwrap();
        let file = format!(
            "-Dhome={} -Djava.security.auth.login.config==file:${{home}}/a.jaas",
            scratch.path().display()
        );
        let mut command = broker_command();
        command.arg(broker.config_file()).env("KAFKA_OPTS", format!("{file} {options}"));
        command
    };
    let serve = |entries, options| {
        let process = Process::start(&mut command(entries, options), &scratch.log_path());
        until("the broker to answer", || broker.metadata().is_some());
        process
    };

    let placeholder = format!("{PLAIN} user_admin=\"${{admin.secret}}\"; {PLAIN} user_other=\"b\";");
    let refused = run(&mut command(&placeholder, ""), "");
    assert!(refused.code == Some(2) && refused.stderr.contains("add -Dadmin.secret="), "{refused:?}");
    let mut process = serve(&placeholder, "-Dadmin.secret=real-one");
    assert!(logs_in(&port, "admin", "real-one") && logs_in(&port, "other", "b"));
    assert!(!logs_in(&port, "admin", "${admin.secret}"));
    assert!(process.terminate().success());

    let _process = serve("org.apache.kafka.common.security.scram.ScramLoginModule required;", "");
    assert!(!logs_in(&port, "admin", "") && scratch.log().contains("nobody can log in"));
}

#[test]
fn a_broker_is_not_moved_off_what_it_made_when_it_read_its_file_as_utf_8() {
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    let (parent, hosts) = (broker.data_folder(), zookeeper.hosts());
    let spell = |broker: &mut Broker, folder: &str, chroot: &str| {
        broker.set("log.dirs", parent.join(folder).display());
        broker.set("zookeeper.connect", format!("{hosts}/{chroot}"));
    };
    spell(&mut broker, r"donn\u00e9es", r"caf\u00e9");
    broker.restart();
    assert!(broker.stop().success());

    spell(&mut broker, "données", r"caf\u00e9");
    assert_refused(&broker, 2, &["données holds a broker's data", r"/donn\u00e9es", r"/donn\u00c3\u00a9es"]);
    spell(&mut broker, r"donn\u00e9es", "café");
    assert_refused(&broker, 1, &["café holds a cluster", r"/caf\u00e9"]);
    assert_eq!(zookeeper.znodes().children("/"), ["café", "zookeeper"]);
    assert!(!parent.join("donnÃ©es").exists());

    spell(&mut broker, "été", "thé");
    broker.restart();
    assert!(
        parent.join("Ã©tÃ©/meta.properties").exists()
            && zookeeper.znodes().get("/thÃ©/brokers/ids/1").is_some()
    );
}
