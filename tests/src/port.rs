//! Loopback ports that stay ours while a server restarts.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::net::{self, AddressFamily, SocketType, sockopt};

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
            // It does not listen: a child that another thread is starting holds a copy for a moment, and would block the port.
            let probe =
                net::socket_with(AddressFamily::INET, SocketType::STREAM, net::SocketFlags::CLOEXEC, None)
                    .ok()?;
            sockopt::set_socket_reuseaddr(&probe, true).ok()?;
            net::bind(&probe, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, number)).ok()?;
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
