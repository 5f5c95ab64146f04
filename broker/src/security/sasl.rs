//! The broker's side of one SASL exchange. No I/O.

use ottla_client::Mechanism;
use ottla_client::scram::{self, same_secret};

use super::Users;
use crate::config::SaslSettings;

pub enum Exchange {
    Chosen(Mechanism),
    Challenged(Box<scram::Server>),
}

pub enum Step {
    Challenge(String),
    Welcome {
        user: String,
        last_word: String,
    },
    /// With the name that was claimed, for the log.
    Refused(Option<String>),
}

impl Exchange {
    pub fn step(&mut self, token: &[u8], settings: &SaslSettings, users: &Users) -> Step {
        let Ok(token) = str::from_utf8(token) else { return Step::Refused(None) };
        let hash = match self {
            Self::Chosen(mechanism) => mechanism.hash(),
            Self::Challenged(server) => {
                return match server.verify(token) {
                    Some(last_word) => Step::Welcome { user: server.user.clone(), last_word },
                    None => Step::Refused(Some(server.user.clone())),
                };
            }
        };
        let Some(hash) = hash else { return plain(token, settings) };
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        let Some(server) = scram::Server::new(hash, token, &nonce, |user| users.credential(user, hash))
        else {
            return Step::Refused(None);
        };
        let challenge = server.challenge.clone();
        *self = Self::Challenged(server.into());
        Step::Challenge(challenge)
    }
}

/// The token is whom to act for, the user and the password, with a zero between them.
fn plain(token: &str, settings: &SaslSettings) -> Step {
    let [acting_for, user, password] = token.splitn(3, '\0').collect::<Vec<_>>()[..] else {
        return Step::Refused(None);
    };
    let expected = settings.passwords.get(user).map_or("", String::as_str);
    let is_right = same_secret(expected.as_bytes(), password.as_bytes()) && !password.is_empty();
    if is_right && (acting_for.is_empty() || acting_for == user) {
        Step::Welcome { user: user.into(), last_word: String::new() }
    } else {
        Step::Refused(Some(user.into()))
    }
}
