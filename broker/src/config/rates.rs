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

/// Those that are set, as they are written.
pub(super) fn throttles(reader: &mut Reader) -> Result<Overrides, ConfigError> {
    let mut set = Overrides::new();
    for key in THROTTLES {
        let text = reader.optional(key, Kind::Long, |text| throttle_rate(text).map(|_| text.to_owned()))?;
        set.extend(text.map(|text| (key.into(), text)));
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
    let mut default = |key| {
        let rate = reader.optional(key, Kind::Long, |text| value::number::<i64>(text, Kind::Long, 1))?;
        Ok::<_, ConfigError>(rate.filter(|rate| *rate < i64::MAX).map(i64::cast_unsigned))
    };
    Ok(QuotaSettings {
        producer_default: default("quota.producer.default")?,
        consumer_default: default("quota.consumer.default")?,
        // The newest of Kafka's samples is still filling.
        window: reader
            .time("quota.window.size.seconds", Kind::Int, 1)?
            .saturating_mul((reader.int::<u32>("quota.window.num", 11, 1)? - 1).max(1)),
    })
}
