//! Logins that run out, by `connections.max.reauth.ms` or with their token, and are repeated on the same connection.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};
use ottla_client::Mechanism;
use ottla_operations::excerpt;
use ottla_server::Closed;
use parking_lot::Mutex;

use super::call::Call;
use super::login::{answer, offer, refusal};
use crate::config::SaslSettings;
use crate::security::{Exchange, Refusal, Step, Users, Welcome};

/// Clocks overflow on "for ever".
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) struct Lease {
    settings: SaslSettings,
    mechanism: Mechanism,
    user: String,
    state: Mutex<State>,
}

struct State {
    /// `None` once a login has failed, which ends the connection at its next request.
    end: Option<Instant>,
    exchange: Option<Exchange>,
}

impl Lease {
    /// `None` for a login that lasts as long as its connection.
    pub fn new(settings: &SaslSettings, mechanism: Mechanism, welcome: &Welcome) -> Option<Self> {
        let state = State { end: Some(end(settings, mechanism, welcome)?), exchange: None }.into();
        Some(Self { settings: settings.clone(), mechanism, user: welcome.user.clone(), state })
    }

    /// Never 0, which means for ever.
    pub fn millis_left(&self) -> i64 {
        let left = self.state.lock().end.map(|end| end.saturating_duration_since(Instant::now()));
        (left.unwrap_or_default().as_millis() as i64).max(1)
    }

    /// As in Kafka, a connection that has run out stays open until it sends anything but a new login.
    pub fn admit(&self, key: ApiKey) -> Result<(), Closed> {
        let is_login = matches!(key, ApiKey::SaslHandshake | ApiKey::SaslAuthenticate);
        match self.state.lock().end {
            Some(end) if is_login || Instant::now() < end => Ok(()),
            _ => Err(Closed::Login(format!(
                "the login of {} has run out, and was not repeated",
                excerpt(&self.user)
            ))),
        }
    }

    /// `None` for a request that is no part of a login.
    pub async fn serve(&self, call: &Call<'_>, users: &Users) -> Result<Option<Bytes>, Closed> {
        if call.key == ApiKey::SaslHandshake && call.version > 0 {
            let is_same = call.decode::<SaslHandshakeRequest>()?.mechanism.as_str() == self.mechanism.name();
            self.state.lock().exchange = is_same.then_some(Exchange::Chosen(self.mechanism));
            return Ok(Some(call.reply(&offer(&[self.mechanism], is_same))?));
        }
        let exchange = self.state.lock().exchange.take_if(|_| call.key == ApiKey::SaslAuthenticate);
        let Some(exchange) = exchange else { return Ok(None) };
        let token = call.decode::<SaslAuthenticateRequest>()?.auth_bytes;
        let Refusal { cause, told } = match Box::pin(exchange.step(&token, &self.settings, users)).await {
            Ok(Step::Challenge(next, token)) => {
                self.state.lock().exchange = Some(next);
                return Ok(Some(call.reply(&answer(token, None))?));
            }
            Ok(Step::Welcome(welcome)) if welcome.user == self.user => {
                self.state.lock().end = end(&self.settings, self.mechanism, &welcome);
                return Ok(Some(call.reply(&answer(welcome.last_word.unwrap_or_default(), Some(self)))?));
            }
            Ok(Step::Welcome(Welcome { user, .. })) => Refusal {
                cause: format!("it is now {}", excerpt(&user)),
                told: Some("a connection cannot change its user"),
            },
            Err(refusal) => refusal,
        };
        self.state.lock().end = None;
        tokio::time::sleep(self.settings.refusal_delay).await;
        let cause = format!("{} cannot log in again: {cause}", excerpt(&self.user));
        let Some(told) = told else { return Err(Closed::Login(cause)) };
        if call.traffic.refused_connection(true) {
            tracing::warn!("on the connection from {}, {cause}", call.peer.address);
        }
        Ok(Some(call.reply(&refusal(told))?))
    }
}

fn end(settings: &SaslSettings, mechanism: Mechanism, welcome: &Welcome) -> Option<Instant> {
    let set = settings.lifetimes.iter().filter(|(of, _)| *of == mechanism).map(|(_, lifetime)| *lifetime);
    Some(Instant::now() + set.chain(welcome.left).min()?.min(LONGEST))
}
