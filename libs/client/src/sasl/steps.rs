//! The tokens that a client sends, for each mechanism.

use ottla_kerberos::Initiator;

use super::{Credential, Sasl, SaslError};
use crate::scram;

/// What the broker's next token must be.
pub enum Steps<'a> {
    Empty,
    ScramChallenge { client: scram::Client, password: &'a str },
    ScramVerdict(String),
    Kerberos(Initiator),
}

pub enum Next {
    Token(Vec<u8>),
    /// A token that has no answer of its own.
    Last(Vec<u8>),
    Done,
}

impl Sasl {
    /// Gives the first token for the broker at `host`.
    pub async fn begin(&self, host: &str) -> Result<(Steps<'_>, Vec<u8>), SaslError> {
        Ok(match (&self.credential, self.mechanism.hash()) {
            (Credential::Password { user, password }, None) => {
                (Steps::Empty, format!("\0{user}\0{password}").into())
            }
            (Credential::Password { user, password }, Some(hash)) => {
                let client = scram::Client::new(hash, user, uuid::Uuid::new_v4().simple().to_string());
                let first = client.first_message().into();
                (Steps::ScramChallenge { client, password }, first)
            }
            (Credential::Kerberos(login), _) => {
                let (initiator, first) = login.begin(host).await?;
                (Steps::Kerberos(initiator), first)
            }
            (Credential::Token(source), _) => (Steps::Empty, source.first_message().await?.into()),
        })
    }

    pub(super) fn refusal(&self) -> SaslError {
        match self.credential {
            Credential::Password { .. } => SaslError::Refused,
            Credential::Kerberos(_) => SaslError::NotAccepted("Kerberos ticket"),
            Credential::Token(_) => SaslError::NotAccepted("token"),
        }
    }
}

impl Steps<'_> {
    pub fn next(&mut self, token: &[u8]) -> Result<Next, SaslError> {
        match self {
            Self::Empty if token.is_empty() => Ok(Next::Done),
            // OAUTHBEARER's refusal, which must be acknowledged.
            Self::Empty => Ok(Next::Token(vec![1])),
            Self::ScramChallenge { client, password } => {
                let (proof, verdict) = client.prove(password, token).ok_or(SaslError::Challenge)?;
                *self = Self::ScramVerdict(verdict);
                Ok(Next::Token(proof.into()))
            }
            Self::ScramVerdict(expected) => {
                let is_right = token.split(|byte| *byte == b',').next() == Some(expected.as_bytes());
                if is_right { Ok(Next::Done) } else { Err(SaslError::Impostor) }
            }
            Self::Kerberos(initiator) => {
                let (answer, is_last) = initiator.step(token)?;
                Ok(if is_last { Next::Last(answer) } else { Next::Token(answer) })
            }
        }
    }
}
