//! The keys that sign tokens (a JWKS). They are read when a login needs them, and kept while their server is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use parking_lot::Mutex;
use serde_json::Value;

use super::TokenError;
use super::endpoint::Endpoint;

/// Between two readings, whatever key ids strangers make up.
const LEAST_PAUSE: Duration = Duration::from_secs(2);
/// How long a login waits for fresh keys when the old ones would do.
const SHORT_WAIT: Duration = Duration::from_secs(1);

pub(super) struct KeySet {
    endpoint: Endpoint,
    max_age: Duration,
    state: Mutex<State>,
    reading: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    keys: Vec<(Option<String>, DecodingKey)>,
    read: Option<Instant>,
    tried: Option<Instant>,
    failure: Option<TokenError>,
}

impl KeySet {
    pub(super) fn new(endpoint: Endpoint, max_age: Duration) -> Self {
        Self { endpoint, max_age, state: Mutex::default(), reading: Arc::default() }
    }

    /// Those with this id, or all. It fails only if there is none, and the last reading failed.
    pub(super) async fn with_id(self: &Arc<Self>, id: Option<&str>) -> Result<Vec<DecodingKey>, TokenError> {
        let found = || {
            let state = self.state.lock();
            let keys = state.keys.iter().filter(|(own, _)| id.is_none() || own.as_deref() == id);
            let keys: Vec<_> = keys.map(|(_, key)| key.clone()).collect();
            state.failure.clone().filter(|_| keys.is_empty()).map_or(Ok(keys), Err)
        };
        if !found().is_ok_and(|keys| !keys.is_empty()) {
            _ = self.start_reading(self.reading.clone().lock_owned().await).await;
        } else if self.state.lock().read.is_none_or(|read| read.elapsed() >= self.max_age)
            && let Ok(turn) = self.reading.clone().try_lock_owned()
        {
            _ = tokio::time::timeout(SHORT_WAIT, self.start_reading(turn)).await;
        }
        found()
    }

    /// In a task, which outlives a login that gives up.
    fn start_reading(
        self: &Arc<Self>,
        turn: tokio::sync::OwnedMutexGuard<()>,
    ) -> tokio::task::JoinHandle<()> {
        let this = self.clone();
        tokio::spawn(async move {
            let _turn = turn;
            if this.state.lock().tried.is_some_and(|tried| tried.elapsed() < LEAST_PAUSE) {
                return;
            }
            let read = this.read().await;
            let (mut state, now) = (this.state.lock(), Some(Instant::now()));
            match read {
                Ok(keys) => *state = State { keys, read: now, tried: now, failure: None },
                Err(error) => {
                    if state.failure.is_none() && state.read.is_some() {
                        tracing::warn!("tokens are checked with the keys read earlier: {error}");
                    }
                    (state.tried, state.failure) = (now, Some(error));
                }
            }
        })
    }

    /// A key of an unknown kind, or for another use, is passed over.
    async fn read(&self) -> Result<Vec<(Option<String>, DecodingKey)>, TokenError> {
        let set: Value = serde_json::from_slice(&self.endpoint.fetch(None).await?).unwrap_or_default();
        let all = set["keys"].as_array().ok_or_else(|| self.endpoint.unusable("it gave no JWKS"))?;
        let usable = |key: &Value| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            let signs = matches!(key.common.public_key_use, None | Some(PublicKeyUse::Signature));
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok().filter(|_| signs)?))
        };
        Ok(all.iter().filter_map(usable).collect())
    }
}
