//! How many connections there may be: in all, from one address, and within the limit on open files.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::config::NetworkSettings;

#[derive(Default)]
struct Counts {
    all: usize,
    by_address: HashMap<IpAddr, usize>,
}

#[derive(Clone, Default)]
pub struct ConnectionLimits(Arc<Mutex<Counts>>);

/// Held for as long as the connection lasts.
pub(super) struct Place(ConnectionLimits, IpAddr);

impl ConnectionLimits {
    /// The error is the key whose limit is reached. A listener that is for brokers alone `is_protected`
    /// from `max.connections`, so that clients cannot stop replication.
    pub(super) fn admit(
        &self,
        address: IpAddr,
        limits: &NetworkSettings,
        is_protected: bool,
    ) -> Result<Place, &'static str> {
        let mut counts = self.0.lock();
        let allowed =
            limits.connections_by_address.get(&address).unwrap_or(&limits.max_connections_per_address);
        if counts.by_address.get(&address).unwrap_or(&0) >= allowed {
            return Err("max.connections.per.ip");
        } else if counts.all >= limits.max_connections && !is_protected {
            return Err("max.connections");
        }
        counts.all += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(Place(self.clone(), address))
    }

    pub fn connections(&self) -> usize {
        self.0.lock().all
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        counts.all -= 1;
        let left = counts.by_address.remove(&self.1).unwrap_or(1) - 1;
        counts.by_address.extend((left > 0).then_some((self.1, left)));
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
