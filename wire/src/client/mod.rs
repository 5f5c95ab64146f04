//! A client's side of one connection to a broker, with TLS and SASL.

mod connection;
mod sasl;
mod tls;

pub use connection::{ClientError, Connection, ConnectionOptions};
pub use sasl::{Mechanism, Sasl, SaslError};
pub use tls::{CertificateDer, Identity, PemObject, PrivateKeyDer, Tls, TlsError};
