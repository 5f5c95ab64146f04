//! Both sides of SCRAM (RFC 5802). Like Kafka, it takes passwords as they are, with no SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{constant_time, digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// Fewer would make a recorded exchange cheap to guess from, and more would stall the client.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    fn mac(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn sign(self, key: &[u8], text: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.mac(), key), text.as_bytes()).as_ref().into()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.mac().digest_algorithm(), bytes).as_ref().into()
    }

    pub fn salted(self, password: &str, salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
        let derivation = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; self.mac().digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }
}

/// Compares in a time that tells nothing of either.
pub fn same_secret(a: &[u8], b: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(&Hash::Sha256.digest(a), &Hash::Sha256.digest(b)).is_ok()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

fn field<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
}

/// What a server keeps in place of a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
    pub iterations: u32,
}

impl Credential {
    pub fn new(hash: Hash, salted_password: &[u8], salt: &[u8], iterations: u32) -> Self {
        let stored_key = hash.digest(&hash.sign(salted_password, "Client Key"));
        Self {
            salt: salt.into(),
            stored_key,
            server_key: hash.sign(salted_password, "Server Key"),
            iterations,
        }
    }

    /// For a user who does not exist, so that the challenge does not give that away. No proof fits it.
    pub fn decoy(hash: Hash, secret: &[u8], user: &str) -> Self {
        let salt = hash.sign(secret, user)[..25].into();
        Self { salt, stored_key: Vec::new(), server_key: Vec::new(), iterations: *ITERATIONS.start() }
    }

    /// Reads the text that Kafka keeps among a user's settings.
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = |name: &str| BASE64_STANDARD.decode(field(text, name)?).ok();
        let iterations = field(text, "iterations")?.parse().ok()?;
        Some(Self {
            salt: bytes("salt")?,
            stored_key: bytes("stored_key")?,
            server_key: bytes("server_key")?,
            iterations,
        })
    }

    pub fn to_text(&self) -> String {
        let [salt, stored, server] =
            [&self.salt, &self.stored_key, &self.server_key].map(|bytes| BASE64_STANDARD.encode(bytes));
        format!("salt={salt},stored_key={stored},server_key={server},iterations={}", self.iterations)
    }
}

pub struct Client {
    hash: Hash,
    nonce: String,
    greeting: String,
}

impl Client {
    pub fn new(hash: Hash, user: &str, nonce: String) -> Self {
        let greeting = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        Self { hash, nonce, greeting }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.greeting)
    }

    /// Gives our proof, and the one that the server must answer with. `None` for an unfit challenge.
    pub fn prove(&self, password: &str, challenge: &[u8]) -> Option<(String, String)> {
        let (hash, challenge) = (self.hash, str::from_utf8(challenge).ok()?);
        let nonce = field(challenge, "r").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let iterations = field(challenge, "i")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
        let salt = BASE64_STANDARD.decode(field(challenge, "s")?).ok()?;
        let salted = hash.salted(password, &salt, NonZeroU32::new(iterations)?);
        let credential = Credential::new(hash, &salted, &salt, iterations);

        let answer = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{answer}", self.greeting);
        let proof = xor(&hash.sign(&salted, "Client Key"), &hash.sign(&credential.stored_key, &transcript));
        Some((
            format!("{answer},p={}", BASE64_STANDARD.encode(proof)),
            format!("v={}", BASE64_STANDARD.encode(hash.sign(&credential.server_key, &transcript))),
        ))
    }
}

pub struct Server {
    pub user: String,
    pub challenge: String,
    hash: Hash,
    credential: Credential,
    greeting: String,
    nonce: String,
    /// The client's word on channel binding, which it must repeat under its proof.
    header: String,
}

impl Server {
    /// `None` if the first message is malformed, or asks to act for another user or by a delegation token.
    pub fn new(
        hash: Hash,
        first: &str,
        own_nonce: &str,
        find: impl FnOnce(&str) -> Credential,
    ) -> Option<Self> {
        let [binding @ ("n" | "y"), acting_for, greeting] = first.splitn(3, ',').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let name = field(greeting, "n")?;
        let is_own = acting_for.is_empty() || acting_for.strip_prefix("a=") == Some(name);
        if !is_own || field(greeting, "tokenauth") == Some("true") {
            return None;
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let (credential, nonce) = (find(&user), format!("{}{own_nonce}", field(greeting, "r")?));
        let challenge =
            format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&credential.salt), credential.iterations);
        let header = BASE64_STANDARD.encode(format!("{binding},{acting_for},"));
        Some(Self { user, challenge, hash, credential, greeting: greeting.into(), nonce, header })
    }

    /// Our own proof, if the client's is right.
    pub fn verify(&self, last: &str) -> Option<String> {
        let (answer, proof) = last.rsplit_once(",p=")?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        field(answer, "r").filter(|nonce| nonce.ends_with(&self.nonce))?;
        field(answer, "c").filter(|header| *header == self.header)?;
        let transcript = format!("{},{},{answer}", self.greeting, self.challenge);
        let Credential { stored_key, server_key, .. } = &self.credential;
        let client_key = xor(&BASE64_STANDARD.decode(proof).ok()?, &self.hash.sign(stored_key, &transcript));
        same_secret(&self.hash.digest(&client_key), stored_key)
            .then(|| format!("v={}", BASE64_STANDARD.encode(self.hash.sign(server_key, &transcript))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_that_is_cheap_or_not_for_us_is_refused() {
        let client = Client::new(Hash::Sha256, "a,b=c", "ours".into());
        assert_eq!(client.first_message(), "n,,n=a=2Cb=3Dc,r=ours");
        assert!(client.prove("secret", b"r=ours1,s=AAAA,i=4096").is_some());
        for challenge in ["r=other,s=AAAA,i=4096", "r=ours1,s=AAAA,i=1", "r=ours1,s=AAAA,i=4000000000", ""] {
            assert!(client.prove("secret", challenge.as_bytes()).is_none(), "{challenge}");
        }
    }

    #[test]
    fn a_proof_fits_one_password_and_one_exchange() {
        let hash = Hash::Sha512;
        let stored =
            Credential::new(hash, &hash.salted("right", b"salt", 4096.try_into().unwrap()), b"salt", 4096);
        let client = Client::new(hash, "a,b", "ours".into());
        let server =
            |nonce, known: &Credential| Server::new(hash, &client.first_message(), nonce, |_| known.clone());
        let first = server("1", &Credential::parse(&stored.to_text()).unwrap()).unwrap();
        let (proof, expected) = client.prove("right", first.challenge.as_bytes()).unwrap();
        assert_eq!((&*first.user, first.verify(&proof)), ("a,b", Some(expected)));
        assert_eq!(first.verify(&client.prove("wrong", first.challenge.as_bytes()).unwrap().0), None);
        assert_eq!(server("2", &stored).unwrap().verify(&proof), None, "a replay");
        let decoy = server("1", &Credential::decoy(hash, b"k", "a,b")).unwrap();
        assert_eq!(decoy.verify("c=biws,r=ours1,p="), None);
        assert!(Server::new(hash, "n,a=admin,n=guest,r=x", "1", |_| stored.clone()).is_none());
    }
}
