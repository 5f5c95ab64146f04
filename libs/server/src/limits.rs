//! How many connections there may be: in all, on one listener, from one address, in a second, and within the
//! limit on open files.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::Port;
use crate::config::LimitSettings;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Usage {
    open: usize,
    /// When the connections so far would all have been let in, at the limit on their rate.
    booked_until: Option<Instant>,
}

impl Usage {
    /// How long a new connection waits. A second's worth may come at once, and as in Kafka none waits longer.
    fn book(&mut self, per_second: Option<u32>, now: Instant) -> Duration {
        let Some(rate) = per_second else { return Duration::ZERO };
        let until = self.booked_until.map_or(now, |until| until.max(now)) + SECOND / rate.max(1);
        let until = *self.booked_until.insert(until.min(now + 2 * SECOND));
        until.saturating_duration_since(now + SECOND)
    }
}

#[derive(Default)]
struct State {
    settings: LimitSettings,
    all: Usage,
    by_listener: HashMap<String, Usage>,
    by_address: HashMap<IpAddr, usize>,
}

/// Clones share the limits and the counts.
#[derive(Clone, Default)]
pub struct ConnectionLimits(Arc<Mutex<State>>);

/// Held for as long as the connection lasts.
pub(super) struct Place {
    limits: ConnectionLimits,
    listener: String,
    address: IpAddr,
}

impl ConnectionLimits {
    /// Holds from the next connection on, and closes none. Whether the limits differ from those before.
    pub fn set(&self, settings: &LimitSettings) -> bool {
        std::mem::replace(&mut self.0.lock().settings, settings.clone()) != *settings
    }

    /// Also gives how long the connection must wait. The error is the key whose limit is reached. A protected
    /// port is outside the limits for all listeners together, so that clients cannot stop replication.
    pub(super) fn admit(&self, address: IpAddr, port: &Port) -> Result<(Place, Duration), &'static str> {
        let (listener, now) = (port.name.to_lowercase(), Instant::now());
        let State { settings, all, by_listener, by_address } = &mut *self.0.lock();
        let shared = Some(settings.all).filter(|_| !port.is_protected).unwrap_or_default();
        let own = settings.by_listener.get(&listener).copied().unwrap_or_default();
        let usage = by_listener.entry(listener.clone()).or_default();
        let for_address = settings.by_address.get(&address).copied().or(settings.per_address);
        for (count, limit, key) in [
            (by_address.get(&address).copied().unwrap_or(0), for_address, "max.connections.per.ip"),
            (all.open, shared.open, "max.connections"),
            (usage.open, own.open, "the listener's max.connections"),
        ] {
            if limit.is_some_and(|limit| count >= limit) {
                return Err(key);
            }
        }
        all.open += 1;
        usage.open += 1;
        *by_address.entry(address).or_default() += 1;
        let wait = all.book(shared.new_per_second, now).max(usage.book(own.new_per_second, now));
        Ok((Place { limits: self.clone(), listener, address }, wait))
    }

    pub fn connections(&self) -> usize {
        self.0.lock().all.open
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.limits.0.lock();
        state.all.open -= 1;
        state.by_listener.entry(std::mem::take(&mut self.listener)).and_modify(|usage| usage.open -= 1);
        let left = state.by_address.remove(&self.address).unwrap_or(1) - 1;
        state.by_address.extend((left > 0).then_some((self.address, left)));
    }
}

/// Keeps the highest descriptors for logs and ZooKeeper. A new descriptor is always the lowest that is
/// free, so its number tells how full the table is, whoever has filled it.
pub(super) fn check_descriptor(
    socket: &impl AsRawFd,
    files_needed: usize,
    is_protected: bool,
) -> Result<(), &'static str> {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return Ok(()) };
    let reserve = (files_needed as u64).clamp(limit / 4, limit - limit / 4);
    let reserve = if is_protected { reserve / 2 } else { reserve };
    let is_below = u64::try_from(socket.as_raw_fd()).is_ok_and(|number| number < limit - reserve);
    if is_below { Ok(()) } else { Err("the connections' share of the limit on open files (ulimit -n)") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_seconds_worth_connections_come_at_the_rate() {
        let (mut usage, start) = (Usage::default(), Instant::now());
        let end = (0..60).fold(start, |now, _| now + usage.book(Some(10), now));
        assert_eq!(end - start, 5 * SECOND);
        assert_eq!(usage.book(Some(10), end + 2 * SECOND), Duration::ZERO);
    }
}
