//! The `ssl.*` keys that brokers and clients share.

use rustls::pki_types::CertificateDer;

use crate::keystore::{self, Identity, Store, StoreError};
use crate::own_key::{self, KeyError};
use crate::text_file::TextError;

/// Lets in SHA-1 signatures, and RSA keys from 1024 bits.
pub const ALLOW_WEAK: &str = "ottla.ssl.allow.weak.certificates";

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
    #[error(transparent)]
    Key(#[from] KeyError),
}

pub struct Ssl {
    /// The key store's key, which is known to be usable, and its certificates.
    pub identity: Option<Identity>,
    pub trusted: Option<Vec<CertificateDer<'static>>>,
    pub checks_host_name: bool,
    /// See [`ALLOW_WEAK`].
    pub allows_weak: bool,
}

impl Ssl {
    /// `find` is asked for keys such as `ssl.key.password`. It gives the key as it was spelled, and its value.
    pub fn read(
        allows_weak: bool,
        mut find: impl FnMut(&str) -> Option<(String, String)>,
    ) -> Result<Self, SslError> {
        let key_password = find("ssl.key.password").map(|(_, value)| value);
        let identity = open(&mut find, "keystore", &["key", "certificate.chain"], |bytes, password| {
            let store = keystore::open(bytes, password, Some(key_password.as_deref().unwrap_or(password)))?;
            let identity = store.identity.ok_or(Problem::NoKey)?;
            own_key::load(&identity, allows_weak)?;
            Ok(identity)
        })?;
        let trusted = open(&mut find, "truststore", &["certificates"], |bytes, password| {
            let Store { certificates, .. } = keystore::open(bytes, password, None)?;
            if certificates.is_empty() { Err(Problem::NoCertificate) } else { Ok(certificates) }
        })?;
        let algorithm = find("ssl.endpoint.identification.algorithm");
        let checks_host_name = algorithm.is_none_or(|(_, name)| !name.is_empty());
        Ok(Self { identity, trusted, checks_host_name, allows_weak })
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
