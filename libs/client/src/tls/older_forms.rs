//! OpenSSL's judgement, for X.509 v1, a host name in the CN alone, a self-signed certificate with the CA flag and,
//! where they are allowed, SHA-1 and short keys.

use std::net::IpAddr;
use std::sync::OnceLock;

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::Id;
use openssl::rsa::Padding;
use openssl::sign::{RsaPssSaltlen, Verifier};
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509PurposeId, X509Ref, X509StoreContext, X509StoreContextRef};
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::rejection::Fault;

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    /// With the name that it must have, if any.
    Server(Option<&'a ServerName<'a>>),
    Client,
}

#[derive(Debug)]
pub(super) struct OlderForms {
    authorities: Vec<CertificateDer<'static>>,
    /// Only when they are needed: the system has hundreds, and OpenSSL reads them slowly.
    parsed: OnceLock<Vec<X509>>,
    allows_weak: bool,
}

impl OlderForms {
    pub(super) fn new(authorities: Vec<CertificateDer<'static>>, allows_weak: bool) -> Self {
        Self { authorities, parsed: OnceLock::new(), allows_weak }
    }

    pub(super) fn chain(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        role: Role<'_>,
    ) -> Result<(), Error> {
        let fault = self.fault(own, chain, role).map_err(|_| CertificateError::BadEncoding)?;
        fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn fault(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        role: Role<'_>,
    ) -> Result<Option<Fault>, ErrorStack> {
        let mut wanted = X509VerifyParam::new()?;
        // As in Java, whatever is in the trust store is trusted, self-signed or not.
        wanted.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        match role {
            Role::Server(Some(ServerName::IpAddress(address))) => wanted.set_ip(IpAddr::from(*address))?,
            Role::Server(Some(name)) => wanted.set_host(name.to_str().trim_end_matches('.'))?,
            _ => {}
        }
        let mut store = X509StoreBuilder::new()?;
        store.set_param(&wanted)?;
        store.set_purpose(match role {
            Role::Server(_) => X509PurposeId::SSL_SERVER,
            Role::Client => X509PurposeId::SSL_CLIENT,
        })?;
        let parse = || self.authorities.iter().filter_map(|der| X509::from_der(der).ok()).collect();
        self.parsed.get_or_init(parse).iter().try_for_each(|authority| store.add_cert(authority.clone()))?;
        let (own, mut others) = (X509::from_der(own)?, Stack::new()?);
        chain.iter().try_for_each(|der| others.push(X509::from_der(der)?))?;
        X509StoreContext::new()?.init(&store.build(), &own, &others, |context| {
            Ok(match context.verify_cert()? {
                true => self.weakness(context),
                false => Some(Fault::of(context, &own, role)),
            })
        })
    }

    /// OpenSSL has no level that takes SHA-1 and refuses MD5.
    fn weakness(&self, context: &X509StoreContextRef) -> Option<Fault> {
        let Some(chain) = context.chain() else { return Some(Fault::Untrusted) };
        let of_signature = |certificate: &X509Ref| {
            let algorithm = certificate.signature_algorithm().object().nid();
            match algorithm.signature_algorithms().map(|parts| parts.digest) {
                // Ed25519 and RSA-PSS name no digest here.
                Some(Nid::SHA224 | Nid::SHA256 | Nid::SHA384 | Nid::SHA512 | Nid::UNDEF) => None,
                Some(Nid::SHA1) => (!self.allows_weak).then_some(Fault::Sha1),
                _ => Some(Fault::Algorithm(algorithm.long_name().unwrap_or("an unknown algorithm"))),
            }
        };
        // The last is trusted for being in the store, and not for its signature.
        let mut signed = chain.iter().take(chain.len().saturating_sub(1));
        chain.iter().find_map(|it| self.weakness_of_key(it)).or_else(|| signed.find_map(of_signature))
    }

    fn weakness_of_key(&self, certificate: &X509Ref) -> Option<Fault> {
        let Ok(key) = certificate.public_key() else { return Some(Fault::KeyBits(0)) };
        match key.security_bits() {
            112.. => None,
            80.. => (!self.allows_weak).then(|| Fault::WeakKey(key.bits())),
            _ => Some(Fault::KeyBits(key.bits())),
        }
    }

    /// Of a handshake, by a certificate whose chain has passed. rustls passes one without a look at its own key.
    pub(super) fn signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        use SignatureScheme::*;
        let own = X509::from_der(own).map_err(|_| CertificateError::BadEncoding)?;
        if let Some(fault) = self.weakness_of_key(&own) {
            return Err(fault.into());
        }
        let verify = || -> Result<bool, ErrorStack> {
            let key = own.public_key()?;
            let digest = match (key.id(), signed.scheme) {
                (Id::RSA, RSA_PKCS1_SHA256 | RSA_PSS_SHA256) | (Id::EC, ECDSA_NISTP256_SHA256) => {
                    MessageDigest::sha256()
                }
                (Id::RSA, RSA_PKCS1_SHA384 | RSA_PSS_SHA384) | (Id::EC, ECDSA_NISTP384_SHA384) => {
                    MessageDigest::sha384()
                }
                (Id::RSA, RSA_PKCS1_SHA512 | RSA_PSS_SHA512) | (Id::EC, ECDSA_NISTP521_SHA512) => {
                    MessageDigest::sha512()
                }
                (Id::ED25519, ED25519) => {
                    return Verifier::new_without_digest(&key)?.verify_oneshot(signed.signature(), message);
                }
                _ => return Ok(false),
            };
            let mut verifier = Verifier::new(digest, &key)?;
            if matches!(signed.scheme, RSA_PSS_SHA256 | RSA_PSS_SHA384 | RSA_PSS_SHA512) {
                verifier.set_rsa_padding(Padding::PKCS1_PSS)?;
                verifier.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
            }
            verifier.verify_oneshot(signed.signature(), message)
        };
        match verify() {
            Ok(true) => Ok(HandshakeSignatureValid::assertion()),
            _ => Err(CertificateError::BadSignature.into()),
        }
    }
}
