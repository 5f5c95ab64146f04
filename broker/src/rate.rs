//! Holding something to a rate. Work is paid for once it is done, and a debt holds back the next.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A throttle saves up no more than this, as its point is to keep a link or a disk from being flooded.
const THROTTLE_BURST: Duration = Duration::from_secs(1);
/// Traffic that cannot be held back runs up no longer a debt than Kafka's window would remember.
const LONGEST_UNHELD_DEBT: Duration = Duration::from_secs(10);
/// Whoever a throttle holds back looks again no sooner than the one, and by the other, as it may have been lifted.
const SHORTEST_HOLD: Duration = Duration::from_millis(5);
const LONGEST_HOLD: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    /// For how long what goes unused is saved up.
    pub burst: Duration,
}

impl Rate {
    pub fn over(self, time: Duration) -> f64 {
        self.per_second * time.as_secs_f64()
    }

    /// How long it takes until this balance is no debt.
    pub fn delay(self, balance: f64) -> Duration {
        if balance >= 0.0 {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(-balance / self.per_second).unwrap_or(Duration::MAX)
    }
}

/// A token bucket that may be overdrawn. It is given its rate with each call, so that can change at any time.
#[derive(Debug)]
pub struct Bucket {
    balance: f64,
    at: Instant,
}

impl Bucket {
    pub fn empty_at(at: Instant) -> Self {
        Self { balance: 0.0, at }
    }

    /// Gives the balance that is left.
    pub fn charge(&mut self, amount: f64, rate: Rate, now: Instant) -> f64 {
        let earned = rate.over(now.saturating_duration_since(self.at));
        self.balance = (self.balance + earned).min(rate.over(rate.burst)) - amount;
        self.at = self.at.max(now);
        self.balance
    }
}

/// A rate in bytes that all of a broker's replicas share, and that is mostly not set.
#[derive(Debug, Default)]
pub struct Throttle {
    /// Spares the usual case the lock.
    is_set: AtomicBool,
    limit: Mutex<Option<(Rate, Bucket)>>,
    /// All that has been charged to it.
    pub bytes: AtomicU64,
}

impl Throttle {
    /// Says whether that changed it.
    pub fn set(&self, bytes_per_second: Option<u64>) -> bool {
        let rate = bytes_per_second.map(|rate| Rate { per_second: rate as f64, burst: THROTTLE_BURST });
        let mut limit = self.limit.lock();
        let (before, bucket) = limit.take().unzip();
        *limit = rate.map(|rate| (rate, bucket.unwrap_or_else(|| Bucket::empty_at(Instant::now()))));
        self.is_set.store(rate.is_some(), Ordering::Relaxed);
        before != rate
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Relaxed)
    }

    pub fn rate(&self) -> Option<f64> {
        self.limit.lock().as_ref().map(|(rate, _)| rate.per_second)
    }

    /// The bytes that may go now. Anything may start while this is above zero.
    pub fn balance(&self) -> f64 {
        self.with(|rate, bucket, now| bucket.charge(0.0, rate, now)).unwrap_or(f64::INFINITY)
    }

    /// How long to wait before asking for the balance again.
    pub fn hold(&self) -> Duration {
        let delay = self.with(|rate, bucket, now| rate.delay(bucket.charge(0.0, rate, now) - 1.0));
        delay.unwrap_or_default().clamp(SHORTEST_HOLD, LONGEST_HOLD)
    }

    /// `in_sync` bytes went to or came from replicas that are never held back. As in Kafka they count too.
    pub fn charge(&self, held: usize, in_sync: usize) {
        if held + in_sync == 0 {
            return;
        }
        self.with(|rate, bucket, now| {
            self.bytes.fetch_add((held + in_sync) as u64, Ordering::Relaxed);
            let room = bucket.charge(held as f64, rate, now) + rate.over(LONGEST_UNHELD_DEBT);
            bucket.charge((in_sync as f64).min(room).max(0.0), rate, now)
        });
    }

    fn with<T>(&self, act: impl FnOnce(Rate, &mut Bucket, Instant) -> T) -> Option<T> {
        let mut limit = self.is_set().then(|| self.limit.lock())?;
        limit.as_mut().map(|(rate, bucket)| act(*rate, bucket, Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_waits_out_each_debt_gets_the_rate_whatever_the_size_of_a_piece() {
        let (rate, start) = (Rate { per_second: 1000.0, burst: Duration::from_secs(10) }, Instant::now());
        for piece in [10.0, 999.0, 50_000.0] {
            let (mut bucket, mut now) = (Bucket::empty_at(start), start);
            (0..100).for_each(|_| now += rate.delay(bucket.charge(piece, rate, now)));
            assert!((100.0 * piece / (now - start).as_secs_f64() - 1000.0).abs() < 1.0);
            assert_eq!(bucket.charge(0.0, rate, now + Duration::from_secs(3600)), 10_000.0);
        }
    }

    #[test]
    fn in_sync_traffic_runs_up_a_bounded_debt_and_a_rate_of_zero_holds_everything() {
        let throttle = Throttle::default();
        throttle.set(Some(1000));
        throttle.charge(0, 1 << 30);
        assert!((-10_000.0..=1000.0).contains(&throttle.balance()));
        throttle.set(None);
        assert_eq!((throttle.balance(), throttle.hold()), (f64::INFINITY, SHORTEST_HOLD));
        throttle.set(Some(0));
        assert_eq!((throttle.balance(), throttle.hold()), (0.0, LONGEST_HOLD));
    }
}
