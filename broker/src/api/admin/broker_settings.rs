//! Changing what is stored for one broker, or for all.

use kafka_protocol::ResponseError;
use ottla_zk_schema::configs::Entity;
use ottla_zk_schema::session::Session;
use tokio::task::spawn_blocking;

use super::settings::{overrides, store};
use crate::api::Call;
use crate::api::outcome::{Outcome, Refusal, check_release, refusal};
use crate::api::services::AdminServices;
use crate::config::{Changeable, Overrides, encrypt, is_encrypted};

/// Kafka's code for any broker setting that it refuses.
fn invalid(why: impl std::fmt::Display) -> Refusal {
    refusal(ResponseError::InvalidRequest, format_args!("{why:#}"))
}

/// `named` are the keys that the request names, whether or not their values change.
pub(super) async fn change(
    call: &Call<'_, AdminServices>,
    session: &Session,
    entity: &Entity,
    validate_only: bool,
    named: Vec<String>,
    edit: impl Fn(&mut Overrides) -> Outcome<()>,
) -> Outcome<()> {
    let AdminServices { reconfigurer, topic_settings, version, .. } = call.services;
    check_release(*version, entity.since(), format_args!("the znode {}", entity.path()))?;
    let altering = reconfigurer.alter().await;
    topic_settings.load_defaults(session).await?;
    let before = overrides(session, entity).await?;
    let mut after = before.clone();
    edit(&mut after)?;
    // What another tool has stored is not this request's fault, and must not block its own removal.
    let mut encrypted = Overrides::new();
    for (key, value) in after.iter().filter(|(key, value)| before.get(*key) != Some(value)) {
        let stored = check(call.services, entity, key, value).await?;
        encrypted.extend(stored.map(|stored| (key.clone(), stored)));
    }
    after.extend(encrypted.clone());
    let removed = before.into_keys().filter(|key| !after.contains_key(key));
    let keys = named.into_iter().chain(removed).collect();
    let renewal = altering.prepare(entity, after, keys).await.map_err(invalid)?;

    let edit = |settings: &mut Overrides| edit(settings).map(|()| settings.extend(encrypted.clone()));
    store(call.peer.address, *version, session, entity, validate_only, edit).await?;
    if !validate_only {
        // The others follow in a moment. Here the client's next request already sees the change.
        topic_settings.load_defaults(session).await?;
        altering.follow(renewal).await;
    }
    Ok(())
}

/// A key that would be stored and then have no effect is refused. Gives a secret as it is to be stored.
async fn check(services: &AdminServices, entity: &Entity, key: &str, value: &str) -> Outcome<Option<String>> {
    let Some(changeable) = Changeable::of(key) else {
        return Err(invalid(format_args!("{key} cannot be changed while an Ottla broker runs")));
    };
    let shown = if is_encrypted(key) { key.into() } else { format!("{key}={value}") };
    let since = changeable.since(key, value);
    let (reconfigurer, entity) = (services.reconfigurer.clone(), entity.clone());
    let (key, value) = (key.to_owned(), value.to_owned());
    let checked = spawn_blocking(move || {
        changeable.check(&entity, reconfigurer.listeners(), &key, &value).map_err(invalid)?;
        let stored = is_encrypted(&key).then(|| encrypt(&reconfigurer.file(), &value)).transpose();
        stored.map_err(|why| {
            refusal(ResponseError::InvalidConfig, format_args!("{key} cannot be stored: {why}"))
        })
    });
    let stored = checked.await.map_err(|cause| refusal(ResponseError::UnknownServerError, cause))??;
    check_release(services.version, since, shown).map(|()| stored)
}
