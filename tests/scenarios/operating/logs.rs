//! Levels, formats and the request log.

use kafka_protocol::messages::ApiVersionsRequest;
use ottla_tests::{
    Broker, Cluster, Kafka, Load, Process, Program, Scratch, Tool, ZooKeeper, ZooKeeperRelease,
    broker_command, migrator, run, text, until,
};
use ottla_wire::frame::encode_request;
use serde_json::Value;

use super::steps::{alter, reload};
use crate::admin::requests::{LOGGERS, describe, set, unset};

const FORGER: &str = "x\" principal=\"User:admin\n2030-01-01T00:00:00Z ERROR forged \u{1b}[2J";

fn greet_as(broker: &Broker, client_id: &str) {
    let mut wire = broker.connect();
    wire.send_bytes(&encode_request(&ApiVersionsRequest::default(), 0, 77, &text(client_id)).unwrap())
        .unwrap();
    wire.receive_frame().unwrap();
}

fn level(broker: &Broker, part: &str) -> String {
    let all = broker.connect().call(&describe(LOGGERS, "1"), 1).results.remove(0).configs;
    all.into_iter().find(|entry| *entry.name == *part).unwrap().value.unwrap().to_string()
}

#[test]
fn the_request_log_is_switched_on_under_traffic_and_no_client_forges_a_line() {
    for tools in Kafka::V4.tools() {
        let mut cluster = Cluster::single(Program::Ottla, &[("ottla.log.level", "Debug, storage=WARN")]);
        cluster.create_topic("t", 1, 1, &[]);
        let load = Load::start(&cluster.endpoints(), "t", 1);
        let broker = &cluster.brokers[0];
        assert_eq!(
            ["root", "network", "storage", "requests"].map(|it| level(broker, it)),
            ["DEBUG", "DEBUG", "WARN", "INFO"]
        );
        assert!(broker.log().contains("DEBUG accepted") && !broker.log().contains("request="));

        let at =
            format!("--bootstrap-server {} --entity-type broker-loggers --entity-name 1", broker.address());
        tools.tool(Tool::Configs, &format!("{at} --alter --add-config requests=DEBUG,root=WARN")).success();
        let shown = tools.tool(Tool::Configs, &format!("{at} --describe")).success();
        assert!(shown.contains("kafka.request.logger=DEBUG") && shown.contains("network=WARN"), "{shown}");
        let before = broker.log().len();
        greet_as(broker, FORGER);
        load.finish();
        let log = broker.log().split_off(before);
        let forged = r#"correlation_id=77 client_id="x\" principal=\"User:admin\n2030"#;
        assert!(
            log.contains("request=Produce") && log.contains(forged) && !log.contains("accepted"),
            "{log}"
        );
        assert!(!log.contains('\u{1b}') && !log.contains("\n2030"));

        // ZooKeeper may be the very thing that is wrong.
        cluster.zookeeper.process(0).pause();
        let broker = cluster.broker(1);
        assert_eq!(alter(&mut broker.connect(), &unset(LOGGERS, "1", "kafka.request.logger")).0, 0);
        assert_eq!(level(broker, "requests"), "WARN");
        let mut half_right = set(LOGGERS, "1", "root", "TRACE");
        half_right.resources[0].configs.extend(set(LOGGERS, "1", "disk", "INFO").resources.remove(0).configs);
        let (code, message) = alter(&mut broker.connect(), &half_right);
        assert!(
            code == 40 && message.contains("no logger disk") && level(broker, "root") == "WARN",
            "{message}"
        );
        broker.set("ottla.log.level", "info");
        reload(broker);
        assert_eq!(["root", "storage"].map(|it| level(broker, it)), ["INFO"; 2]);
    }
}

#[test]
fn json_lines_are_json_to_the_last_and_the_environment_overrides_the_file() {
    let (zookeeper, scratch) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Scratch::new("json-log"));
    let settings = [("ottla.log.level", "error"), ("ottla.log.format", "json")];
    let broker = Broker::configure(Program::Ottla, 1, &zookeeper, &settings);
    let command = |levels: &str| {
        let mut command = broker_command();
        command.arg(broker.config_file()).env("OTTLA_LOG", levels);
        command
    };
    let mut process = Process::start(&mut command("requests=debug"), &scratch.log_path());
    until("the broker", || broker.metadata().is_some());
    greet_as(&broker, FORGER);
    let locked_out: Value = serde_json::from_str(&run(&mut command("fatal"), "").stderr).unwrap();
    assert!(locked_out["message"].as_str().unwrap().contains(broker.data_folder().to_str().unwrap()));
    assert!(process.terminate().success());
    let lines: Vec<Value> = scratch.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["level"] != "INFO" && line["timestamp"].is_string()));
    let line = lines.iter().find(|line| line["correlation_id"] == 77).unwrap();
    assert_eq!(
        [&line["client_id"], &line["request"], &line["principal"]],
        [FORGER, "ApiVersions", "User:ANONYMOUS"]
    );

    let wrong = run(&mut command("controler=debug"), "");
    assert!(
        wrong.code == Some(2) && wrong.stderr.contains("OTTLA_LOG") && wrong.stderr.contains("controller")
    );
    let wrong = broker.run_ottla("--check --override ottla.log.level=loud");
    assert!(wrong.code == Some(2) && wrong.stderr.contains("ottla.log.level"), "{wrong:?}");
}

#[test]
fn the_migrator_says_more_or_less_and_gives_the_same_results() {
    let cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[]);
    let (zookeeper, bootstrap) = (cluster.zookeeper.connect_string(), cluster.bootstrap());
    let copy = |group: &str, options: &[&str]| {
        cluster.zookeeper.znodes().set(&format!("/consumers/{group}/offsets/t/0"), "0");
        let call = ["copy", "--group", group, "--zookeeper", &zookeeper, "--bootstrap-server", &bootstrap];
        migrator(&[&call, options].concat())
    };
    let [usual, verbose, quiet] = [copy("a", &[]), copy("b", &["--verbose"]), copy("c", &["--quiet"])];
    assert!(usual.stderr.contains("saving the old values") && !usual.stderr.contains("DEBUG"), "{usual:?}");
    assert!(
        ["sending OffsetCommitRequest", "1 to Kafka"].iter().all(|it| verbose.stderr.contains(it)),
        "{verbose:?}"
    );
    assert_eq!(quiet.stderr, "");
    assert_eq!([verbose, quiet].map(|it| it.success().lines().count()), [usual.success().lines().count(); 2]);
    assert_eq!(copy("d", &["--quiet", "--verbose"]).code, Some(2));
}
