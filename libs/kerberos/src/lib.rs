//! Kerberos logins from JAAS entries, through MIT's GSSAPI library.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

mod exchange;
mod folder;
mod identity;

use std::path::PathBuf;

pub use exchange::{Accepted, Acceptor, Client, Initiator, Login, is_first_token};
pub use folder::with_private_credentials;
pub use identity::{Identity, is_kerberos};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KerberosError {
    #[error("the keytab {} cannot be used: {cause}", file.display())]
    Keytab { file: PathBuf, cause: String },
    #[error("the keytab {} has no key for {principal}", file.display())]
    NoKey { file: PathBuf, principal: String },
    #[error("the ticket cache {} cannot be used, so run kinit: {cause}", file.display())]
    Cache { file: PathBuf, cause: String },
    #[error("cannot keep Kerberos tickets in {}, so set TMPDIR: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: String },
    #[error("{principal} cannot log in to Kerberos: {cause}")]
    Login { principal: String, cause: String },
    #[error("there is no Kerberos ticket for {service}: {cause}")]
    Ticket { service: String, cause: String },
    #[error("{0}")]
    Exchange(String),
}

impl KerberosError {
    /// Whether the KDC is away. The library's numbers for causes differ from run to run.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Login { cause, .. } | Self::Ticket { cause, .. } if cause.contains("any KDC"))
    }
}

/// The library's reason. Its details are kept for each thread, so this runs where the call did.
fn reason(error: libgssapi::error::Error) -> String {
    let text = error.to_string();
    // A general phrase comes first, and Kerberos's own follows in brackets.
    let own = text.split_once(" (").and_then(|(_, own)| own.strip_suffix(')')).filter(|_| error.minor != 0);
    own.unwrap_or(&text).chars().map(|c| if c.is_control() { ' ' } else { c }).take(400).collect()
}
