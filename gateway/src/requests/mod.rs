//! What becomes of each request, and the translation of those that Kafka 4 has dropped.

pub mod addresses;
mod api_versions;
mod errors;
mod fetch;
mod lift;
mod list_offsets;
mod offset_commit;
mod old_fetch;
mod produce;
mod znode_offsets;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use ottla_server::Closed;
use ottla_server::traffic::oldest_in_kafka_4;

use crate::kafka::FETCH_VERSION;
use crate::link::{Call, Link, Reply};
use crate::shared::Shared;

/// By key, the newest version whose answer is known to hold no address of a broker's, or one that
/// [`addresses`] finds. They are Kafka 4.4's, but for DescribeQuorum. -1 is for requests between brokers.
#[rustfmt::skip]
const NEWEST: [i16; 95] = [
    13, 18, 11, 13, -1, -1, -1, -1, 10, 10,
     6,  9,  4,  5,  5,  6,  5,  1,  5,  7,
     6,  2,  6,  4,  5,  4,  5,  2,  6,  3,
     3,  3,  4,  2,  2,  5,  2,  3,  3,  2,
     2,  3,  3,  2,  1,  1,  0,  0,  1,  1,
     0,  0, -1, -1, -1,  1, -1,  2, -1, -1,
     2,  0, -1, -1,  0,  0,  2, -1,  1,  1,
    -1,  0,  0, -1,  1,  0,  1,  1,  2,  2,
     1,  0, -1,  0,  0,  1,  0,  1,  1,  1,
     1,  0,  0,  0,  0,
];

/// Later fetches differ, for a consumer, only in that their answer may end with addresses. Sent as this, their
/// records stream through unread.
const LAST_FETCH_WITHOUT_ADDRESSES: i16 = 15;

const LAST_COMMIT_OF_OLD_CONSUMERS: i16 = 2;

fn newest(key: i16) -> Option<i16> {
    NEWEST.get(usize::try_from(key).ok()?).copied().filter(|newest| *newest >= 0)
}

pub fn is_known(key: i16, version: i16) -> bool {
    newest(key).is_some_and(|newest| (0..=newest).contains(&version))
}

/// The lowest version that every release of Kafka 4 serves. Only 4.0.0 lacks the first two of JoinGroup.
fn floor(key: ApiKey) -> i16 {
    if key == ApiKey::JoinGroup { 2 } else { oldest_in_kafka_4(key) }
}

pub enum Treatment {
    /// Passed on unread, as `version`.
    Relay {
        version: i16,
        has_addresses: bool,
    },
    Translate(ApiKey),
}

/// `None` if it is not served.
pub fn treatment(key: i16, version: i16) -> Option<Treatment> {
    let relay = |version| Treatment::Relay { version, has_addresses: addresses::are_in(key, version) };
    Some(match ApiKey::try_from(key) {
        Ok(key @ ApiKey::ApiVersions) => Treatment::Translate(key),
        _ if !is_known(key, version) => return None,
        Ok(ApiKey::Fetch) if version >= FETCH_VERSION => relay(version.min(LAST_FETCH_WITHOUT_ADDRESSES)),
        Ok(key @ ApiKey::OffsetCommit) if version <= LAST_COMMIT_OF_OLD_CONSUMERS => {
            Treatment::Translate(key)
        }
        Ok(key) if key == ApiKey::Fetch || version < floor(key) => Treatment::Translate(key),
        _ => relay(version),
    })
}

pub enum Outcome {
    Now(Reply),
    /// The next request need not wait for it.
    Later(BoxFuture<'static, Result<Reply, Closed>>),
    Silence,
}

/// What one connection's translations keep between requests.
pub struct Translator {
    shared: Arc<Shared>,
    /// The lowest version of each request that this connection's broker serves, once it has been asked.
    floors: Option<HashMap<i16, i16>>,
    sizes: produce::Sizes,
    places: old_fetch::Places,
}

impl Translator {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: shared.clone(), floors: None, sizes: Default::default(), places: Default::default() }
    }

    /// `frame` is the whole of what `call` was made from.
    pub async fn translate(
        &mut self,
        link: &mut Link<'_>,
        key: ApiKey,
        call: &Call,
        frame: &Bytes,
    ) -> Result<Outcome, Closed> {
        let shared = &*self.shared;
        let reply = match (key, call.version) {
            (ApiKey::Produce, _) => return produce::translate(link, call, &self.sizes, &self.shared).await,
            (ApiKey::ApiVersions, _) => api_versions::translate(link, call, frame, shared).await,
            (ApiKey::Fetch, ..=3) => old_fetch::translate(link, call, &mut self.places, shared).await,
            (ApiKey::Fetch, _) => fetch::without_zstd(link, call, shared).await,
            // A broker in KRaft mode may advertise these, and has no ZooKeeper to serve them from.
            (ApiKey::OffsetCommit, 0) => znode_offsets::commit(link, call, shared).await,
            (ApiKey::OffsetFetch, 0) => znode_offsets::fetch(link, call, shared).await,
            _ => match self.lowest(link, key, call).await? {
                lowest if key == ApiKey::ListOffsets && lowest > 0 => {
                    list_offsets::translate(link, call).await
                }
                lowest if key == ApiKey::OffsetCommit => {
                    offset_commit::translate(link, call, lowest.max(call.version), &self.shared).await
                }
                lowest => lift::translate(link, key, call, lowest.max(call.version)).await,
            },
        };
        reply.map(Outcome::Now)
    }

    /// Asked only now, after any login: before it, Kafka takes one ApiVersions, which is the client's.
    async fn lowest(&mut self, link: &mut Link<'_>, key: ApiKey, call: &Call) -> Result<i16, Closed> {
        if self.floors.is_none() {
            let served = link.call(call, &ApiVersionsRequest::default(), 0).await?.api_keys;
            self.floors = Some(served.iter().map(|it| (it.api_key, it.min_version)).collect());
        }
        let advertised = self.floors.as_ref().and_then(|floors| floors.get(&(key as i16)));
        Ok(advertised.copied().unwrap_or(floor(key)))
    }
}
