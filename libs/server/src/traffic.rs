//! Counts of what clients do, for the metrics. The usual request takes no lock here.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use ottla_operations::metrics::{Histogram, Scrape, label};
use ottla_wire::ids::Timestamp;
use parking_lot::Mutex;

const KEYS: usize = 96;
const VERSIONS: usize = 20;
const MAX_OLD_CLIENTS: usize = 10_000;
const MAX_CLIENT_ID_BYTES: usize = 200;
const OLD_CLIENT_MEMORY_MS: i64 = 24 * 3_600_000;
/// A connection's old requests are noted this often.
const NOTING_INTERVAL_MS: i64 = 10_000;
/// Strangers must not be able to fill the disk through the log.
const WARNINGS_A_SECOND: i64 = 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct OldClient {
    pub client_id: String,
    pub address: IpAddr,
    pub request: String,
    pub version: i16,
}

/// Which old requests of one connection have been noted lately, a bit for each kind, and since when.
#[derive(Default)]
pub struct Noted(Mutex<(u128, Timestamp)>);

pub struct Traffic {
    by_key: Vec<([AtomicU64; VERSIONS], Histogram)>,
    old_clients: Mutex<HashMap<OldClient, Timestamp>>,
    /// The start, or when the last of those that had to make room was seen.
    old_clients_since: AtomicI64,
    /// The second of the last warning, times 1000, plus the number of warnings in it.
    warnings: AtomicI64,
    pub converted_writes: AtomicU64,
    pub converted_reads: AtomicU64,
    pub denials: AtomicU64,
    pub failed_logins: AtomicU64,
    pub refused_connections: AtomicU64,
}

impl Default for Traffic {
    fn default() -> Self {
        let (
            old_clients,
            warnings,
            converted_writes,
            converted_reads,
            denials,
            failed_logins,
            refused_connections,
        ) = Default::default();
        let by_key = (0..KEYS).map(|_| Default::default()).collect();
        Self {
            by_key,
            old_clients,
            old_clients_since: Timestamp::now().0.into(),
            warnings,
            converted_writes,
            converted_reads,
            denials,
            failed_logins,
            refused_connections,
        }
    }
}

/// Kafka 4.0 dropped the versions below this.
pub fn oldest_in_kafka_4(key: ApiKey) -> i16 {
    use ApiKey::*;
    match key {
        Fetch => 4,
        Produce => 3,
        OffsetCommit | OffsetForLeaderEpoch | CreateTopics => 2,
        ListOffsets | OffsetFetch | DeleteTopics | DescribeConfigs | DescribeLogDirs => 1,
        DescribeAcls | CreateAcls | DeleteAcls | AlterReplicaLogDirs | WriteTxnMarkers => 1,
        CreateDelegationToken | RenewDelegationToken | ExpireDelegationToken | DescribeDelegationToken => 1,
        _ => 0,
    }
}

/// Brokers speak the cluster's version to each other, however old. These are the ids that ours and Kafka's send.
pub fn is_broker(client_id: &str) -> bool {
    let role = client_id.strip_prefix("broker-").map(|rest| rest.trim_start_matches(char::is_numeric));
    role.is_some_and(|role| role.starts_with("-fetcher") || role.starts_with("-txn-") || role == "-metrics")
        || client_id.starts_with("ReplicaFetcherThread-")
        || client_id == "ottla-takeover"
}

impl Traffic {
    pub fn count(&self, key: ApiKey, version: i16, client_id: &str, address: IpAddr, noted: &Noted) {
        let counts = self.by_key.get(key as usize).zip(usize::try_from(version).ok());
        if let Some(count) = counts.and_then(|((all, _), version)| all.get(version)) {
            count.fetch_add(1, Ordering::Relaxed);
        }
        if (0..oldest_in_kafka_4(key)).contains(&version) && !is_broker(client_id) {
            self.note_old_client(key, version, client_id, address, noted);
        }
    }

    fn note_old_client(&self, key: ApiKey, version: i16, client_id: &str, address: IpAddr, noted: &Noted) {
        let (now, bit) = (Timestamp::now(), 1 << key as u8);
        let (kinds, since) = &mut *noted.0.lock();
        if (now.0 - since.0).abs() > NOTING_INTERVAL_MS {
            (*kinds, *since) = (0, now);
        }
        if std::mem::replace(kinds, *kinds | bit) & bit != 0 {
            return;
        }
        let client_id = client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)].into();
        let client =
            OldClient { client_id, address: address.to_canonical(), request: format!("{key:?}"), version };
        let mut all = self.old_clients.lock();
        if all.len() >= MAX_OLD_CLIENTS {
            // Some clients take a new id at each start, so the longest unseen make room.
            let mut times: Vec<Timestamp> = all.values().copied().collect();
            let cutoff = *times.select_nth_unstable(MAX_OLD_CLIENTS / 4).1;
            all.retain(|_, seen| *seen > cutoff);
            self.old_clients_since.fetch_max(cutoff.0, Ordering::Relaxed);
        }
        all.insert(client, now);
    }

    pub fn answered(&self, key: ApiKey, took: Duration) {
        if let Some((_, histogram)) = self.by_key.get(key as usize) {
            histogram.observe(took);
        }
    }

    /// Counts it, and says whether it may be logged.
    pub fn denied(&self) -> bool {
        self.denials.fetch_add(1, Ordering::Relaxed);
        self.may_warn()
    }

    /// Counts it, and says whether it may be logged.
    pub fn refused_connection(&self, at_login: bool) -> bool {
        if at_login { &self.failed_logins } else { &self.refused_connections }
            .fetch_add(1, Ordering::Relaxed);
        self.may_warn()
    }

    /// Whether one more line that a client has caused may be logged.
    pub fn may_warn(&self) -> bool {
        let second = Timestamp::now().0 / 1000 * 1000;
        let next = |last: i64| match last - second {
            so_far @ 0..1000 => (so_far < WARNINGS_A_SECOND).then_some(last + 1),
            _ => Some(second + 1),
        };
        self.warnings.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).is_ok()
    }

    fn keys(&self) -> impl Iterator<Item = (ApiKey, &([AtomicU64; VERSIONS], Histogram))> {
        (0i16..).zip(&self.by_key).filter_map(|(key, all)| Some((ApiKey::try_from(key).ok()?, all)))
    }

    /// By request and version, of those that have been seen.
    pub fn counts(&self) -> impl Iterator<Item = (ApiKey, usize, u64)> {
        let counts = self.keys().flat_map(|(key, (versions, _))| {
            versions
                .iter()
                .enumerate()
                .map(move |(version, count)| (key, version, count.load(Ordering::Relaxed)))
        });
        counts.filter(|&(.., count)| count > 0)
    }

    pub fn durations(&self) -> impl Iterator<Item = (ApiKey, &Histogram)> {
        self.keys()
            .map(|(key, (_, histogram))| (key, histogram))
            .filter(|(_, histogram)| !histogram.is_empty())
    }

    pub fn add_metrics(&self, scrape: &mut Scrape) {
        let request = |key| label("request", format_args!("{key:?}"));
        let counts =
            self.counts().map(|(key, version, count)| (vec![request(key), label("version", version)], count));
        scrape.counters("requests", "Requests received", counts);
        let durations = self.durations().map(|(key, histogram)| (vec![request(key)], histogram));
        scrape.histograms(
            "request_duration_seconds",
            "From a request's arrival until its answer is ready",
            durations,
        );
        let old = self.old_clients().into_iter().map(|(it, seen)| {
            let who = [label("client", it.client_id), label("address", it.address)];
            ([who, [label("request", it.request), label("version", it.version)]].concat(), seen.0 / 1000)
        });
        scrape.gauges(
            "old_client_last_seen_seconds",
            "When a client last sent a version that Kafka 4 has dropped",
            old,
        );
        let converted = [("produce", &self.converted_writes), ("fetch", &self.converted_reads)];
        let converted =
            converted.map(|(side, bytes)| (vec![label("side", side)], bytes.load(Ordering::Relaxed)));
        scrape.counters(
            "converted_bytes",
            "Bytes of records converted from one format to another",
            converted,
        );
        scrape.counter(
            "failed_logins",
            "Connections that failed their TLS handshake or SASL login",
            &self.failed_logins,
        );
        scrape.counter(
            "refused_connections",
            "Connections closed for any other fault or limit",
            &self.refused_connections,
        );
    }

    /// How far back [`Self::old_clients`] goes.
    pub fn old_clients_since(&self) -> Timestamp {
        Timestamp(
            self.old_clients_since.load(Ordering::Relaxed).max(Timestamp::now().0 - OLD_CLIENT_MEMORY_MS),
        )
    }

    /// Each with when it was last seen.
    pub fn old_clients(&self) -> HashMap<OldClient, Timestamp> {
        let (mut all, cutoff) = (self.old_clients.lock(), Timestamp::now().0 - OLD_CLIENT_MEMORY_MS);
        all.retain(|_, seen| seen.0 > cutoff);
        all.clone()
    }
}
