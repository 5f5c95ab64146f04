//! AlterUserScramCredentials, v0. For the controller. A user's changes are made together or not at all.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_client::scram::Credential;
use ottla_zk_schema::configs::{self, Entity};

use super::SCRAM_MECHANISMS;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::admin::{check_controller, store_settings};
use crate::api::outcome::{Access, Outcome, code_and_message, refusal};
use crate::api::services::SecurityServices;
use crate::config::Overrides;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

/// Kafka's bounds.
const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

/// A mechanism's number, and its new credential or none.
type Change<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

pub async fn handle(
    call: &Call<'_, SecurityServices>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut by_user = BTreeMap::<&StrBytes, Vec<Change>>::new();
    request.deletions.iter().for_each(|it| by_user.entry(&it.name).or_default().push((it.mechanism, None)));
    request
        .upsertions
        .iter()
        .for_each(|it| by_user.entry(&it.name).or_default().push((it.mechanism, Some(it))));
    let (mut access, mut response) =
        (Access::new(&call.services.znodes), AlterUserScramCredentialsResponse::default());
    for (user, changes) in by_user {
        let (code, message) = code_and_message(&alter(call, &mut access, user, &changes).await);
        let result = AlterUserScramCredentialsResult::default().with_user(user.clone());
        response.results.push(result.with_error_code(code).with_error_message(message));
    }
    response
}

async fn alter(
    call: &Call<'_, SecurityServices>,
    access: &mut Access<'_>,
    user: &str,
    changes: &[Change<'_>],
) -> Outcome<()> {
    call.on_cluster(Operation::Alter)?;
    check_controller(&call.services.controller)?;
    let unacceptable = |why: &str| refusal(ResponseError::UnacceptableCredential, why);
    let entity =
        &Entity::Other(configs::user(user).map_err(|_| unacceptable("that cannot be a user's name"))?);
    let mut texts = BTreeMap::new();
    for (number, new) in changes {
        let known = SCRAM_MECHANISMS
            .iter()
            .find(|(it, _)| it == number)
            .and_then(|(_, it)| Some((it.name(), it.hash()?)));
        let (name, hash) = known.ok_or(ResponseError::UnsupportedSaslMechanism)?;
        let text = new.map(|new| {
            let iterations = new.iterations.try_into().ok().filter(|count| ITERATIONS.contains(count));
            let iterations =
                iterations.ok_or_else(|| unacceptable("iterations must be from 4096 to 16384"))?;
            Outcome::Ok(Credential::new(hash, &new.salted_password, &new.salt, iterations).to_text())
        });
        if texts.insert(name, text.transpose()?).is_some() {
            return Err(refusal(ResponseError::DuplicateResource, "a credential is changed twice"));
        }
    }
    let edit = |settings: &mut Overrides| {
        texts.iter().try_for_each(|(name, text)| match text {
            Some(text) => {
                settings.insert((*name).into(), text.clone());
                Ok(())
            }
            None => settings.remove(*name).map(drop).ok_or(ResponseError::ResourceNotFound.into()),
        })
    };
    let stored = access.with(|session| async move {
        store_settings(call.peer.address, call.services.version, &session, entity, false, edit).await?;
        Ok(call.services.users.reload(&session).await?)
    });
    stored.await.map(drop)
}
