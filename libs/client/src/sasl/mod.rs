//! Logging in to a broker with SASL.

mod login;
mod settings;
mod steps;

use std::fmt;
use std::sync::Arc;

pub(crate) use login::Opening;
pub use login::{Renewal, Transport};
pub use settings::{Find, SettingError};
pub use steps::{Next, Steps};

use crate::oauth::{TokenError, TokenSource};
use crate::scram::Hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    Gssapi,
    OauthBearer,
}

impl Mechanism {
    pub const ALL: [Self; 5] =
        [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::Gssapi, Self::OauthBearer];

    /// `None` but for SCRAM.
    pub fn hash(self) -> Option<Hash> {
        match self {
            Self::ScramSha256 => Some(Hash::Sha256),
            Self::ScramSha512 => Some(Hash::Sha512),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::Gssapi => "GSSAPI",
            Self::OauthBearer => "OAUTHBEARER",
        }
    }

    /// Its class in JAAS, without the package.
    pub fn module(self) -> &'static str {
        match self {
            Self::Plain => "PlainLoginModule",
            Self::ScramSha256 | Self::ScramSha512 => "ScramLoginModule",
            Self::Gssapi => "Krb5LoginModule",
            Self::OauthBearer => "OAuthBearerLoginModule",
        }
    }
}

#[derive(Clone)]
pub struct Sasl {
    pub mechanism: Mechanism,
    pub credential: Credential,
}

#[derive(Clone)]
pub enum Credential {
    Password { user: String, password: String },
    Kerberos(ottla_kerberos::Login),
    Token(Arc<TokenSource>),
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("this listener does not take SASL {wanted}; it offers {offered:?}")]
    Mechanism { wanted: &'static str, offered: Vec<String> },
    #[error("the broker refused the user name or password")]
    Refused,
    #[error("the broker refused the {0}; its log says why")]
    NotAccepted(&'static str),
    #[error("the broker's SCRAM challenge is malformed, or asks for too few or too many iterations")]
    Challenge,
    #[error("the broker could not prove that it knows the password")]
    Impostor,
    #[error(transparent)]
    Kerberos(#[from] ottla_kerberos::KerberosError),
    #[error(transparent)]
    Token(#[from] TokenError),
}

impl SaslError {
    /// Whether a KDC or token server may just be away.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Kerberos(error) => error.may_pass(),
            Self::Token(error) => matches!(error, TokenError::Away { .. }),
            _ => false,
        }
    }
}
