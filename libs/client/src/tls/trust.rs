//! Whether the other end's certificate is good. rustls judges first, and OpenSSL has the last word on what it
//! refuses: each takes some forms that Java takes and the other does not.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{
    DigitallySignedStruct, DistinguishedName, Error, ProtocolVersion, RootCertStore, SignatureScheme,
};

use super::TlsError;
use super::older_forms::{OlderForms, Role};

#[derive(Debug)]
pub struct Trust {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
    older: OlderForms,
}

impl Trust {
    pub fn new(authorities: Vec<CertificateDer<'static>>, allows_weak: bool) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        if roots.is_empty() {
            return Err(TlsError::NoAuthority);
        }
        let algorithms = crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        Ok(Self { roots: roots.into(), algorithms, older: OlderForms::new(authorities, allows_weak) })
    }

    /// Kafka checked no host name by default until 2.0.
    pub(super) fn in_servers(self, checks_host_name: bool) -> Arc<dyn ServerCertVerifier> {
        Arc::new(Servers { trust: self, checks_host_name })
    }

    pub fn in_clients(self, is_required: bool) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        let provider = crypto::aws_lc_rs::default_provider().into();
        let usual = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider).build();
        Ok(Arc::new(Clients { usual: usual.map_err(|_| TlsError::NoAuthority)?, trust: self, is_required }))
    }

    fn signature(
        &self,
        version: ProtocolVersion,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let usual = match version {
            ProtocolVersion::TLSv1_2 => {
                crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
            }
            _ => crypto::verify_tls13_signature(message, own, signed, &self.algorithms),
        };
        match usual {
            // A scheme that the version forbids is another kind of error, and stands.
            Err(Error::InvalidCertificate(_)) => self.older.signature(message, own, signed),
            other => other,
        }
    }
}

/// The part that the traits for the two ends have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.trust.signature(ProtocolVersion::TLSv1_2, message, own, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.trust.signature(ProtocolVersion::TLSv1_3, message, own, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
struct Servers {
    trust: Trust,
    checks_host_name: bool,
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (Trust { roots, algorithms, older }, name) = (&self.trust, self.checks_host_name.then_some(name));
        let usual = ParsedCertificate::try_from(own).and_then(|own| {
            verify_server_cert_signed_by_trust_anchor(&own, roots, chain, now, algorithms.all)?;
            name.map_or(Ok(()), |name| verify_server_name(&own, name))
        });
        usual
            .or_else(|_| older.chain(own, chain, Role::Server(name)))
            .map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[derive(Debug)]
struct Clients {
    trust: Trust,
    usual: Arc<dyn ClientCertVerifier>,
    is_required: bool,
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let older =
            |_| self.trust.older.chain(own, chain, Role::Client).map(|()| ClientCertVerified::assertion());
        self.usual.verify_client_cert(own, chain, now).or_else(older)
    }

    verify_signatures!();
}
