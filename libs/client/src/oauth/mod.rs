//! SASL OAUTHBEARER (RFC 7628): getting a token, and checking one.

mod endpoint;
mod keys;
mod source;
mod validator;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;
pub use source::TokenSource;
pub use validator::{Bearer, Validator};

use crate::{Find, SettingError};

/// None holds a token or a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("cannot reach {endpoint}: {cause}")]
    Away { endpoint: String, cause: String },
    #[error("{endpoint} cannot be used: {cause}")]
    Unusable { endpoint: String, cause: String },
}

/// The header, at 0, or the claims of a JWT, unchecked.
fn part(token: &str, index: usize) -> Option<Value> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(index)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&bytes).ok().filter(Value::is_object)
}

fn seconds_now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn text(find: Find, name: &str) -> Option<String> {
    find(name).map(|(_, value)| value).filter(|value| !value.is_empty())
}

fn number(find: Find, name: &str, default: u32) -> Result<u32, SettingError> {
    let Some((key, value)) = find(name) else { return Ok(default) };
    let number = value.parse::<u64>().map(|it| it.try_into().unwrap_or(u32::MAX));
    number.map_err(|_| SettingError::Key { key, problem: "it must be a whole number".into() })
}

/// Whether the key names Kafka's class for unsigned tokens. `role` is "Login" or "Validator".
fn names_unsecured_class(find: Find, name: &str, role: &str) -> Result<bool, SettingError> {
    let Some((key, class)) = find(name).filter(|(_, class)| !class.is_empty()) else { return Ok(false) };
    let own = class.strip_prefix("org.apache.kafka.common.security.oauthbearer.");
    let own = own.and_then(|rest| rest.rsplit('.').next()?.strip_suffix(&format!("{role}CallbackHandler")));
    match own {
        Some("OAuthBearer") => Ok(false),
        Some("OAuthBearerUnsecured") => Ok(true),
        _ => {
            let problem =
                format!("Ottla runs no Java, and does only what OAuthBearer{role}CallbackHandler does");
            Err(SettingError::Key { key, problem })
        }
    }
}
