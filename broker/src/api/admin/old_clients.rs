//! The clients that Kafka 4 would not serve, for the migrator's survey. They are given as values of one of the broker's
//! settings, and only to a request that names it, so they need no port, login or ACL of their own.

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use ottla_server::traffic::Traffic;
use serde_json::json;

pub(super) const KEY: &str = "ottla.old.clients";

/// The first says how far back the list goes.
pub(super) fn entries(traffic: &Traffic) -> impl Iterator<Item = DescribeConfigsResourceResult> {
    let clients = traffic.old_clients().into_iter().map(|(it, seen)| {
        json!({
            "client": it.client_id,
            "address": it.address,
            "request": it.request,
            "version": it.version,
            "last_seen": seen,
        })
    });
    std::iter::once(json!({ "since": traffic.old_clients_since() })).chain(clients).map(|value| {
        DescribeConfigsResourceResult::default()
            .with_name(KEY.into())
            .with_value(Some(value.to_string().into()))
            .with_read_only(true)
            .with_documentation(None)
    })
}
