//! Where a client's tokens come from: a token server, a file, or nowhere at all if they are unsigned.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ottla_settings::jaas::Entry;
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::endpoint::{Endpoint, Post};
use super::{TokenError, names_unsecured_class, part, seconds_now, text};
use crate::{Find, SettingError};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
/// A token is replaced after this share of its life, as in Java.
const REPLACED_AT: f64 = 0.8;
/// After a failure, so that many connections make one request.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct TokenSource {
    issuer: Issuer,
    /// Each with the separator after it.
    extensions: String,
    held: Mutex<Held>,
    last_good: parking_lot::Mutex<Option<(String, Instant)>>,
}

enum Issuer {
    Endpoint(Endpoint, Option<Post>),
    Unsigned { claims: Map<String, Value>, seconds: u32 },
}

/// The last outcome, and until when it is to be given out.
type Held = Option<(Result<String, TokenError>, Instant)>;

impl TokenSource {
    pub(crate) fn read(entry: &Entry, find: Find) -> Result<Self, SettingError> {
        let is_unsigned = names_unsecured_class(find, "sasl.login.callback.handler.class", "Login")?;
        let (issuer, prefix) = match Endpoint::read(find, URL, entry)?.filter(|_| !is_unsigned) {
            Some(file @ Endpoint::File(_)) => (Issuer::Endpoint(file, None), "extension_"),
            Some(server) => (Issuer::Endpoint(server, Some(client_credentials(entry, find)?)), "extension_"),
            None => (unsigned(entry)?, "unsecuredLoginExtension_"),
        };
        let extensions = options(entry, prefix).map(|(name, value)| format!("{name}={value}\x01")).collect();
        Ok(Self { issuer, extensions, held: Mutex::default(), last_good: Default::default() })
    }

    pub(crate) async fn first_message(&self) -> Result<String, TokenError> {
        Ok(format!("n,,\x01auth=Bearer {}\x01{}\x01", self.token().await?, self.extensions))
    }

    /// One caller asks the issuer. While that takes long, or fails, a token that has not expired will do.
    async fn token(&self) -> Result<String, TokenError> {
        let unexpired =
            || self.last_good.lock().clone().filter(|(_, end)| Instant::now() < *end).map(|it| it.0);
        let mut held = match (self.held.try_lock(), unexpired()) {
            (Ok(held), _) => held,
            (Err(_), Some(token)) => return Ok(token),
            (Err(_), None) => self.held.lock().await,
        };
        if let Some((outcome, _)) = held.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return outcome.clone().or_else(|error| unexpired().ok_or(error));
        }
        // Should this caller give up first, the next does not begin to wait all over.
        *held = unexpired().map(|token| (Ok(token), Instant::now() + super::endpoint::PATIENCE));
        match self.issuer.issue().await {
            Ok((token, life)) => {
                *self.last_good.lock() = Some((token.clone(), Instant::now() + life));
                held.insert((Ok(token), Instant::now() + life.mul_f64(REPLACED_AT))).0.clone()
            }
            Err(error) => {
                *held = Some((Err(error.clone()), Instant::now() + RETRY_PAUSE));
                let token = unexpired().ok_or(error.clone())?;
                tracing::warn!("the token is used until it expires: {error}");
                Ok(token)
            }
        }
    }
}

impl Issuer {
    /// A token, and how long it lasts.
    async fn issue(&self) -> Result<(String, Duration), TokenError> {
        let (endpoint, post) = match self {
            Self::Endpoint(endpoint, post) => (endpoint, post.as_ref()),
            Self::Unsigned { claims, seconds } => {
                let (mut claims, now) = (claims.clone(), seconds_now());
                claims
                    .extend([("iat".into(), now.into()), ("exp".into(), (now + f64::from(*seconds)).into())]);
                let parts = [r#"{"alg":"none"}"#.into(), Value::from(claims).to_string()];
                let [header, claims] = parts.map(|part: String| BASE64_URL_SAFE_NO_PAD.encode(part));
                return Ok((format!("{header}.{claims}."), Duration::from_secs((*seconds).into())));
            }
        };
        let body = endpoint.fetch(post).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token = if post.is_some() { answer["access_token"].as_str() } else { str::from_utf8(&body).ok() };
        let is_token = |token: &&str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let token =
            token.map(str::trim).filter(is_token).ok_or_else(|| endpoint.unusable("it gave no token"))?;
        let by_claim = part(token, 1).and_then(|claims| Some(claims["exp"].as_f64()? - seconds_now()));
        // A file may be replaced at any time, so its token is not kept.
        let seconds = by_claim.or(answer["expires_in"].as_f64()).filter(|_| post.is_some()).unwrap_or(0.0);
        Ok((token.into(), Duration::from_secs_f64(seconds.clamp(0.0, u32::MAX.into()))))
    }
}

fn options<'a>(entry: &'a Entry, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    entry.options.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
}

/// Kafka 4.1 has keys for what earlier releases take from JAAS.
fn client_credentials(entry: &Entry, find: Find) -> Result<Post, SettingError> {
    let mut given = |key: &str, option: &str| {
        text(find, &format!("sasl.oauthbearer.{key}")).or(entry.options.get(option).cloned())
    };
    let login = given("client.credentials.client.id", "clientId")
        .zip(given("client.credentials.client.secret", "clientSecret"));
    let (id, secret) = login.ok_or("a token server needs a clientId and a clientSecret")?;
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials");
    form.extend_pairs(given("scope", "scope").map(|scope| ("scope", scope)));
    let is_encoded =
        text(find, "sasl.oauthbearer.header.urlencode").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let [id, secret] = [id, secret].map(|text| match is_encoded {
        true => form_urlencoded::byte_serialize(text.trim().as_bytes()).collect(),
        false => text.trim().to_owned(),
    });
    Ok(Post {
        authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))),
        form: form.finish(),
    })
}

fn unsigned(entry: &Entry) -> Result<Issuer, SettingError> {
    let mut claims: Map<String, Value> = options(entry, "unsecuredLoginStringClaim_")
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    if claims.is_empty() {
        return Err(SettingError::Entry(format!(
            "it needs {URL} or, for unsigned tokens, unsecuredLoginStringClaim_sub"
        )));
    }
    for (name, value) in options(entry, "unsecuredLoginNumberClaim_") {
        let number = value.parse::<f64>().map_err(|_| "an unsecuredLoginNumberClaim is no number")?;
        claims.insert(name.into(), number.into());
    }
    for (name, value) in options(entry, "unsecuredLoginListClaim_") {
        // The first character is what stands between the items.
        let items = value.chars().next().into_iter().flat_map(|between| value.split(between).skip(1));
        claims.insert(name.into(), items.collect());
    }
    let seconds = entry.options.get("unsecuredLoginLifetimeSeconds").map_or(Ok(3600), |text| text.parse());
    Ok(Issuer::Unsigned {
        claims,
        seconds: seconds.map_err(|_| "unsecuredLoginLifetimeSeconds is no whole number")?,
    })
}
