//! Loopback ports that stay ours while a server restarts.

use std::fs::{self, File};
use std::net::TcpListener;

/// Below the range from which the system numbers outgoing connections.
const RANGE: std::ops::Range<u16> = 20_000..32_000;

/// A free port, kept from other tests on this machine by a file lock.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        Self::reserve_run(1).remove(0)
    }

    /// So many ports that follow each other.
    pub fn reserve_run(count: u16) -> Vec<Self> {
        let locks = std::env::temp_dir().join(format!("ottla-ports-{}", rustix::process::getuid().as_raw()));
        fs::create_dir_all(&locks).expect("a folder for port locks");
        let attempt = |number: u16| {
            let lock = File::create(locks.join(number.to_string())).ok()?;
            lock.try_lock().ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        let mut firsts = (0..1000).map(|_| fastrand::u16(RANGE));
        firsts.find_map(|first| (first..first + count).map(attempt).collect()).expect("free ports")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
