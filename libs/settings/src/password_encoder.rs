//! Passwords as Kafka stores them under `/config/brokers`: encrypted with a key made from a secret in its file.

use std::collections::HashMap;
use std::num::NonZeroU32;

use aws_lc_rs::cipher::{
    AES_128, AES_192, AES_256, DecryptionContext, PaddedBlockDecryptingKey, PaddedBlockEncryptingKey,
    UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::pbkdf2;
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

const CIPHER: &str = "AES/CBC/PKCS5Padding";
const SALT_BYTES: usize = 256;
/// The number is read from a znode, and must not hold up a start.
const MAX_ITERATIONS: u32 = 2_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncoderError {
    #[error("password.encoder.secret is not set")]
    NoSecret,
    #[error("password.encoder.secret is not the one that it was encrypted with")]
    WrongSecret,
    #[error("Ottla does not have that password.encoder.{0}")]
    Unsupported(&'static str),
    #[error("it is not in the form that Kafka stores")]
    Malformed,
    #[error("the cipher failed")]
    Cipher,
}

impl From<Unspecified> for EncoderError {
    fn from(_: Unspecified) -> Self {
        Self::Cipher
    }
}

/// Finds a key such as `password.encoder.secret` in the broker's file.
pub struct PasswordEncoder<F>(pub F);

/// How a key is made and used, as the file and the znodes spell it.
struct Recipe<'a> {
    factory: &'a str,
    cipher: &'a str,
    key_bits: &'a str,
    iterations: &'a str,
}

impl Recipe<'_> {
    fn key(&self, secret: &str, salt: &[u8]) -> Result<UnboundCipherKey, EncoderError> {
        use EncoderError::Unsupported;
        let hash = match self.factory.to_ascii_uppercase().strip_prefix("PBKDF2WITHHMACSHA") {
            Some("1") => pbkdf2::PBKDF2_HMAC_SHA1,
            Some("256") => pbkdf2::PBKDF2_HMAC_SHA256,
            Some("384") => pbkdf2::PBKDF2_HMAC_SHA384,
            Some("512") => pbkdf2::PBKDF2_HMAC_SHA512,
            _ => return Err(Unsupported("keyfactory.algorithm")),
        };
        let (algorithm, bytes) = match self.key_bits {
            _ if !self.cipher.eq_ignore_ascii_case(CIPHER) => return Err(Unsupported("cipher.algorithm")),
            "128" => (&AES_128, 16),
            "192" => (&AES_192, 24),
            "256" => (&AES_256, 32),
            _ => return Err(Unsupported("key.length")),
        };
        let iterations = self.iterations.parse::<NonZeroU32>().ok().filter(|it| it.get() <= MAX_ITERATIONS);
        let mut key = vec![0; bytes];
        pbkdf2::derive(hash, iterations.ok_or(Unsupported("iterations"))?, salt, secret.as_bytes(), &mut key);
        Ok(UnboundCipherKey::new(algorithm, &key)?)
    }
}

impl<'a, F: Fn(&str) -> Option<&'a str>> PasswordEncoder<F> {
    fn setting(&self, name: &str) -> Option<&'a str> {
        self.0(&format!("password.encoder.{name}")).filter(|value| !value.is_empty())
    }

    pub fn encode(&self, password: &str) -> Result<String, EncoderError> {
        let secret = self.setting("secret").ok_or(EncoderError::NoSecret)?;
        let recipe @ Recipe { factory, cipher, key_bits, iterations } = Recipe {
            factory: self.setting("keyfactory.algorithm").unwrap_or("PBKDF2WithHmacSHA512"),
            cipher: self.setting("cipher.algorithm").unwrap_or(CIPHER),
            key_bits: self.setting("key.length").unwrap_or("128"),
            iterations: self.setting("iterations").unwrap_or("4096"),
        };
        let (mut salt, mut bytes) = ([0; SALT_BYTES], password.as_bytes().to_vec());
        aws_lc_rs::rand::fill(&mut salt)?;
        let context = PaddedBlockEncryptingKey::cbc_pkcs7(recipe.key(secret, &salt)?)?.encrypt(&mut bytes)?;
        let vector: &[u8] = (&context).try_into()?;
        let [salt, vector, bytes] = [&salt, vector, &bytes].map(|bytes| BASE64.encode(bytes));
        Ok(format!(
            "keyFactoryAlgorithm:{factory},cipherAlgorithm:{cipher},keyLength:{key_bits},iterations:{iterations},\
             salt:{salt},initializationVector:{vector},encryptedPassword:{bytes},passwordLength:{}",
            password.encode_utf16().count()
        ))
    }

    /// With the secret, or else with `password.encoder.old.secret`.
    pub fn decode(&self, stored: &str) -> Result<String, EncoderError> {
        let secret = self.setting("secret").ok_or(EncoderError::NoSecret)?;
        decode(stored, secret)
            .or_else(|error| self.setting("old.secret").map_or(Err(error), |old| decode(stored, old)))
    }
}

fn decode(stored: &str, secret: &str) -> Result<String, EncoderError> {
    let fields: HashMap<_, _> = stored.split(',').filter_map(|pair| pair.trim().split_once(':')).collect();
    let field = |name: &str| fields.get(name).copied().ok_or(EncoderError::Malformed);
    let binary = |name: &str| BASE64.decode(field(name)?).map_err(|_| EncoderError::Malformed);
    let recipe = Recipe {
        factory: field("keyFactoryAlgorithm")?,
        cipher: field("cipherAlgorithm")?,
        key_bits: field("keyLength")?,
        iterations: field("iterations")?,
    };
    let key = PaddedBlockDecryptingKey::cbc_pkcs7(recipe.key(secret, &binary("salt")?)?)?;
    let vector =
        binary("initializationVector")?.as_slice().try_into().map_err(|_| EncoderError::Malformed)?;
    let (mut bytes, length) = (binary("encryptedPassword")?, field("passwordLength")?);
    let plain = key.decrypt(&mut bytes, DecryptionContext::Iv128(vector)).ok();
    let text = plain.and_then(|plain| str::from_utf8(plain).ok());
    text.filter(|text| length.parse() == Ok(text.encode_utf16().count()))
        .map(Into::into)
        .ok_or(EncoderError::WrongSecret)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(settings: &'static [(&str, &str)]) -> PasswordEncoder<impl Fn(&str) -> Option<&'static str>> {
        PasswordEncoder(move |key: &str| {
            settings
                .iter()
                .find(|(name, _)| key == format!("password.encoder.{name}"))
                .map(|(_, value)| *value)
        })
    }

    #[test]
    fn only_the_secret_or_the_old_one_opens_a_password() {
        let stored = with(&[("secret", "a"), ("key.length", "256")]).encode("gr\u{fc}n \u{1f511}").unwrap();
        assert!(stored.ends_with("passwordLength:7"), "Java counts UTF-16");
        assert_eq!(
            with(&[("secret", "b"), ("old.secret", "a")]).decode(&stored).unwrap(),
            "gr\u{fc}n \u{1f511}"
        );
        assert_eq!(with(&[("secret", "b")]).decode(&stored), Err(EncoderError::WrongSecret));
        assert_eq!(with(&[]).decode(&stored), Err(EncoderError::NoSecret));
        for end in (0..stored.len()).step_by(37) {
            assert!(with(&[("secret", "a")]).decode(&stored[..end]).is_err());
        }
    }
}
