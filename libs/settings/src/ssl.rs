//! The `ssl.*` keys that brokers and clients share.

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;
use x509_cert::der::asn1::Uint;
use x509_cert::{Certificate, Version};

use crate::keystore::{self, Identity, Store, StoreError};
use crate::text_file::TextError;

const DSA: &str = "1.2.840.10040.4.1";
const USABLE_KEYS: &str = "Ottla takes RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, and Ed25519";

#[derive(Debug, thiserror::Error)]
#[error("{key} cannot be used: {problem}")]
pub struct SslError {
    /// As it was spelled, with its prefix.
    pub key: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{file} cannot be read: {cause}")]
    Read { file: String, cause: TextError },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds no key with its certificate")]
    NoKey,
    #[error(
        "its certificate is X.509 version 1, and Ottla needs version 3; have it signed again with an \
         extension, such as a subject alternative name"
    )]
    Version1,
    #[error("its RSA key has {0} bits; {USABLE_KEYS}")]
    RsaBits(usize),
    #[error("its key is DSA; {USABLE_KEYS}")]
    Dsa,
    #[error("its key is damaged or of another kind; {USABLE_KEYS}")]
    OtherKey,
    #[error("its key does not belong to its first certificate")]
    Mismatch,
    #[error("its certificate cannot be read: {0}")]
    Certificate(rustls::Error),
}

pub struct Ssl {
    /// The key store's key, which is known to be usable, and its certificates.
    pub identity: Option<Identity>,
    pub trusted: Option<Vec<CertificateDer<'static>>>,
    pub checks_host_name: bool,
}

impl Ssl {
    /// `find` is asked for keys such as `ssl.key.password`. It gives the key as it was spelled, and its value.
    pub fn read(mut find: impl FnMut(&str) -> Option<(String, String)>) -> Result<Self, SslError> {
        let key_password = find("ssl.key.password").map(|(_, value)| value);
        let identity = open(&mut find, "keystore", &["key", "certificate.chain"], |bytes, password| {
            let store = keystore::open(bytes, password, Some(key_password.as_deref().unwrap_or(password)))?;
            usable(store.identity.ok_or(Problem::NoKey)?)
        })?;
        let trusted = open(&mut find, "truststore", &["certificates"], |bytes, password| {
            let Store { certificates, .. } = keystore::open(bytes, password, None)?;
            if certificates.is_empty() { Err(Problem::NoCertificate) } else { Ok(certificates) }
        })?;
        let algorithm = find("ssl.endpoint.identification.algorithm");
        Ok(Self { identity, trusted, checks_host_name: algorithm.is_none_or(|(_, name)| !name.is_empty()) })
    }

    /// Who may vouch for a server: the system's authorities, unless a trust store is given.
    pub fn authorities(&self) -> Vec<CertificateDer<'static>> {
        self.trusted.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs)
    }

    /// The ZooKeeper client takes PEM only.
    pub fn authorities_pem(&self) -> String {
        keystore::certificates_pem(&self.authorities())
    }

    pub fn identity_pem(&self) -> Option<(String, String)> {
        self.identity.as_ref().map(|(chain, key)| (keystore::certificates_pem(chain), keystore::key_pem(key)))
    }
}

/// A store's file or, under the `inline` keys, its PEM text. Its type is told from its contents.
fn open<T>(
    find: &mut impl FnMut(&str) -> Option<(String, String)>,
    store: &str,
    inline: &[&str],
    take: impl FnOnce(&[u8], &str) -> Result<T, Problem>,
) -> Result<Option<T>, SslError> {
    let mut find = |name: &str| find(&format!("ssl.{store}.{name}"));
    find("type");
    let password = find("password").map(|(_, value)| value).unwrap_or_default();
    let (keys, texts): (Vec<_>, Vec<_>) = inline.iter().filter_map(|name| find(name)).unzip();
    let (key, bytes) = match (find("location"), keys.into_iter().next()) {
        (Some((key, file)), _) => {
            (key, keystore::read_file(&file).map_err(|cause| Problem::Read { file, cause }))
        }
        (None, Some(key)) => (key, Ok(texts.concat().into())),
        (None, None) => return Ok(None),
    };
    bytes.and_then(|bytes| take(&bytes, &password)).map(Some).map_err(|problem| SslError { key, problem })
}

/// The library decides, and the certificate says why.
fn usable((chain, key): Identity) -> Result<Identity, Problem> {
    let Err(error) = CertifiedKey::from_der(chain.clone(), key.clone_key(), &default_provider()) else {
        return Ok((chain, key));
    };
    let Some(own) = chain.first().and_then(|der| Certificate::from_der(der).ok()) else {
        return Err(Problem::Certificate(error));
    };
    let public = own.tbs_certificate().subject_public_key_info();
    let rsa_numbers = <Vec<Uint>>::from_der(public.subject_public_key.raw_bytes());
    let rsa_bits = rsa_numbers.ok().and_then(|numbers| Some(numbers.first()?.as_bytes().len() * 8));
    Err(match (error, rsa_bits) {
        (rustls::Error::InconsistentKeys(_), _) => Problem::Mismatch,
        (rustls::Error::InvalidCertificate(_), _) if own.tbs_certificate().version() == Version::V1 => {
            Problem::Version1
        }
        (error @ rustls::Error::InvalidCertificate(_), _) => Problem::Certificate(error),
        (_, Some(bits)) if !(2048..=8192).contains(&bits) => Problem::RsaBits(bits),
        _ if public.algorithm.oid.to_string() == DSA => Problem::Dsa,
        _ => Problem::OtherKey,
    })
}
