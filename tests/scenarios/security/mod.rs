//! TLS, SASL, ACLs and limits, on Ottla and beside Apache Kafka.

mod clients;
pub mod kerberos;
mod limits;
mod oauth;
mod providers;
mod refusals;
mod zookeeper;

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use ottla_tests::{Broker, Wire, Znodes, text, until};
use serde_json::json;

pub const AUTHORIZER: (&str, &str) = ("authorizer.class.name", "kafka.security.authorizer.AclAuthorizer");
pub const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
pub const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

/// As `kafka-acls` writes them, but with no notice. `resource` is such as `Topic/t`.
pub fn allow(znodes: &Znodes, resource: &str, principal: &str, operations: &[&str]) {
    let entry = |operation| json!({"principal": principal, "permissionType": "Allow", "operation": operation, "host": "*"});
    let acls: Vec<_> = operations.iter().map(entry).collect();
    znodes.set(&format!("/kafka-acl/{resource}"), json!({"version": 1, "acls": acls}).to_string());
}

/// Shakes hands, and sends the first token.
fn begin_login(wire: &mut Wire, mechanism: &str, token: &[u8]) -> std::io::Result<SaslAuthenticateResponse> {
    assert_eq!(
        wire.try_call(&SaslHandshakeRequest::default().with_mechanism(text(mechanism)), 1)?.error_code,
        0
    );
    wire.try_call(&SaslAuthenticateRequest::default().with_auth_bytes(token.to_vec().into()), 1)
}

/// Adds the listener SASL_PLAINTEXT, on its spare address.
pub fn add_sasl_listener(broker: &mut Broker) {
    broker.set(
        "listeners",
        format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", broker.address(), broker.spare_address()),
    );
}

#[track_caller]
fn await_log(broker: &Broker, phrase: &str) {
    until(&format!("the log to say {phrase:?}"), || broker.log_of_last_run().contains(phrase));
}
