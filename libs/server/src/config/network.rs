//! Limits on connections and requests.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use super::ConfigError;
use super::reader::Reader;
use super::value::{self, Expected, Kind};

#[derive(Clone, Debug)]
pub struct NetworkSettings {
    pub max_request_bytes: usize,
    /// Request bytes held in memory at once, over all connections.
    pub max_queued_bytes: usize,
    pub max_fetch_bytes: usize,
    pub max_connections: usize,
    pub max_connections_per_address: usize,
    /// The addresses that have a limit of their own.
    pub connections_by_address: BTreeMap<IpAddr, usize>,
    pub max_idle: Duration,
}

pub fn read(reader: &mut Reader) -> Result<NetworkSettings, ConfigError> {
    let max_request_bytes: usize = reader.int("socket.request.max.bytes", 100 << 20, 1)?;
    let queued: i64 = reader.number("queued.max.request.bytes", Kind::Long, -1, i64::MIN)?;
    let idle: i64 = reader.number("connections.max.idle.ms", Kind::Long, 600_000, i64::MIN)?;
    Ok(NetworkSettings {
        max_request_bytes,
        // Kafka's -1 or 0 is "no bound", and here everything has one.
        max_queued_bytes: usize::try_from(queued)
            .ok()
            .filter(|bytes| *bytes > 0)
            .unwrap_or(512 << 20)
            .max(max_request_bytes),
        max_fetch_bytes: reader.int("fetch.max.bytes", 55 << 20, 1024)?,
        max_connections: reader.int("max.connections", 100_000, 0)?,
        max_connections_per_address: reader.int("max.connections.per.ip", i32::MAX.into(), 0)?,
        connections_by_address: reader.with_default(
            "max.connections.per.ip.overrides",
            Kind::String,
            "",
            by_address,
        )?,
        max_idle: Duration::from_millis(u32::try_from(idle).unwrap_or(u32::MAX).into()),
    })
}

fn by_address(text: &str) -> Result<BTreeMap<IpAddr, usize>, Expected> {
    let mut limits = BTreeMap::new();
    for item in value::list(text) {
        let (host, count) = item
            .rsplit_once(':')
            .ok_or_else(|| Expected("host:count, with commas between several".into()))?;
        let count = value::number(count.trim(), Kind::Int, 0)?;
        let addresses = (host.trim().trim_matches(['[', ']']), 0).to_socket_addrs();
        let addresses =
            addresses.map_err(|_| Expected(format!("hosts that can be looked up, which {host} cannot")))?;
        limits.extend(addresses.map(|address| (address.ip().to_canonical(), count)));
    }
    Ok(limits)
}
