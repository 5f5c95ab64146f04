//! The broker's side of one SASL exchange.

use std::time::Duration;

use ottla_client::Mechanism;
use ottla_client::oauth::{Bearer, Validator};
use ottla_client::scram::{self, same_secret};
use ottla_kerberos::{Accepted, Acceptor, Identity};
use ottla_operations::excerpt;
use ottla_server::config::LocalRules;

use super::Users;
use crate::config::SaslSettings;

/// All that RFC 7628, and Kafka, tell a client.
const INVALID_TOKEN: &str = r#"{"status":"invalid_token"}"#;

pub enum Exchange {
    Chosen(Mechanism),
    Scram(Box<scram::Server>),
    Kerberos(Acceptor),
    /// The client has been told, and must answer before it is refused.
    Doomed(Refusal),
}

pub enum Step {
    Challenge(Exchange, Vec<u8>),
    Welcome(Welcome),
}

pub struct Welcome {
    pub user: String,
    /// Kerberos has none, not even an empty one.
    pub last_word: Option<Vec<u8>>,
    /// Until the credential expires.
    pub left: Option<Duration>,
}

pub struct Refusal {
    /// For the log.
    pub cause: String,
    /// For the client. With none it is only cut off, and so tries again.
    pub told: Option<&'static str>,
}

impl Refusal {
    fn malformed() -> Self {
        Self { cause: "its SASL message is malformed".into(), told: Some("the SASL message is malformed") }
    }

    fn of_password(user: &str) -> Self {
        let cause = format!("there is no user {} with that password", excerpt(user));
        Self { cause, told: Some("wrong user name or password") }
    }
}

impl Exchange {
    pub async fn step(self, token: &[u8], settings: &SaslSettings, users: &Users) -> Result<Step, Refusal> {
        let text = || str::from_utf8(token).map_err(|_| Refusal::malformed());
        match (self, settings.kerberos.as_deref(), &settings.tokens) {
            (Self::Chosen(Mechanism::Plain), ..) => plain(text()?, settings),
            (Self::Chosen(Mechanism::Gssapi), Some(own), _) => kerberos(own, None, token).await,
            (Self::Kerberos(so_far), Some(own), _) => kerberos(own, Some(so_far), token).await,
            (Self::Chosen(Mechanism::OauthBearer), _, Some(validator)) => bearer(text()?, validator).await,
            (Self::Chosen(mechanism), ..) => {
                let (hash, nonce) = (mechanism.hash().ok_or_else(Refusal::malformed)?, uuid::Uuid::new_v4());
                let credential = |user: &str| users.credential(user, hash);
                let server = scram::Server::new(hash, text()?, &nonce.simple().to_string(), credential);
                let server = server.ok_or_else(Refusal::malformed)?;
                let challenge = server.challenge.clone().into();
                Ok(Step::Challenge(Self::Scram(server.into()), challenge))
            }
            (Self::Scram(server), ..) => {
                let last_word = server.verify(text()?).ok_or_else(|| Refusal::of_password(&server.user))?;
                Ok(Step::Welcome(Welcome {
                    user: server.user,
                    last_word: Some(last_word.into()),
                    left: None,
                }))
            }
            (Self::Doomed(refusal), ..) => Err(refusal),
            (Self::Kerberos(_), None, _) => Err(Refusal::malformed()),
        }
    }
}

/// The token is whom to act for, the user and the password, with a zero between them.
fn plain(token: &str, settings: &SaslSettings) -> Result<Step, Refusal> {
    let [acting_for, user, password] = token.splitn(3, '\0').collect::<Vec<_>>()[..] else {
        return Err(Refusal::malformed());
    };
    let expected = settings.passwords.get(user).map_or("", String::as_str);
    let is_right = same_secret(expected.as_bytes(), password.as_bytes()) && !password.is_empty();
    if is_right && (acting_for.is_empty() || acting_for == user) {
        Ok(Step::Welcome(Welcome { user: user.into(), last_word: Some(Vec::new()), left: None }))
    } else {
        Err(Refusal::of_password(user))
    }
}

async fn kerberos(
    (identity, rules): &(Identity, LocalRules),
    so_far: Option<Acceptor>,
    token: &[u8],
) -> Result<Step, Refusal> {
    let refusal = |cause: String| {
        // Kafka lets a client try again after these.
        let may_pass = ["replay", "not yet valid"].iter().any(|words| cause.contains(words));
        let told = (!may_pass).then_some("the Kerberos ticket was not accepted");
        Refusal { cause: format!("its Kerberos ticket is refused: {cause}"), told }
    };
    match identity.accept(so_far, token.into()).await.map_err(|error| refusal(error.to_string()))? {
        Accepted::NotYet(acceptor, token) => Ok(Step::Challenge(Exchange::Kerberos(acceptor), token)),
        Accepted::Client(client) => Ok(Step::Welcome(Welcome {
            user: rules.apply(&client).map_err(refusal)?,
            last_word: None,
            left: None,
        })),
    }
}

/// The message is `n,a=ACTING_FOR,` and then pairs, each after a byte of 1. Any but `auth` is passed over.
async fn bearer(message: &str, validator: &Validator) -> Result<Step, Refusal> {
    let mut parts = message.split('\x01');
    let header = parts.next().and_then(|header| header.strip_prefix("n,")?.strip_suffix(','));
    let auth = parts.find_map(|pair| pair.strip_prefix("auth=")?.split_once(' '));
    let auth = auth.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let (header, (_, token)) = header.zip(auth).ok_or_else(Refusal::malformed)?;
    let acting_for = header.strip_prefix("a=").map(|name| name.replace("=2C", ",").replace("=3D", "="));
    let cause = match validator.check(token.trim()).await {
        Ok(Bearer { user, left }) if acting_for.is_none_or(|other| other == user) => {
            return Ok(Step::Welcome(Welcome { user, last_word: Some(Vec::new()), left: Some(left) }));
        }
        Ok(Bearer { user, .. }) => format!("is that of {}, and it asks to act for another", excerpt(&user)),
        Err(cause) => cause,
    };
    let refusal = Refusal { cause: format!("its token {cause}"), told: Some(INVALID_TOKEN) };
    Ok(Step::Challenge(Exchange::Doomed(refusal), INVALID_TOKEN.into()))
}
