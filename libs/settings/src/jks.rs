//! Java's old key store format, which Kafka's documentation has long had operators make. The crates that read it
//! allocate whatever length a file claims.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;

use crate::keystore::{Store, StoreError};

pub(crate) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;
/// The format mixes this phrase into its checksum.
const SALT: &[u8] = b"Mighty Aphrodite";

/// As in Java, certificates can be read with no password, and then go unchecked.
pub(crate) fn open(bytes: &[u8], password: &str, key_password: Option<&str>) -> Result<Store, StoreError> {
    let (body, checksum) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or(StoreError::Damaged)?;
    if !password.is_empty() && sha1(password, &[SALT, body].concat()) != checksum {
        return Err(StoreError::Password);
    }
    let mut store = Store::default();
    for (key, chain) in entries(&mut Reader(body)).ok_or(StoreError::Damaged)? {
        match key.zip(key_password) {
            Some((key, key_password)) => {
                store.add_key(decrypt(key, key_password).ok_or(StoreError::KeyPassword)?, chain)
            }
            None => store.certificates.extend(chain),
        }
    }
    Ok(store)
}

type Entry<'a> = (Option<&'a [u8]>, Vec<CertificateDer<'static>>);

fn entries<'a>(reader: &mut Reader<'a>) -> Option<Vec<Entry<'a>>> {
    reader.take(MAGIC.len())?;
    reader.number(4).filter(|version| *version == 2)?;
    let mut entries = Vec::new();
    for _ in 0..reader.number(4)? {
        let (tag, _alias, _date) = (reader.number(4)?, reader.sized(2)?, reader.take(8)?);
        let (key, certificates) = match tag {
            1 => (Some(reader.sized(4)?), reader.number(4)?),
            2 => (None, 1),
            _ => return None,
        };
        let mut chain = Vec::new();
        for _ in 0..certificates {
            let (_kind, der) = (reader.sized(2)?, reader.sized(4)?);
            chain.push(der.to_vec().into());
        }
        entries.push((key, chain));
    }
    Some(entries)
}

/// Inside its DER wrapping a key is a seed, the key XORed with a chain of digests, and a checksum.
fn decrypt(wrapped: &[u8], password: &str) -> Option<Vec<u8>> {
    let mut fields = Reader(Reader(wrapped).der()?);
    let (_algorithm, protected) = (fields.der()?, fields.der()?);
    let (seed, rest) = protected.split_at_checked(DIGEST_BYTES)?;
    let (hidden, checksum) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let pads = std::iter::successors(Some(sha1(password, seed)), |pad| Some(sha1(password, pad)));
    let key: Vec<u8> = hidden.iter().zip(pads.flatten()).map(|(byte, pad)| byte ^ pad).collect();
    (sha1(password, &key) == checksum).then_some(key)
}

fn sha1(password: &str, data: &[u8]) -> Vec<u8> {
    let input: Vec<u8> =
        password.encode_utf16().flat_map(u16::to_be_bytes).chain(data.iter().copied()).collect();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().to_vec()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Big-endian, of at most four bytes.
    fn number(&mut self, width: usize) -> Option<usize> {
        Some(
            self.take(width)
                .filter(|_| width <= 4)?
                .iter()
                .fold(0, |number, byte| number << 8 | usize::from(*byte)),
        )
    }

    fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }

    /// The contents of one DER element.
    fn der(&mut self) -> Option<&'a [u8]> {
        match (self.take(1)?, self.number(1)?) {
            (_, length @ ..0x80) => self.take(length),
            (_, width) => self.sized(width - 0x80),
        }
    }
}
