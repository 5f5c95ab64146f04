//! Quotas, throttles, and moves between log directories. No quota is for the client that asks.

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterReplicaLogDirsRequest, DescribeClientQuotasRequest,
};
use ottla_tests::text;

use super::side::Side;
use crate::admin::requests::{BROKER, TOPIC, set};
use crate::operating::limits_with_kafka::move_to;
use crate::operating::quotas::quota;

const USER: &str = "user";
const CLIENT: &str = "client-id";

pub fn run(side: &mut Side) {
    side.cluster.create_topic("limited", 1, 1, &[]);
    for script in [alter_quotas, describe_quotas, throttles, log_dirs] {
        script(side);
    }
}

fn alter_quotas(side: &mut Side) {
    let (user, client) = ((USER, Some("CN=a b/*")), (CLIENT, Some("<default>")));
    let (produce, time) = (("producer_byte_rate", Some(1024.0)), ("request_percentage", Some(12.5)));
    for version in side.versions::<AlterClientQuotasRequest>() {
        for (case, request) in [
            ("a user", quota(&[user], &[produce, time, ("consumer_byte_rate", Some(1e15))])),
            ("a removal", quota(&[user], &[("request_percentage", None)])),
            ("a client id", quota(&[client], &[time])),
            ("both", quota(&[(USER, Some("u")), client], &[produce])),
            ("a default client id", quota(&[user, (CLIENT, None)], &[produce])),
            ("the default user", quota(&[(USER, None), client], &[produce])),
            ("only to validate", quota(&[(USER, Some("nobody"))], &[produce]).with_validate_only(true)),
            ("no entity", quota(&[], &[produce])),
            ("an empty name", quota(&[(USER, Some(""))], &[produce])),
            ("an unknown type", quota(&[("group", Some("g"))], &[produce])),
            ("an address with a user", quota(&[("ip", None), user], &[produce])),
            ("bytes for an address", quota(&[("ip", Some("127.0.0.2"))], &[produce])),
            ("an unknown key", quota(&[user], &[time, ("speed", Some(1.0))])),
            ("part of a byte", quota(&[user], &[("producer_byte_rate", Some(0.5))])),
            ("a rate of zero", quota(&[user], &[("producer_byte_rate", Some(0.0))]).with_validate_only(true)),
            (
                "mutations",
                quota(&[user], &[("controller_mutation_rate", Some(1.0))]).with_validate_only(true),
            ),
        ] {
            side.ask(case, &request, version);
        }
    }
}

fn describe_quotas(side: &mut Side) {
    let part = |kind: &str, how, name: Option<&str>| {
        ComponentData::default().with_entity_type(text(kind)).with_match_type(how).with_match(name.map(text))
    };
    let (exact, default, any) =
        (|kind, name| part(kind, 0, Some(name)), |kind| part(kind, 1, None), |kind| part(kind, 2, None));
    for (case, parts) in [
        ("all", vec![]),
        ("a user", vec![exact(USER, "CN=a b/*")]),
        ("any user", vec![any(USER)]),
        ("the default user", vec![default(USER)]),
        ("a client id", vec![exact(CLIENT, "<default>")]),
        ("the default client id", vec![default(CLIENT)]),
        ("both", vec![exact(USER, "u"), any(CLIENT)]),
        ("a stranger", vec![exact(USER, "nobody")]),
        ("any address", vec![any("ip")]),
        ("an address with a user", vec![any("ip"), any(USER)]),
        ("a type twice", vec![any(USER), any(USER)]),
        ("an unknown type", vec![any("group")]),
        ("no type", vec![any("")]),
    ] {
        for (version, strict) in
            side.versions::<DescribeClientQuotasRequest>().flat_map(|it| [(it, false), (it, true)])
        {
            let request =
                DescribeClientQuotasRequest::default().with_components(parts.clone()).with_strict(strict);
            side.ask(&format!("{case}, strict: {strict}"), &request, version);
        }
    }
}

fn throttles(side: &mut Side) {
    for value in ["*", "0:1, 1:2", "", "0", "0:1,*", "-1:1", "a:b"] {
        let request = set(TOPIC, "limited", "leader.replication.throttled.replicas", value);
        side.ask(&format!("the throttled replicas {value:?}"), &request, 1);
    }
    for key in ["follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second"] {
        for (name, value) in [("1", "1000"), ("", "0"), ("1", "-1"), ("1", "1.5"), ("", "fast")] {
            side.ask(&format!("a throttle of {value:?}"), &set(BROKER, name, key, value), 1);
        }
    }
}

fn log_dirs(side: &mut Side) {
    let here = side.cluster.brokers[0].data_folder().display().to_string();
    for version in side.versions::<AlterReplicaLogDirsRequest>() {
        for (case, request) in [
            ("where it is", move_to(&here, "limited", 0)),
            ("an unknown directory", move_to("/nowhere", "limited", 0)),
            ("a relative path", move_to("data", "limited", 0)),
            ("an unknown partition", move_to(&here, "limited", 7)),
            ("an unknown topic", move_to(&here, "nothing", 0)),
            ("nothing", AlterReplicaLogDirsRequest::default()),
        ] {
            side.ask(case, &request, version);
        }
    }
}
