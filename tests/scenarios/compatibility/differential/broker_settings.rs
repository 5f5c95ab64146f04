//! A broker's settings and log levels, changed while it runs.

use kafka_protocol::messages::{AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use ottla_tests::{text, until};

use super::side::Side;
use crate::admin::requests::{BROKER, LOGGERS, describe, set, unset};

fn describe_one(kind: i8, name: &str, key: &str) -> DescribeConfigsRequest {
    let mut request = describe(kind, name);
    request.resources[0].configuration_keys = Some(vec![text(key)]);
    request
}

pub fn run(side: &mut Side) {
    for version in side.versions::<IncrementalAlterConfigsRequest>() {
        loggers(side, version);
        settings(side, version);
    }
    let resource = kafka_protocol::messages::alter_configs_request::AlterConfigsResource::default();
    let resource = resource.with_resource_type(LOGGERS).with_resource_name(text("1"));
    side.ask("loggers", &AlterConfigsRequest::default().with_resources(vec![resource]), 2);
    for version in side.versions::<DescribeConfigsRequest>() {
        for name in ["1", "9", ""] {
            side.ask(&format!("the root logger of {name:?}"), &describe_one(LOGGERS, name, "root"), version);
        }
    }
}

fn loggers(side: &mut Side, version: i16) {
    let mut append = set(LOGGERS, "1", "root", "INFO");
    append.resources[0].configs[0].config_operation = 2;
    for (case, request) in [
        ("an unknown logger", set(LOGGERS, "1", "colour", "INFO")),
        ("an unknown level", set(LOGGERS, "1", "root", "LOUD")),
        ("a level in lower case", set(LOGGERS, "1", "root", "info")),
        ("another broker's logger", set(LOGGERS, "9", "root", "INFO")),
        ("deleting the root logger", unset(LOGGERS, "1", "root")),
        ("appending to a logger", append),
        ("a level", set(LOGGERS, "1", "root", "WARN")),
        ("a level, only to check", set(LOGGERS, "1", "root", "TRACE").with_validate_only(true)),
    ] {
        side.ask(case, &request, version);
    }
}

fn settings(side: &mut Side, version: i16) {
    for (name, key, value) in [
        ("1", "max.connections", "-1"),
        ("", "max.connections.per.ip", "0"),
        ("1", "max.connections.per.ip.overrides", "127.0.0.1"),
        ("", "max.connection.creation.rate", "often"),
        ("1", "listener.name.plaintext.max.connections", "-1"),
        ("1", "log.cleaner.backoff.ms", "-1"),
        ("", "log.cleaner.dedupe.buffer.size", "1024"),
        ("1", "producer.id.expiration.ms", "0"),
        ("1", "ssl.keystore.location", "/a"),
        ("", "listener.name.ssl.ssl.keystore.location", "/a"),
    ] {
        side.ask(&format!("a wrong {key}"), &set(BROKER, name, key, value), version);
    }
    for (name, key) in [("1", "max.connections.per.ip"), ("", "log.cleaner.backoff.ms")] {
        let shown = describe_one(BROKER, "1", key).with_include_synonyms(true);
        for (request, is_set) in [(set(BROKER, name, key, "7000"), true), (unset(BROKER, name, key), false)] {
            side.ask(key, &request, version);
            until(key, || {
                (side.wire.call(&shown, 1).results[0].configs[0].value.as_deref() == Some("7000")) == is_set
            });
            side.ask(&format!("after a change to {key}"), &shown, 4);
        }
    }
}
