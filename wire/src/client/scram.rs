//! The client's side of SCRAM (RFC 5802). Like Kafka, it takes passwords as they are, with no SASLprep.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::SaslError;

/// Fewer would make a recorded exchange cheap to guess from, and more would stall the client.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hash {
    Sha256,
    Sha512,
}

pub(super) struct Scram {
    hash: Hash,
    nonce: String,
    greeting: String,
}

impl Scram {
    pub fn new(hash: Hash, user: &str, nonce: String) -> Self {
        let greeting = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        Self { hash, nonce, greeting }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.greeting)
    }

    /// Gives our proof, and the one that the server must answer with.
    pub fn prove(&self, password: &str, challenge: &[u8]) -> Result<(String, String), SaslError> {
        let challenge = str::from_utf8(challenge).map_err(|_| SaslError::Challenge)?;
        let field = |name: &str| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let fields = || {
            let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
            let iterations = field("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
            Some((nonce, BASE64_STANDARD.decode(field("s=")?).ok()?, NonZeroU32::new(iterations)?))
        };
        let (nonce, salt, iterations) = fields().ok_or(SaslError::Challenge)?;
        let (derivation, mac) = match self.hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, &salt, password.as_bytes(), &mut salted);

        let answer = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{answer}", self.greeting);
        let client_key = sign(&salted, "Client Key");
        let signature =
            sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let server_proof = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Ok((
            format!("{answer},p={}", BASE64_STANDARD.encode(proof)),
            format!("v={}", BASE64_STANDARD.encode(server_proof)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_that_is_cheap_or_not_for_us_is_refused() {
        let scram = Scram::new(Hash::Sha256, "a,b=c", "ours".into());
        assert_eq!(scram.first_message(), "n,,n=a=2Cb=3Dc,r=ours");
        assert!(scram.prove("secret", b"r=ours1,s=AAAA,i=4096").is_ok());
        for challenge in ["r=other,s=AAAA,i=4096", "r=ours1,s=AAAA,i=1", "r=ours1,s=AAAA,i=4000000000", ""] {
            assert!(scram.prove("secret", challenge.as_bytes()).is_err(), "{challenge}");
        }
    }
}
