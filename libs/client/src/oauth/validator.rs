//! A broker's check of a token.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::Validation;
use jsonwebtoken::errors::ErrorKind;
use ottla_operations::excerpt;
use ottla_settings::jaas::Entry;
use serde_json::Value;

use super::endpoint::Endpoint;
use super::keys::KeySet;
use super::{TokenError, names_unsecured_class, number, part, seconds_now, text};
use crate::{Find, SettingError};

const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const NO_JWT: &str = "is no JWT";

pub struct Validator {
    proof: Proof,
    user_claim: String,
    /// How far clocks may differ, in seconds.
    skew: f64,
}

enum Proof {
    Signature { keys: Arc<KeySet>, issuer: Option<String>, audiences: Vec<String> },
    None { scope_claim: String, scopes: Vec<String> },
}

pub struct Bearer {
    pub user: String,
    /// Until the token expires.
    pub left: Duration,
}

impl Validator {
    pub fn read(entry: &Entry, find: Find) -> Result<Self, SettingError> {
        let by_class = names_unsecured_class(find, "sasl.server.callback.handler.class", "Validator")?;
        let Some(endpoint) = Endpoint::read(find, URL, entry)?.filter(|_| !by_class) else {
            // Kafka takes unsigned tokens whenever it is told nothing else.
            if by_class || entry.options.keys().any(|name| name.starts_with("unsecured")) {
                return Self::unsigned(entry);
            }
            let problem = "OAUTHBEARER needs it; for unsigned tokens, which anyone can make, give the JAAS entry \
                           an option such as unsecuredLoginStringClaim_sub";
            return Err(SettingError::Key { key: URL.into(), problem: problem.into() });
        };
        let max_age = number(find, "sasl.oauthbearer.jwks.endpoint.refresh.ms", 3_600_000)?;
        let audiences = text(find, "sasl.oauthbearer.expected.audience").unwrap_or_default();
        let proof = Proof::Signature {
            keys: KeySet::new(endpoint, Duration::from_millis(max_age.into())).into(),
            issuer: text(find, "sasl.oauthbearer.expected.issuer"),
            audiences: audiences
                .split(',')
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(Into::into)
                .collect(),
        };
        let user_claim = text(find, "sasl.oauthbearer.sub.claim.name").unwrap_or("sub".into());
        Ok(Self { proof, user_claim, skew: number(find, "sasl.oauthbearer.clock.skew.seconds", 30)?.into() })
    }

    fn unsigned(entry: &Entry) -> Result<Self, SettingError> {
        let option = |name: &str, default: &str| {
            entry.options.get(&format!("unsecuredValidator{name}")).map_or(default, |it| it.trim()).to_owned()
        };
        let skew = option("AllowableClockSkewMs", "0").parse::<u32>();
        let skew = f64::from(skew.map_err(|_| "unsecuredValidatorAllowableClockSkewMs is no whole number")?);
        let scopes = option("RequiredScope", "").split_whitespace().map(Into::into).collect();
        let proof = Proof::None { scope_claim: option("ScopeClaimName", "scope"), scopes };
        Ok(Self { proof, user_claim: option("PrincipalClaimName", "sub"), skew: skew / 1000.0 })
    }

    pub fn takes_unsigned(&self) -> bool {
        matches!(self.proof, Proof::None { .. })
    }

    /// Whether its keys can be read.
    pub async fn check_keys(&self) -> Result<(), TokenError> {
        let Proof::Signature { keys, .. } = &self.proof else { return Ok(()) };
        keys.with_id(None).await.map(drop)
    }

    /// The error follows "its token", and is for the log.
    pub async fn check(&self, token: &str) -> Result<Bearer, String> {
        let (header, claims) = part(token, 0).zip(part(token, 1)).ok_or(NO_JWT)?;
        match &self.proof {
            Proof::Signature { .. } if header["alg"] == "none" => return Err("is not signed".into()),
            Proof::Signature { keys, issuer, audiences } => {
                check_signature(token, keys).await?;
                check_address(&claims, issuer.as_deref(), audiences)?;
            }
            Proof::None { .. } if header["alg"] != "none" => {
                return Err(format!("is signed, and {URL} is not set"));
            }
            Proof::None { scope_claim, scopes } => {
                let held: Vec<_> = texts(&claims[scope_claim]).flat_map(str::split_whitespace).collect();
                if let Some(missing) = scopes.iter().find(|scope| !held.contains(&scope.as_str())) {
                    return Err(format!("lacks the scope {missing}"));
                }
            }
        }
        let (now, end) = (seconds_now(), claims["exp"].as_f64().ok_or("has no expiry")?);
        if now - end >= self.skew {
            return Err(format!("expired {:.0} s ago", now - end));
        } else if let Some(start) = claims["nbf"].as_f64().filter(|start| start - now > self.skew) {
            return Err(format!("is not valid for another {:.0} s; compare the clocks", start - now));
        }
        let user = claims[&self.user_claim].as_str().map(str::trim).filter(|user| !user.is_empty());
        let user = user.ok_or_else(|| format!("has no claim {:?} to name its user", self.user_claim))?;
        // One that passes thanks to the skew is good for what remains of that.
        let left = if end > now { end - now } else { end + self.skew - now };
        Ok(Bearer { user: user.into(), left: Duration::from_secs_f64(left.min(u32::MAX.into())) })
    }
}

async fn check_signature(token: &str, keys: &Arc<KeySet>) -> Result<(), String> {
    let header = jsonwebtoken::decode_header(token).map_err(|_| "is signed in an unknown way")?;
    let keys =
        keys.with_id(header.kid.as_deref()).await.map_err(|error| format!("cannot be checked: {error}"))?;
    // The claims are checked apart, to say what is wrong with them.
    let mut only_signature = Validation::new(header.alg);
    only_signature.required_spec_claims.clear();
    (only_signature.validate_exp, only_signature.validate_aud) = (false, false);
    let outcomes =
        keys.iter().map(|key| jsonwebtoken::decode::<Value>(token, key, &only_signature).map(drop));
    match outcomes.reduce(Result::or).map(|outcome| outcome.map_err(|error| error.into_kind())) {
        Some(Ok(())) => Ok(()),
        Some(Err(ErrorKind::Json(_) | ErrorKind::InvalidToken)) => Err(NO_JWT.into()),
        Some(Err(_)) => Err("has a wrong signature".into()),
        None => Err(format!("names the unknown key {}", excerpt(&header.kid.unwrap_or_default()))),
    }
}

/// As in Kafka, a token that names an audience is not for a broker that expects none.
fn check_address(claims: &Value, issuer: Option<&str>, audiences: &[String]) -> Result<(), String> {
    let (from, to) = (&claims["iss"], &claims["aud"]);
    if issuer.is_some_and(|issuer| from != issuer) {
        return Err(format!(
            "is from {:.100}, which is not sasl.oauthbearer.expected.issuer",
            from.to_string()
        ));
    }
    let is_for_us = texts(to).any(|audience| audiences.iter().any(|ours| ours == audience));
    if !(is_for_us || audiences.is_empty() && to.is_null()) {
        return Err(format!(
            "is for {:.100}, which is not in sasl.oauthbearer.expected.audience",
            to.to_string()
        ));
    }
    Ok(())
}

/// A claim may be one text or a list of them.
fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}
