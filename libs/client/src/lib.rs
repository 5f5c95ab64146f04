//! A client's side of one connection to a broker, with TLS and SASL.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

mod connection;
mod rejection;
mod sasl;
pub mod scram;
mod tls;

pub use connection::{ClientError, Connection, ConnectionOptions, dial};
pub use rejection::Rejection;
pub use sasl::{Mechanism, Sasl, SaslError};
pub use tls::{Tls, TlsError};
