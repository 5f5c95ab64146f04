//! Requests about logins, credentials and ACLs.

mod acl_filter;
pub mod alter_user_scram_credentials;
pub mod create_acls;
pub mod delete_acls;
pub mod describe_acls;
pub mod describe_user_scram_credentials;
pub mod sasl_authenticate;
pub mod sasl_handshake;

use kafka_protocol::ResponseError;
use ottla_client::Mechanism;

use super::Call;
use super::access::Operation;
use super::outcome::{Outcome, refusal};
use super::services::SecurityServices;
use crate::security::Authorizer;

/// By the numbers that they have in requests.
const SCRAM_MECHANISMS: [(i8, Mechanism); 2] = [(1, Mechanism::ScramSha256), (2, Mechanism::ScramSha512)];

fn authorizer<'a>(call: &Call<'a, SecurityServices>, needed: Operation) -> Outcome<&'a Authorizer> {
    call.on_cluster(needed)?;
    call.authorizer.ok_or_else(|| {
        refusal(ResponseError::SecurityDisabled, "authorizer.class.name is not set on this broker")
    })
}
