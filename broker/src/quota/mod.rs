//! Clients' quotas, and the counts that show who is noisy.
//!
//! A connection keeps the [`Account`] of its user and client id, so a request looks nothing up.

mod store;
mod table;
mod usage;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
pub use store::{Stored, read, read_all};
use table::Table;
pub use table::{Resource, UNENFORCED};
use tokio::sync::Notify;
pub use usage::{Measure, Usage, Usages};

use crate::config::Config;
use crate::rate::{Bucket, Rate};

/// Past this many, the buckets that no connection uses are dropped.
const MAX_BUCKETS: usize = 100_000;
/// What a client may use at once under a quota that was set a moment ago.
const FIRST_BURST: Duration = Duration::from_secs(1);

pub struct Quotas {
    pub usages: Usages,
    table: RwLock<Table>,
    /// Rises with each change of the table.
    generation: AtomicU64,
    changed: Notify,
    /// One reading of ZooKeeper at a time, so that an older value never replaces a newer one.
    reading: tokio::sync::Mutex<()>,
    window: Duration,
    buckets: Mutex<Buckets>,
}

/// By a keyed digest of those who share one, as a client id may be long.
struct Buckets {
    all: HashMap<u64, Arc<Mutex<Bucket>>>,
    digest: RandomState,
    sweep_at: usize,
    /// A new bucket has been filling since the quotas last changed.
    filling_since: Instant,
}

/// One quota, as all the connections that share it see it.
pub struct Meter {
    pub rate: Rate,
    bucket: Arc<Mutex<Bucket>>,
}

impl Meter {
    pub fn balance(&self) -> f64 {
        self.bucket.lock().charge(0.0, self.rate, Instant::now())
    }
}

/// What one user's client id may use, and has used.
pub struct Account {
    principal: String,
    client_id: String,
    generation: u64,
    meters: [Option<Meter>; Resource::ALL.len()],
    pub usage: Arc<Usage>,
}

impl Account {
    pub fn meter(&self, resource: Resource) -> Option<&Meter> {
        self.meters[resource as usize].as_ref()
    }

    /// Gives the time for which the client must now wait.
    pub fn charge(&self, resource: Resource, amount: f64) -> Duration {
        let Some(Meter { rate, bucket }) = self.meter(resource) else { return Duration::ZERO };
        rate.delay(bucket.lock().charge(amount, *rate, Instant::now()))
    }
}

fn first_filling() -> Instant {
    let now = Instant::now();
    now.checked_sub(FIRST_BURST).unwrap_or(now)
}

impl Quotas {
    pub fn new(config: &Config) -> Self {
        let defaults = [config.quotas.producer_default, config.quotas.consumer_default];
        let [producer, consumer] = defaults.map(|rate| rate.filter(|_| config.has_quota_defaults()));
        Self {
            usages: Usages::default(),
            table: RwLock::new(Table::new(producer, consumer)),
            generation: AtomicU64::new(0),
            changed: Notify::new(),
            reading: tokio::sync::Mutex::default(),
            window: config.quotas.window,
            buckets: Mutex::new(Buckets {
                all: HashMap::new(),
                digest: RandomState::new(),
                sweep_at: MAX_BUCKETS,
                filling_since: first_filling(),
            }),
        }
    }

    /// Whether an account of the same connection will do for this request.
    pub fn is_current(&self, account: &Account, client_id: &str) -> bool {
        account.generation == self.generation.load(Ordering::Acquire) && account.client_id == client_id
    }

    /// `principal` is such as `User:alice`.
    pub fn account(&self, principal: &str, client_id: &str) -> Account {
        let generation = self.generation.load(Ordering::Acquire);
        let user = principal.split_once(':').map_or(principal, |(_, name)| name);
        let meter = |resource| {
            let (per_second, sharers) = self.table.read().find(resource, user, client_id)?;
            let mut buckets = self.buckets.lock();
            if buckets.all.len() >= buckets.sweep_at {
                buckets.all.retain(|_, bucket| Arc::strong_count(bucket) > 1);
                buckets.sweep_at = MAX_BUCKETS.max(2 * buckets.all.len());
            }
            let (key, since) = (buckets.digest.hash_one((resource, sharers)), buckets.filling_since);
            let bucket = buckets.all.entry(key).or_insert_with(|| Arc::new(Bucket::empty_at(since).into()));
            Some(Meter { rate: Rate { per_second, burst: self.window }, bucket: bucket.clone() })
        };
        Account {
            principal: principal.into(),
            client_id: client_id.into(),
            generation,
            meters: Resource::ALL.map(meter),
            usage: self.usages.of(user, client_id),
        }
    }

    /// Waits for `time`, or less if the account's quota is raised meanwhile.
    pub async fn wait_out(&self, account: &Account, time: Duration) {
        let (mut until, mut generation) = (tokio::time::Instant::now() + time, account.generation);
        loop {
            let changed = self.changed.notified();
            if generation != self.generation.load(Ordering::Acquire) {
                let now = self.account(&account.principal, &account.client_id);
                let left = Resource::ALL.map(|resource| now.charge(resource, 0.0)).into_iter().max();
                until = until.min(tokio::time::Instant::now() + left.unwrap_or_default().min(time));
                generation = now.generation;
            }
            if tokio::time::timeout_at(until, changed).await.is_err() {
                return;
            }
        }
    }

    fn announce_change(&self) {
        self.buckets.lock().filling_since = first_filling();
        self.generation.fetch_add(1, Ordering::Release);
        self.changed.notify_waiters();
    }
}
