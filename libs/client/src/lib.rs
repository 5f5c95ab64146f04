//! A client's side of one connection to a broker, with TLS and SASL.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

mod connection;
pub mod oauth;
mod sasl;
pub mod scram;
mod tls;

pub use connection::{ClientError, Connection, ConnectionOptions, Dialed, dial};
pub use sasl::{Credential, Find, Mechanism, Next, Renewal, Sasl, SaslError, SettingError, Steps, Transport};
pub use tls::{Rejection, Tls, TlsError, Trust};

/// Of `host:port`.
fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}
