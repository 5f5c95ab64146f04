//! Settings under `/config/brokers`. That they override the file as in Kafka is shown in `files`.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use ottla_tests::{Broker, Program, ZooKeeper, ZooKeeperRelease, text};
use serde_json::{Value, json};

use super::certificates::Stores;
use super::{assert_refused, ottla};

#[test]
fn a_stored_setting_is_honoured_or_refused_by_name() {
    let (zookeeper, stores) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Stores::make(&["good"]));
    let znodes = zookeeper.znodes();
    let store = |name: &str, config: Value| {
        znodes.set(&format!("/config/brokers/{name}"), json!({"version": 1, "config": config}).to_string());
    };
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    store("1", json!({"principal.builder.class": "io.example.Principals"}));
    assert_refused(&broker, 1, &["znode /config/brokers/1", "principal.builder.class"]);

    // The file names the key store from before a rotation, which is gone.
    let _port = stores.secure(&mut broker, "gone.p12");
    let (location, password) =
        ("listener.name.ssl.ssl.keystore.location", "listener.name.ssl.ssl.keystore.password");
    store("1", json!({location: stores.path("good.p12"), password: "encryptedPassword:c2VjcmV0"}));
    store("<default>", json!({"metric.reporters": "io.example.Reporter", "max.connections": "77"}));
    let named = format!("{password} in /config/brokers/1");
    assert_refused(&broker, 1, &[&named, "add stored-passwords to ottla.takeover.without"]);
    broker.set("ssl.keystore.password", "");
    assert_refused(&broker, 1, &[&named]);

    let _port = stores.secure(&mut broker, "gone.p12");
    broker.set("ottla.takeover.without", "stored-passwords");
    let report = ottla(&broker, &["--check"]).success();
    for phrase in ["max.connections in /config/brokers/<default>", "metric.reporters is not honoured", &named]
    {
        assert!(report.contains(phrase) && !report.contains("c2VjcmV0"), "{phrase}: {report}");
    }
    // It is ready only once it has reached itself over TLS.
    broker.restart();
    let resource = DescribeConfigsResource::default().with_resource_type(4).with_resource_name(text("1"));
    let resource = resource.with_configuration_keys(Some(vec![text("max.connections")]));
    let answer = broker.connect().call(&DescribeConfigsRequest::default().with_resources(vec![resource]), 1);
    let shown = &answer.results[0].configs[0];
    // 3 is DYNAMIC_DEFAULT_BROKER_CONFIG.
    assert_eq!((shown.value.as_deref(), shown.config_source), (Some("77"), 3));
}
