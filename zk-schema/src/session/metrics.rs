//! How ZooKeeper answers this process, over all its sessions.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use ottla_operations::metrics::{Histogram, Scrape, label};

pub(super) static READS: LazyLock<Histogram> = LazyLock::new(Histogram::default);
pub(super) static WRITES: LazyLock<Histogram> = LazyLock::new(Histogram::default);
pub(super) static LOST_SESSIONS: AtomicU64 = AtomicU64::new(0);

pub(super) async fn timed<T>(histogram: &Histogram, request: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let answer = request.await;
    histogram.observe(start.elapsed());
    answer
}

#[doc(hidden)]
pub fn add_metrics(scrape: &mut Scrape) {
    let kinds =
        [("read", &*READS), ("write", &*WRITES)].map(|(kind, times)| (vec![label("kind", kind)], times));
    scrape.histograms("zookeeper_request_duration_seconds", "Until ZooKeeper has answered", kinds);
    scrape.counter("zookeeper_lost_sessions", "Sessions that expired or were given up", &LOST_SESSIONS);
}
