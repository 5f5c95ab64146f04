//! Starting, refusing to start, and stopping.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::path::Path;

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest, ProduceRequest};
use ottla_tests::{
    Broker, Cluster, Port, Process, Program, Scratch, Wire, broker_command, eventually, run, text, until,
};
use ottla_wire::frame::encode_request;
use serde_json::json;

use super::await_state;
use crate::storage::requests::{append, contents, fetch, fetch_request, records};

#[test]
fn a_wrong_configuration_exits_2_and_names_the_key_and_the_line() {
    let scratch = Scratch::new("configuration");
    let file = scratch.join("server.properties");
    std::fs::write(&file, "zookeeper.connect=127.0.0.1:1\nlog.retention.hours=week\n").unwrap();
    let finished = run(broker_command().arg(&file), "");
    assert_eq!(finished.code, Some(2));
    assert!(
        finished.stderr.contains("server.properties, line 2: log.retention.hours is \"week\""),
        "{}",
        finished.stderr
    );
}

#[test]
fn the_sample_configurations_run_a_broker_of_one() {
    let zookeeper = ottla_tests::ZooKeeper::start(ottla_tests::ZooKeeperRelease::V3_8);
    for name in ["server.properties", "server.yaml"] {
        let (scratch, port) = (Scratch::new("sample"), Port::reserve());
        let mut command = broker_command();
        command
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../config").join(name))
            .current_dir(scratch.path());
        command.args(["--override", &format!("zookeeper.connect={}/{name}", zookeeper.hosts())]);
        command.args(["--override", &format!("listeners=PLAINTEXT://{}", port.address())]);
        let mut broker = Process::start(&mut command, &scratch.log_path());
        let mut wire = eventually("the broker", || Wire::open(&port.address()).ok());
        let find = kafka_protocol::messages::FindCoordinatorRequest::default().with_key(text("g"));
        until("a coordinator", || wire.call(&find, 0).error_code == 0);
        assert!(broker.terminate().success());
        assert!(scratch.join("data/.kafka_cleanshutdown").exists());
        assert!(!scratch.log().contains("WARN") && !scratch.log().contains("no effect"), "{}", scratch.log());
    }
}

#[test]
fn dev_mode_takes_its_zookeeper_with_it_however_it_ends() {
    for killed in [false, true] {
        let (scratch, port) = (Scratch::new("dev"), Port::reserve());
        let mut command = broker_command();
        command.args(["--dev", "--override", &format!("listeners=PLAINTEXT://{}", port.address())]);
        let mut broker = Process::start(command.env("TMPDIR", scratch.path()), &scratch.log_path());
        let mut wire = eventually("the broker", || Wire::open(&port.address()).ok());
        let topic = kafka_protocol::messages::metadata_request::MetadataRequestTopic::default()
            .with_name(Some(text("t")));
        wire.call(&MetadataRequest::default().with_topics(Some(vec![topic])), 0);
        assert_eq!(append(&mut wire, "t", records(0..3)), 0);

        let log = scratch.log();
        let zookeeper = log.split("private ZooKeeper at ").nth(1).unwrap().split(';').next().unwrap();
        assert!(TcpStream::connect(zookeeper).is_ok());
        if killed {
            broker.kill();
        } else {
            assert!(broker.terminate().success());
            assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 1, "only the log is left");
        }
        until("ZooKeeper to end", || TcpStream::connect(zookeeper).is_err());
    }
}

#[test]
fn a_broker_of_one_registers_leads_guards_its_place_and_shrugs_off_damaged_requests() {
    let settings = [
        ("num.io.threads", "8"),
        ("socket.request.max.bytes", "1000000"),
        ("zookeeper.session.timeout.ms", "4000"),
    ];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("t", 1, 1, &[]);
    let (znodes, broker) = (cluster.zookeeper.znodes(), &cluster.brokers[0]);
    let registration = znodes.json("/brokers/ids/1").unwrap();
    assert_eq!(
        [&registration["version"], &registration["host"], &registration["port"]],
        [&json!(2), &json!("127.0.0.1"), &json!(broker.port())]
    );
    assert_eq!(await_state(&cluster, "t", 1, &[1])["leader_epoch"], 0);
    assert_eq!(broker.log().matches("no effect here: num.io.threads\n").count(), 1);

    let same_folder = run(broker_command().arg(broker.config_file()), "");
    assert_eq!(same_folder.code, Some(1));
    assert!(
        same_folder.stderr.contains(&broker.data_folder().display().to_string()),
        "{}",
        same_folder.stderr
    );
    let twin = Broker::configure(Program::Ottla, 1, &cluster.zookeeper, &settings);
    let same_id = run(broker_command().arg(twin.config_file()), "");
    assert_eq!(same_id.code, Some(1));
    assert!(same_id.stderr.contains("another broker is running with broker.id 1"), "{}", same_id.stderr);

    let mut bystander = broker.connect();
    append(&mut bystander, "t", records(0..3));
    damage(broker);
    assert_eq!(contents(&fetch(&mut bystander, 11, "t", 0, 1 << 20)).len(), 3);
    assert!(!broker.log().contains("panicked"), "{}", broker.log());

    assert!(cluster.broker(1).stop().success());
    assert_eq!(
        znodes.children("/brokers/ids"),
        [""; 0],
        "a clean stop does not wait for the session to expire"
    );
}

fn damage(broker: &Broker) {
    let framed = |body: &[u8]| [&(body.len() as i32).to_be_bytes()[..], body].concat();
    let header = |key: u8, version: u8| [0, key, 0, version, 0, 0, 0, 1, 0xff, 0xff];
    let hopeless = [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0xff; 8],
        framed(&[]),
        framed(&header(200, 0)),
        framed(&header(3, 99)),
        framed(&[&header(3, 0)[..], &[0x7f, 0xff, 0xff, 0xff]].concat()),
        framed(&[&header(0, 0)[..], &[0, 1, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff]].concat()),
    ];
    for bytes in hopeless {
        let mut wire = broker.connect();
        wire.send_bytes(&bytes).unwrap();
        let error = wire.receive_frame().unwrap_err();
        assert!(
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset),
            "{bytes:x?}: {error}"
        );
    }

    // Every request that is served, at every version, with noise for a body; and sound ones with a byte changed.
    let mut random = fastrand::Rng::with_seed(1);
    let mut frames = Vec::new();
    for api in broker.connect().call(&ApiVersionsRequest::default(), 0).api_keys {
        for version in api.min_version..=api.max_version {
            let noise: Vec<u8> = (0..random.usize(..60))
                .map(|_| *random.choice(&[0, 0, 0, 1, 2, 0x7f, 0xff]).unwrap())
                .collect();
            // The controller's own requests would be obeyed if they happened to be sound.
            frames.extend(
                (!(4..=7).contains(&api.api_key))
                    .then(|| framed(&[&header(api.api_key as u8, version as u8)[..], &noise].concat())),
            );
        }
    }
    let client = text("damage");
    let sound = [
        encode_request(&fetch_request("t", 0, 100), 12, 1, &client),
        encode_request(&ProduceRequest::default().with_acks(1), 9, 1, &client),
    ];
    for frame in sound.map(Result::unwrap) {
        frames.extend((8..frame.len()).map(|at| [&frame[..at], &[0xff], &frame[at + 1..]].concat()));
    }
    for frame in frames {
        broker.connect().send_bytes(&frame).unwrap();
    }
    assert!(broker.metadata().is_some());
}
