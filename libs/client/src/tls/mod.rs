//! TLS towards a broker, and what both ends make of the other's certificate.

mod older_forms;
mod rejection;
mod trust;

use std::sync::Arc;

use ottla_settings::own_key::{self, KeyError};
use ottla_settings::ssl::Ssl;
pub use rejection::Rejection;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{self, ClientConfig, crypto};
pub use trust::Trust;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("none of the trusted certificates is usable")]
    NoAuthority,
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Rejected(#[from] rustls::Error),
}

#[derive(Clone)]
pub struct Tls(TlsConnector);

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tls")
    }
}

impl Tls {
    /// The broker's certificate must come from one of the authorities, whether or not its name is checked.
    pub fn new(ssl: Ssl) -> Result<Self, TlsError> {
        let verifier = Trust::new(ssl.authorities(), ssl.allows_weak)?.in_servers(ssl.checks_host_name);
        let builder = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let config = match &ssl.identity {
            Some(identity) => {
                let own = SingleCertAndKey::from(own_key::load(identity, ssl.allows_weak)?);
                builder.with_client_cert_resolver(Arc::new(own))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config).into()))
    }

    /// `address` is `host:port`.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &str,
        stream: S,
    ) -> std::io::Result<TlsStream<S>> {
        let name = ServerName::try_from(crate::host_of(address).to_owned()).map_err(std::io::Error::other)?;
        self.0.connect(name, stream).await
    }
}
