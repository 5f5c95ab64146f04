//! DescribeUserScramCredentials, v0. It tells mechanisms and iterations, of all users if none is named.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};
use kafka_protocol::protocol::StrBytes;

use super::SCRAM_MECHANISMS;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, code_and_message, distinct, refusal};
use crate::api::services::SecurityServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: &Call<'_, SecurityServices>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let found = describe(call, request.users.into_iter().flatten().map(|user| user.name).collect()).await;
    let (code, message) = code_and_message(&found);
    let response =
        DescribeUserScramCredentialsResponse::default().with_error_code(code).with_error_message(message);
    response.with_results(found.unwrap_or_default())
}

async fn describe(
    call: &Call<'_, SecurityServices>,
    mut names: Vec<StrBytes>,
) -> Outcome<Vec<DescribeUserScramCredentialsResult>> {
    call.on_cluster(Operation::Describe)?;
    let known = Access::new(&call.services.znodes)
        .with(|session| async move { Ok(call.services.users.reload(&session).await?) })
        .await?;
    if names.is_empty() {
        names = known.keys().cloned().map(Into::into).collect();
    }
    let results = distinct(&names, Clone::clone).into_iter().map(|(name, once)| {
        let found = match known.get(name.as_str()) {
            _ if once.is_err() => Err(refusal(ResponseError::DuplicateResource, "the user is named twice")),
            found => found
                .ok_or_else(|| refusal(ResponseError::ResourceNotFound, "the user has no SCRAM credential")),
        };
        let infos = SCRAM_MECHANISMS.iter().filter_map(|(number, mechanism)| {
            let iterations = found.as_ref().ok()?.get(&mechanism.hash()?)?.iterations.try_into().ok()?;
            Some(CredentialInfo::default().with_mechanism(*number).with_iterations(iterations))
        });
        let (code, message) = code_and_message(&found);
        let result =
            DescribeUserScramCredentialsResult::default().with_user(name.clone()).with_error_code(code);
        result.with_error_message(message).with_credential_infos(infos.collect())
    });
    Ok(results.collect())
}
