//! A login from JAAS entries and the `sasl.*` keys.

use ottla_kerberos::{Identity, Login, is_kerberos};
use ottla_settings::jaas::Entry;

use super::{Credential, Mechanism, Sasl};
use crate::oauth::TokenSource;

const SERVICE_NAME: &str = "sasl.kerberos.service.name";

/// Is asked for keys such as `sasl.kerberos.service.name`, and gives the key as it was spelled, and its value.
pub type Find<'a> = &'a mut dyn FnMut(&str) -> Option<(String, String)>;

/// None shows a value.
#[derive(Debug, PartialEq, Eq)]
pub enum SettingError {
    /// What is wrong with the JAAS entry.
    Entry(String),
    Key {
        key: String,
        problem: String,
    },
}

impl From<&str> for SettingError {
    fn from(problem: &str) -> Self {
        Self::Entry(problem.into())
    }
}

impl Sasl {
    /// The mechanism's own entry counts. Java pools the passwords of a section, so for those any will do.
    pub fn read(mechanism: Mechanism, entries: &[Entry], find: Find) -> Result<Self, SettingError> {
        let own = entries.iter().find(|entry| entry.module.ends_with(mechanism.module()));
        let credential = match mechanism {
            Mechanism::Gssapi => {
                let needed = "Kerberos (GSSAPI, the default mechanism) needs a Krb5LoginModule";
                Credential::Kerberos(kerberos(
                    entries.iter().find(|it| is_kerberos(it)).ok_or(needed)?,
                    find,
                )?)
            }
            Mechanism::OauthBearer => {
                let entry = own.ok_or("OAUTHBEARER needs an OAuthBearerLoginModule")?;
                Credential::Token(TokenSource::read(entry, find)?.into())
            }
            _ => {
                let login = own.into_iter().chain(entries).find_map(Entry::user_and_password);
                let form = "it must be like: some.LoginModule required username=\"...\" password=\"...\";";
                let (user, password) = login.ok_or(form)?;
                Credential::Password { user, password }
            }
        };
        Ok(Self { mechanism, credential })
    }
}

fn kerberos(entry: &Entry, find: Find) -> Result<Login, SettingError> {
    let service = match (entry.options.get("serviceName"), find(SERVICE_NAME)) {
        (Some(option), Some((key, value))) if *option != value => {
            return Err(SettingError::Key { key, problem: "it is not the serviceName that JAAS has".into() });
        }
        (_, Some((_, value))) => value,
        (Some(option), None) => option.clone(),
        (None, None) => {
            return Err(SettingError::Entry(format!("it needs a serviceName, or {SERVICE_NAME}")));
        }
    };
    let kinit = find("sasl.kerberos.kinit.cmd").map(|(_, value)| value);
    Ok(Login { identity: Identity::of(entry, kinit)?, service, host: None })
}
