//! A key store's key and chain, ready to sign handshakes.

use std::sync::Arc;

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Padding;
use openssl::sign::RsaPssSaltlen;
use openssl::x509::X509;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

use crate::keystore::Identity;
use crate::ssl::ALLOW_WEAK;

const USABLE_KEYS: &str = "Ottla takes RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, and Ed25519";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("its RSA key has {0} bits, which is too weak unless {ALLOW_WEAK}=true")]
    Weak(u32),
    #[error("its RSA key has {0} bits; {USABLE_KEYS}")]
    RsaBits(u32),
    #[error("its key is DSA; {USABLE_KEYS}")]
    Dsa,
    #[error("its key is damaged or of another kind; {USABLE_KEYS}")]
    Other,
    #[error("its key does not belong to its first certificate")]
    Mismatch,
    #[error("its certificate cannot be read")]
    Certificate,
}

/// OpenSSL matches the key with the certificate, as rustls cannot read X.509 v1.
pub fn load((chain, der): &Identity, allows_weak: bool) -> Result<CertifiedKey, KeyError> {
    let public = chain.first().and_then(|own| X509::from_der(own).ok()?.public_key().ok());
    let public = public.ok_or(KeyError::Certificate)?;
    let key = PKey::private_key_from_der(der.secret_der()).map_err(|_| KeyError::Other)?;
    if !public.public_eq(&key) {
        return Err(KeyError::Mismatch);
    }
    let signing = match (key.id(), key.bits()) {
        (Id::RSA, 1024..2048) if allows_weak => Arc::new(ShortRsa(key)),
        (Id::RSA, bits @ 1024..2048) => return Err(KeyError::Weak(bits)),
        (Id::RSA, bits @ (..1024 | 8193..)) => return Err(KeyError::RsaBits(bits)),
        (Id::DSA, _) => return Err(KeyError::Dsa),
        _ => any_supported_type(der).map_err(|_| KeyError::Other)?,
    };
    Ok(CertifiedKey::new(chain.clone(), signing))
}

/// A key that rustls's own cryptography will not use.
#[derive(Debug)]
struct ShortRsa(PKey<Private>);

#[derive(Debug)]
struct ShortRsaSigner(PKey<Private>, SignatureScheme);

impl SigningKey for ShortRsa {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let ours = [SignatureScheme::RSA_PSS_SHA256, SignatureScheme::RSA_PKCS1_SHA256];
        let scheme = ours.into_iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(ShortRsaSigner(self.0.clone(), scheme)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::RSA
    }
}

impl Signer for ShortRsaSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let sign = || -> Result<Vec<u8>, ErrorStack> {
            let mut signer = openssl::sign::Signer::new(MessageDigest::sha256(), &self.0)?;
            if self.1 == SignatureScheme::RSA_PSS_SHA256 {
                signer.set_rsa_padding(Padding::PKCS1_PSS)?;
                signer.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
            }
            signer.sign_oneshot_to_vec(message)
        };
        sign().map_err(|error| rustls::Error::General(error.to_string()))
    }

    fn scheme(&self) -> SignatureScheme {
        self.1
    }
}
