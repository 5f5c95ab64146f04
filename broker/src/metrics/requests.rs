use std::sync::atomic::{AtomicU64, Ordering};

use kafka_protocol::messages::ApiKey;

const KEYS: usize = 64;
const VERSIONS: usize = 20;

/// Requests by kind and version, which shows how old the clients are. Counting takes no lock.
pub struct RequestCounts(Vec<[AtomicU64; VERSIONS]>);

impl Default for RequestCounts {
    fn default() -> Self {
        Self((0..KEYS).map(|_| Default::default()).collect())
    }
}

impl RequestCounts {
    pub fn count(&self, key: ApiKey, version: i16) {
        let versions = self.0.get(key as usize);
        if let Some(count) =
            versions.zip(usize::try_from(version).ok()).and_then(|(all, version)| all.get(version))
        {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Those that have been seen.
    pub(super) fn seen(&self) -> impl Iterator<Item = (ApiKey, usize, u64)> {
        let keys = (0..)
            .zip(&self.0)
            .filter_map(|(key, versions): (i16, _)| Some((ApiKey::try_from(key).ok()?, versions)));
        let counts = keys.flat_map(|(key, versions)| {
            versions
                .iter()
                .enumerate()
                .map(move |(version, count)| (key, version, count.load(Ordering::Relaxed)))
        });
        counts.filter(|&(.., count)| count > 0)
    }
}
