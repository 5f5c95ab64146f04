//! TLS, SASL, ACLs and limits, on Ottla and beside Apache Kafka.

mod clients;
mod limits;
mod providers;
mod refusals;
mod zookeeper;

use ottla_tests::Znodes;
use serde_json::json;

pub const AUTHORIZER: (&str, &str) = ("authorizer.class.name", "kafka.security.authorizer.AclAuthorizer");
pub const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

/// As `kafka-acls` writes them, but with no notice. `resource` is such as `Topic/t`.
pub fn allow(znodes: &Znodes, resource: &str, principal: &str, operations: &[&str]) {
    let entry = |operation| json!({"principal": principal, "permissionType": "Allow", "operation": operation, "host": "*"});
    let acls: Vec<_> = operations.iter().map(entry).collect();
    znodes.set(&format!("/kafka-acl/{resource}"), json!({"version": 1, "acls": acls}).to_string());
}
