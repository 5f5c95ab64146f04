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
    pub max_idle: Duration,
    pub limits: LimitSettings,
}

/// The limits that can be changed while a program runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitSettings {
    pub all: Limit,
    /// By the listener's name in lower case.
    pub by_listener: BTreeMap<String, Limit>,
    /// `None` is no limit.
    pub per_address: Option<usize>,
    /// The addresses that have a limit of their own.
    pub by_address: BTreeMap<IpAddr, usize>,
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limit {
    pub open: Option<usize>,
    pub new_per_second: Option<u32>,
}

const OPEN: &str = "max.connections";
const RATE: &str = "max.connection.creation.rate";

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
        limits: limits(reader)?,
        max_idle: Duration::from_millis(u32::try_from(idle).unwrap_or(u32::MAX).into()),
    })
}

/// The listener that a key such as `listener.name.ssl.max.connections` limits.
pub fn limited_listener(key: &str) -> Option<&str> {
    let (listener, rest) = key.strip_prefix("listener.name.")?.split_once('.')?;
    [OPEN, RATE].contains(&rest).then_some(listener)
}

pub fn limits(reader: &mut Reader) -> Result<LimitSettings, ConfigError> {
    let rate = |rate: u32| Some(rate).filter(|rate| *rate < i32::MAX.unsigned_abs());
    let (source, mut by_listener) = (reader.source, BTreeMap::<String, Limit>::new());
    for (key, listener) in source.entries.keys().filter_map(|key| Some((key, limited_listener(key)?))) {
        let text = reader.private(key).unwrap_or_default();
        let number: u32 =
            value::number(&text, Kind::Int, 0).map_err(|expected| reader.wrong(key, expected))?;
        let limit = by_listener.entry(listener.into()).or_default();
        if key.ends_with(RATE) {
            limit.new_per_second = rate(number);
        } else {
            limit.open = Some(number as usize);
        }
    }
    Ok(LimitSettings {
        all: Limit {
            open: Some(reader.int(OPEN, 100_000, 0)?),
            new_per_second: rate(reader.int(RATE, i32::MAX.into(), 0)?),
        },
        by_listener,
        per_address: Some(reader.int("max.connections.per.ip", i32::MAX.into(), 0)?),
        by_address: reader.with_default("max.connections.per.ip.overrides", Kind::String, "", by_address)?,
    })
}

pub fn by_address(text: &str) -> Result<BTreeMap<IpAddr, usize>, Expected> {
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
