//! Certificates and keys in the three kinds of store that Kafka takes: PEM, PKCS #12 and JKS.

use std::io::Write;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::pkey::PKey;
use openssl::provider::Provider;
use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::jks;
use crate::text_file::{self, TextError};

const MAX_STORE_MEBIBYTES: u64 = 16;
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

/// A certificate chain, its own certificate first, and that one's key.
pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("its password is wrong or missing")]
    Password,
    #[error("the password of its key is wrong")]
    KeyPassword,
    #[error("it is no PEM, PKCS #12 or JKS store, or it is damaged")]
    NoStore,
    #[error("it is a JCEKS store; convert it with `keytool -importkeystore -deststoretype PKCS12`")]
    Jceks,
    #[error(
        "it is sealed with an algorithm that Ottla cannot read, which takes a MAC of SHA-1 or SHA-2, and \
         AES, 3DES or 40-bit RC2; pack it again with the defaults of `openssl pkcs12 -export`"
    )]
    Algorithm,
    #[error("it is damaged")]
    Damaged,
    #[error("its PEM key is encrypted, and ssl.key.password does not open it")]
    EncryptedPem,
}

#[derive(Default)]
pub struct Store {
    /// Every one, those of the key's chain too.
    pub certificates: Vec<CertificateDer<'static>>,
    pub identity: Option<Identity>,
}

impl Store {
    /// The first key counts.
    pub(crate) fn add_key(&mut self, key: Vec<u8>, chain: Vec<CertificateDer<'static>>) {
        self.certificates.extend(chain.iter().cloned());
        self.identity.get_or_insert((chain, PrivateKeyDer::Pkcs8(key.into())));
    }
}

pub fn read_file(path: &str) -> Result<Vec<u8>, TextError> {
    text_file::read_bytes(path.as_ref(), MAX_STORE_MEBIBYTES)
}

/// With no `key_password`, keys are not wanted.
pub fn open(bytes: &[u8], password: &str, key_password: Option<&str>) -> Result<Store, StoreError> {
    if bytes.starts_with(&jks::MAGIC) {
        return jks::open(bytes, password, key_password);
    }
    if bytes.starts_with(&JCEKS_MAGIC) {
        return Err(StoreError::Jceks);
    }
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.contains("-----BEGIN")) {
        return open_pem(text, key_password);
    }
    let mut store = Store::default();
    let certificate = |found: &p12_keystore::Certificate| CertificateDer::from(found.as_der().to_vec());
    for (_, entry) in
        KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict).map_err(pkcs12_error)?.entries()
    {
        match entry {
            KeyStoreEntry::Certificate(found) => store.certificates.push(certificate(found)),
            KeyStoreEntry::PrivateKeyChain(own) => {
                store.add_key(own.key().as_der().to_vec(), own.certs().iter().map(certificate).collect())
            }
            KeyStoreEntry::Secret(_) => {}
        }
    }
    Ok(store)
}

fn pkcs12_error(error: Pkcs12Error) -> StoreError {
    match error {
        Pkcs12Error::MacError(_) => StoreError::Password,
        // The checksum took the password, or there is none.
        Pkcs12Error::Pkcs5Error(_) | Pkcs12Error::UnpadError => StoreError::KeyPassword,
        Pkcs12Error::UnsupportedEncryptionScheme | Pkcs12Error::UnsupportedMacAlgorithm => {
            StoreError::Algorithm
        }
        _ => StoreError::NoStore,
    }
}

fn open_pem(text: &str, key_password: Option<&str>) -> Result<Store, StoreError> {
    let pieces: Vec<&str> = text.split("-----").collect();
    let (mut certificates, mut key) = (Vec::new(), None);
    for pair in pieces.windows(2) {
        let Some(label) = pair[0].strip_prefix("BEGIN ") else { continue };
        let block = block(label, pair[1]);
        if label == "CERTIFICATE" {
            let certificate = CertificateDer::from_pem_slice(block.as_bytes());
            certificates.push(certificate.map_err(|_| StoreError::Damaged)?);
        } else if let Some(password) =
            key_password.filter(|_| key.is_none() && label.ends_with("PRIVATE KEY"))
        {
            key = match block.contains("ENCRYPTED") {
                true => Some(decrypt(&block, password).ok_or(StoreError::EncryptedPem)?),
                false => PrivateKeyDer::from_pem_slice(block.as_bytes()).ok(),
            };
        }
    }
    let key = key.filter(|_| !certificates.is_empty());
    Ok(Store { identity: key.map(|key| (certificates.clone(), key)), certificates })
}

/// In a properties file PEM text is all on one line, so the lines are made anew. Headers need them as they are.
fn block(label: &str, body: &str) -> String {
    let digits: Vec<char> = body.chars().filter(|c| !c.is_whitespace()).collect();
    let lines: Vec<String> = digits.chunks(64).map(String::from_iter).collect();
    let body = if body.contains(':') { body.trim().into() } else { lines.join("\n") };
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

fn decrypt(block: &str, password: &str) -> Option<PrivateKeyDer<'static>> {
    // It has DES, RC2 and RC4, which are among the few ciphers that Kafka takes here.
    // The legacy provider finds MD5 only in one that was loaded by name.
    static PROVIDERS: LazyLock<[Option<Provider>; 2]> =
        LazyLock::new(|| ["default", "legacy"].map(|name| Provider::load(None, name).ok()));
    LazyLock::force(&PROVIDERS);
    let give = |mut room: &mut [u8]| Ok(room.write(password.as_bytes()).unwrap_or(0));
    let key = PKey::private_key_from_pem_callback(block.as_bytes(), give).ok()?;
    Some(PrivateKeyDer::Pkcs8(key.private_key_to_pkcs8().ok()?.into()))
}

pub fn certificates_pem(certificates: &[CertificateDer<'_>]) -> String {
    certificates.iter().map(|certificate| pem("CERTIFICATE", certificate)).collect()
}

pub fn key_pem(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    pem(label, key.secret_der())
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}
