//! The payloads, against znodes recorded from Apache Kafka.

use std::collections::BTreeMap;

use ottla_wire::ids::{BrokerId, ControllerEpoch, Offset, ProducerId, Topic};
use ottla_wire::version::{ClusterVersion, Release};
use ottla_zk_schema::admin::Reassignment;
use ottla_zk_schema::brokers::{Endpoint, Registration, SecurityProtocol};
use ottla_zk_schema::cluster::{ClusterId, ProducerIdBlock};
use ottla_zk_schema::configs::{Config, Entity};
use ottla_zk_schema::consumers::{Group, Member};
use ottla_zk_schema::controller::Controller;
use ottla_zk_schema::topics::{Assignment, PartitionList, PartitionState};
use ottla_zk_schema::{brokers, cluster, consumers, controller, ottla, topics};
use serde_json::{Value, json};

const RELEASES: [&str; 3] = ["0.8.2.2", "0.9.0.1", "3.8.0"];

fn recorded(release: &str) -> BTreeMap<String, Vec<u8>> {
    let file = format!("{}/../tests/reference/kafka-{release}/znodes.json", env!("CARGO_MANIFEST_DIR"));
    let znodes: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    znodes.iter().map(|znode| (text(&znode["path"]), text(&znode["data"]).into_bytes())).collect()
}

fn parsed(data: &[u8]) -> Value {
    serde_json::from_slice(data).unwrap()
}

#[test]
fn every_recorded_payload_is_written_back_as_its_release_wrote_it() {
    for release in RELEASES {
        let version = ClusterVersion::of(release.parse().unwrap());
        for (path, data) in recorded(release).iter().filter(|(_, data)| !data.is_empty()) {
            let mut expected = serde_json::from_slice::<Value>(data).unwrap_or_default();
            let written = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
                ["brokers", "topics", _] => Assignment::decode(data).unwrap().encode(version),
                ["brokers", "topics", ..] => PartitionState::decode(data).unwrap().encode(version),
                ["config", "changes", _] => Entity::decode_change(data).unwrap().encode_change(version),
                ["config", "topics", _] => Config::decode(data).unwrap().encode(version),
                ["cluster", "id"] => ClusterId::decode(data).unwrap().encode(version),
                ["latest_producer_id_block"] => {
                    ProducerIdBlock::decode(data).unwrap().unwrap().encode(version)
                }
                ["controller_epoch"] => controller::encode_epoch(controller::decode_epoch(data).unwrap()),
                ["consumers", _, "ids", _] => Member::decode(data).unwrap().encode(),
                ["consumers", _, "offsets", ..] => {
                    consumers::encode_offset(consumers::decode_offset(data).unwrap())
                }
                ["controller"] => {
                    expected["version"] = json!(1);
                    Controller::decode(data).unwrap().encode(version)
                }
                ["brokers", "ids", _] => {
                    let address = format!("PLAINTEXT://127.0.0.1:{}", expected["port"]);
                    expected["version"] = json!(expected["version"].as_i64().unwrap().min(2));
                    expected["endpoints"] = json!([address]);
                    expected["listener_security_protocol_map"] = json!({"PLAINTEXT": "PLAINTEXT"});
                    Registration::decode(data).unwrap().encode(version)
                }
                ["consumers", _, "owners", ..] | ["feature"] => continue,
                _ => panic!("no payload for {path}"),
            };
            assert_eq!(parsed(&written), expected, "{release} {path}");
        }
    }
}

#[test]
fn paths_lead_to_the_recorded_values() {
    let weblogs = Topic::new("weblogs").unwrap();
    for release in RELEASES {
        let znodes = recorded(release);
        let state = PartitionState::decode(&znodes[topics::state(&weblogs.partition(1)).as_str()]).unwrap();
        assert_eq!((state.leader, state.leader_epoch.0), (Some(BrokerId(2)), 1));
        let assignment = Assignment::decode(&znodes[topics::assignment(&weblogs).as_str()]).unwrap();
        assert_eq!(assignment.partitions[&1], [BrokerId(2), BrokerId(1)]);
        assert_eq!(assignment.topic_id.is_some(), release == "3.8.0");
        let config = Config::decode(&znodes[Entity::Topic(weblogs.clone()).path().as_str()]).unwrap();
        assert_eq!(config.settings["segment.bytes"], "4096");
        assert_eq!(Controller::decode(&znodes[controller::path().as_str()]).unwrap().broker, BrokerId(2));
        assert_eq!(controller::decode_epoch(&znodes[controller::epoch().as_str()]), Ok(ControllerEpoch(2)));
        let broker = Registration::decode(&znodes[brokers::registration(BrokerId(1)).as_str()]).unwrap();
        assert_eq!(broker.endpoints[0].host, "127.0.0.1");
    }
    let path = Group::new("legacy-zk").unwrap().offset(&weblogs.partition(0));
    assert_eq!(consumers::decode_offset(&recorded("0.8.2.2")[path.as_str()]), Ok(Some(Offset(34))));
    let newest = recorded("3.8.0");
    assert!(
        cluster::persistent_paths(ClusterVersion::CURRENT.protocol)
            .iter()
            .all(|path| newest.contains_key(path.as_str()))
    );
    let block = ProducerIdBlock::decode(&newest[cluster::producer_id_block().as_str()]).unwrap().unwrap();
    assert_eq!((block.first, block.last), (ProducerId(1000), ProducerId(1999)));
}

#[test]
fn unknown_fields_survive_a_rewrite() {
    let current = ClusterVersion::CURRENT;
    let state = br#"{"version":1,"leader":-1,"leader_epoch":3,"isr":[1],"controller_epoch":2,"leader_recovery_state":1}"#;
    assert_eq!(PartitionState::decode(state).unwrap().leader, None);
    assert_eq!(parsed(&PartitionState::decode(state).unwrap().encode(current)), parsed(state));
    let moves =
        br#"{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2],"log_dirs":["any"]}]}"#;
    assert_eq!(parsed(&Reassignment::decode(moves).unwrap().encode(current)), parsed(moves));
    assert_eq!(PartitionList::decode(moves).unwrap().partitions, [Topic::new("t").unwrap().partition(0)]);
    let topic =
        br#"{"version":1,"partitions":{"0":[1,2]},"adding_replicas":{"0":[2]},"observers":{"0":[3]}}"#;
    let old = ClusterVersion::of(Release::old(10, 1));
    assert_eq!(parsed(&Assignment::decode(topic).unwrap().encode(old)), parsed(topic));
}

#[test]
fn a_broker_with_no_plaintext_listener_offers_old_clients_no_address() {
    let secure =
        Endpoint { listener: "OUT".into(), host: "::1".into(), port: 9, protocol: SecurityProtocol::SaslSsl };
    let broker = Registration { endpoints: vec![secure], rack: Some("r".into()), ..Registration::default() };
    let written = broker.encode(ClusterVersion::CURRENT);
    let json = parsed(&written);
    assert_eq!([&json["version"], &json["host"], &json["port"]], [&json!(2), &json!(null), &json!(-1)]);
    assert_eq!(json["endpoints"], json!(["OUT://[::1]:9"]));
    let read = Registration::decode(&written).unwrap();
    assert_eq!((read.endpoints, read.rack), (broker.endpoints, broker.rack));
}

#[test]
fn change_notices_name_brokers_and_entities_that_we_do_not_keep() {
    let read =
        |path: &str| Entity::decode_change(json!({"version": 2, "entity_path": path}).to_string().as_bytes());
    assert_eq!(read("brokers/7"), Ok(Entity::Broker(BrokerId(7))));
    assert_eq!(read("brokers/<default>"), Ok(Entity::AllBrokers));
    assert_eq!(read("users/a/clients/b").unwrap().path().as_str(), "/config/users/a/clients/b");
    assert!(read("topics/../x").is_err() && read("../x").is_err());
}

#[test]
fn an_unreadable_offset_is_never_taken_for_none() {
    for none in ["", " ", "-1"] {
        assert_eq!(consumers::decode_offset(none.as_bytes()), Ok(None));
    }
    assert_eq!(consumers::decode_offset(b"42\n"), Ok(Some(Offset(42))));
    for bad in ["null", "4.0", "-2", "1e3", "9223372036854775808", "\u{0}"] {
        assert!(consumers::decode_offset(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn a_payload_from_a_later_ottla_is_refused() {
    assert!(ottla::decode_versioned::<Value>("x", 1, br#"{"version":1}"#).is_ok());
    let error = ottla::decode_versioned::<Value>("x", 1, br#"{"version":2}"#).unwrap_err();
    assert!(error.to_string().contains("upgrade Ottla"));
}
