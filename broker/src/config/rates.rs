//! Settings that limit a rate: replication throttles, and the quotas that a broker's file can set.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ids::BrokerId;

use super::value::{self, Expected, Kind};
use super::{ConfigError, Overrides, Reader};

pub const LEADER_THROTTLE: &str = "leader.replication.throttled.rate";
pub const FOLLOWER_THROTTLE: &str = "follower.replication.throttled.rate";
pub const LOG_DIR_THROTTLE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
/// Like the defaults for topics, these are followed while the broker runs.
pub const THROTTLES: [&str; 3] = [LEADER_THROTTLE, FOLLOWER_THROTTLE, LOG_DIR_THROTTLE];

/// Bytes a second. Kafka spells "no limit" as the largest number.
pub fn throttle_rate(text: &str) -> Result<Option<u64>, Expected> {
    let rate: u64 = value::number(text.trim(), Kind::Long, 0)?;
    Ok((rate < i64::MAX.cast_unsigned()).then_some(rate))
}

/// Some releases of Kafka, and the first of Ottla, start whatever these keys hold. So a bad value is only a warning.
fn number(
    reader: &mut Reader,
    key: &'static str,
    kind: Kind,
    least: i64,
) -> Result<Option<u64>, ConfigError> {
    let read = reader.optional(key, kind, |text| Ok(value::number(text, kind, least)))?;
    Ok(read.and_then(|read| {
        read.inspect_err(|expected| reader.warn(key, format_args!("is passed over: {expected}"))).ok()
    }))
}

/// Those that are set.
pub(super) fn throttles(reader: &mut Reader) -> Result<Overrides, ConfigError> {
    let mut set = Overrides::new();
    for key in THROTTLES {
        set.extend(number(reader, key, Kind::Long, 0)?.map(|rate| (key.into(), rate.to_string())));
    }
    Ok(set)
}

/// A topic's `leader.replication.throttled.replicas`, or the same for followers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    Listed(BTreeSet<(i32, BrokerId)>),
}

impl ThrottledReplicas {
    pub const NONE: Self = Self::Listed(BTreeSet::new());

    pub(super) fn parse(text: &str) -> Result<Self, Expected> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with(['+', '-']));
        let replica = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((number(partition)?, BrokerId(number(broker)?)))
        };
        if value::list(text).eq(["*"]) {
            return Ok(Self::All);
        }
        let listed = value::list(text).map(replica).collect::<Option<_>>();
        listed
            .map(Self::Listed)
            .ok_or_else(|| Expected("* or a list of partition:broker, such as 0:1,0:2".into()))
    }

    pub fn contains(&self, partition: i32, broker: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, broker)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct QuotaSettings {
    /// Bytes a second for each client id that has no stored quota.
    pub producer_default: Option<u64>,
    pub consumer_default: Option<u64>,
    /// How much of a quota that goes unused can be saved up.
    pub window: Duration,
}

pub(super) fn quotas(reader: &mut Reader) -> Result<QuotaSettings, ConfigError> {
    let is_limit = |rate: &u64| *rate < i64::MAX.cast_unsigned();
    let samples = number(reader, "quota.window.num", Kind::Int, 1)?.unwrap_or(11);
    let sample_seconds = number(reader, "quota.window.size.seconds", Kind::Int, 1)?.unwrap_or(1);
    Ok(QuotaSettings {
        producer_default: number(reader, "quota.producer.default", Kind::Long, 1)?.filter(is_limit),
        consumer_default: number(reader, "quota.consumer.default", Kind::Long, 1)?.filter(is_limit),
        // The newest of Kafka's samples is still filling.
        window: Duration::from_secs((samples - 1).max(1) * sample_seconds),
    })
}
