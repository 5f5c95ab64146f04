//! Settings that a topic can override, and how each falls back to the broker's.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::version::Release;

use super::rates::ThrottledReplicas;
use super::value::{self, Expected, Kind};

/// Keys and values as a `/config` znode holds them.
pub type Overrides = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Keep what the producer chose.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// `None` is "no limit".
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub compact: bool,
    pub delete: bool,
    pub compression: Compression,
    pub delete_retention: Duration,
    pub flush_messages: Option<u64>,
    pub flush_interval: Option<Duration>,
    pub throttled_followers: ThrottledReplicas,
    pub throttled_leaders: ThrottledReplicas,
    pub index_interval_bytes: u32,
    pub max_message_bytes: usize,
    pub message_format: Release,
    pub down_conversion: bool,
    pub log_append_time: bool,
    /// How far a record's timestamp may lie before, and after, the broker's clock.
    pub timestamp_before_max: Option<Duration>,
    pub timestamp_after_max: Option<Duration>,
    pub min_cleanable_dirty_ratio: f64,
    pub min_compaction_lag: Duration,
    pub max_compaction_lag: Option<Duration>,
    pub min_insync_replicas: usize,
    pub unclean_election: bool,
    pub retention_bytes: Option<u64>,
    pub retention: Option<Duration>,
    pub segment_bytes: u32,
    pub segment_index_bytes: u32,
    pub segment_age: Duration,
    pub segment_jitter: Duration,
}

type Apply = fn(&mut TopicSettings, &str) -> Result<(), Expected>;

pub struct TopicKey {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    /// The broker keys behind it, strongest first, each with the factor to this key's unit.
    pub broker_keys: &'static [(&'static str, i64)],
    apply: Apply,
}

const NO_LIMIT: &str = "9223372036854775807";
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// Kafka spells "no limit" as a negative number, or as the largest one.
fn limit(text: &str, least: i64) -> Result<Option<u64>, Expected> {
    let number: i64 = value::number(text, Kind::Long, least)?;
    Ok(u64::try_from(number).ok().filter(|_| number != i64::MAX))
}

fn time_limit(text: &str, least: i64) -> Result<Option<Duration>, Expected> {
    Ok(limit(text, least)?.map(Duration::from_millis))
}

macro_rules! keys {
    ($($name:literal, $kind:ident, $default:expr, [$($broker:literal $(* $factor:ident)?),*],
        |$settings:pat_param, $text:pat_param| $apply:expr;)*) => {
        [$(TopicKey {
            name: $name,
            kind: Kind::$kind,
            default: $default,
            broker_keys: &[$(($broker, 1 $(* $factor)?)),*],
            apply: |$settings, $text| {
                $apply;
                Ok(())
            },
        }),*]
    };
}

/// Every key that Kafka 3.9 accepts on a topic. Those whose value is dropped have no effect here.
#[rustfmt::skip]
pub static TOPIC_KEYS: &[TopicKey] = &keys! {
    "cleanup.policy", List, "delete", ["log.cleanup.policy"], |s, text| {
        (s.compact, s.delete) = (false, false);
        for policy in value::list(text) {
            let compact = value::choice(policy, &[("compact", true), ("delete", false)])?;
            s.compact |= compact;
            s.delete |= !compact;
        }
    };
    "compression.type", String, "producer", ["compression.type"], |s, text| {
        use Compression::*;
        let choices = [("producer", Producer), ("uncompressed", Uncompressed), ("gzip", Gzip),
            ("snappy", Snappy), ("lz4", Lz4), ("zstd", Zstd)];
        s.compression = value::choice(text, &choices)?;
    };
    "compression.gzip.level", Int, "-1", [], |_, text| value::number::<i32>(text, Kind::Int, -1)?;
    "compression.lz4.level", Int, "9", [], |_, text| value::number::<i32>(text, Kind::Int, 1)?;
    "compression.zstd.level", Int, "3", [], |_, text| value::number::<i32>(text, Kind::Int, -131_072)?;
    "delete.retention.ms", Long, "86400000", ["log.cleaner.delete.retention.ms"],
        |s, text| s.delete_retention = value::millis(text, Kind::Long, 0)?;
    "file.delete.delay.ms", Long, "60000", [], |_, text| limit(text, 0)?;
    "flush.messages", Long, NO_LIMIT, ["log.flush.interval.messages"],
        |s, text| s.flush_messages = limit(text, 1)?;
    "flush.ms", Long, NO_LIMIT, ["log.flush.interval.ms", "log.flush.scheduler.interval.ms"],
        |s, text| s.flush_interval = time_limit(text, 0)?;
    "follower.replication.throttled.replicas", List, "", [],
        |s, text| s.throttled_followers = ThrottledReplicas::parse(text)?;
    "index.interval.bytes", Int, "4096", ["log.index.interval.bytes"],
        |s, text| s.index_interval_bytes = value::number(text, Kind::Int, 0)?;
    "leader.replication.throttled.replicas", List, "", [],
        |s, text| s.throttled_leaders = ThrottledReplicas::parse(text)?;
    "local.retention.bytes", Long, "-2", [], |_, text| limit(text, -2)?;
    "local.retention.ms", Long, "-2", [], |_, text| limit(text, -2)?;
    "max.compaction.lag.ms", Long, NO_LIMIT, ["log.cleaner.max.compaction.lag.ms"],
        |s, text| s.max_compaction_lag = time_limit(text, 1)?;
    "max.message.bytes", Int, "1048588", ["message.max.bytes"],
        |s, text| s.max_message_bytes = value::number(text, Kind::Int, 0)?;
    "message.downconversion.enable", Boolean, "true", ["log.message.downconversion.enable"],
        |s, text| s.down_conversion = value::boolean(text)?;
    "message.format.version", String, "3.0-IV1", ["log.message.format.version"],
        |s, text| s.message_format = super::release(text)?;
    // The two newer keys narrow the older one, so it comes first.
    "message.timestamp.difference.max.ms", Long, NO_LIMIT, ["log.message.timestamp.difference.max.ms"],
        |s, text| (s.timestamp_before_max, s.timestamp_after_max) = (time_limit(text, 0)?, time_limit(text, 0)?);
    "message.timestamp.after.max.ms", Long, NO_LIMIT, ["log.message.timestamp.after.max.ms"],
        |s, text| s.timestamp_after_max = time_limit(text, 0)?.or(s.timestamp_after_max);
    "message.timestamp.before.max.ms", Long, NO_LIMIT, ["log.message.timestamp.before.max.ms"],
        |s, text| s.timestamp_before_max = time_limit(text, 0)?.or(s.timestamp_before_max);
    "message.timestamp.type", String, "CreateTime", ["log.message.timestamp.type"],
        |s, text| s.log_append_time = value::choice(text, &[("CreateTime", false), ("LogAppendTime", true)])?;
    "min.cleanable.dirty.ratio", Double, "0.5", ["log.cleaner.min.cleanable.ratio"], |s, text| {
        let ratio = value::double(text).filter(|ratio| (0.0..=1.0).contains(ratio));
        s.min_cleanable_dirty_ratio = ratio.ok_or_else(|| Expected("a number from 0 to 1".into()))?;
    };
    "min.compaction.lag.ms", Long, "0", ["log.cleaner.min.compaction.lag.ms"],
        |s, text| s.min_compaction_lag = value::millis(text, Kind::Long, 0)?;
    "min.insync.replicas", Int, "1", ["min.insync.replicas"],
        |s, text| s.min_insync_replicas = value::number(text, Kind::Int, 1)?;
    "preallocate", Boolean, "false", [], |_, text| value::boolean(text)?;
    "remote.log.copy.disable", Boolean, "false", [], |_, text| value::boolean(text)?;
    "remote.log.delete.on.disable", Boolean, "false", [], |_, text| value::boolean(text)?;
    "remote.storage.enable", Boolean, "false", [], |_, text| if value::boolean(text)? {
        return Err(Expected("false: Ottla has no tiered storage".into()));
    };
    "retention.bytes", Long, "-1", ["log.retention.bytes"], |s, text| s.retention_bytes = limit(text, i64::MIN)?;
    "retention.ms", Long, "604800000",
        ["log.retention.ms", "log.retention.minutes" * MINUTE, "log.retention.hours" * HOUR],
        |s, text| s.retention = time_limit(text, -1)?;
    "segment.bytes", Int, "1073741824", ["log.segment.bytes"],
        |s, text| s.segment_bytes = value::number(text, Kind::Int, 14)?;
    "segment.index.bytes", Int, "10485760", ["log.index.size.max.bytes"],
        |s, text| s.segment_index_bytes = value::number(text, Kind::Int, 4)?;
    "segment.jitter.ms", Long, "0", ["log.roll.jitter.ms", "log.roll.jitter.hours" * HOUR],
        |s, text| s.segment_jitter = value::millis(text, Kind::Long, 0)?;
    "segment.ms", Long, "604800000", ["log.roll.ms", "log.roll.hours" * HOUR],
        |s, text| s.segment_age = value::millis(text, Kind::Long, 1)?;
    "unclean.leader.election.enable", Boolean, "false", ["unclean.leader.election.enable"],
        |s, text| s.unclean_election = value::boolean(text)?;
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicSettingError {
    #[error("{0} is not a topic setting")]
    Unknown(String),
    #[error("{key} is {value:?}: {expected}")]
    Value { key: String, value: String, expected: Expected },
}

impl TopicKey {
    pub fn named(name: &str) -> Option<&'static Self> {
        TOPIC_KEYS.iter().find(|key| key.name == name)
    }

    /// The topic key that a broker key is the default for, and the factor between their units.
    pub fn behind(broker_key: &str) -> Option<(&'static Self, i64)> {
        TOPIC_KEYS.iter().find_map(|key| {
            key.broker_keys.iter().find(|(name, _)| *name == broker_key).map(|(_, factor)| (key, *factor))
        })
    }

    /// A broker key's value in this key's unit. To a broker, any retention below zero is for ever.
    fn scaled(&self, text: &str, factor: i64) -> String {
        match text.parse::<i64>() {
            Ok(number) if factor > 1 || self.name == "retention.ms" => {
                number.saturating_mul(factor).max(-1).to_string()
            }
            _ => text.into(),
        }
    }

    /// The value that a topic without an override has. `brokers` holds broker keys, strongest first.
    pub fn inherited(&self, brokers: &[&Overrides]) -> String {
        let mut candidates =
            self.broker_keys.iter().flat_map(|key| brokers.iter().map(move |layer| (key, layer)));
        let found = candidates
            .find_map(|((name, factor), layer)| Some(self.scaled(layer.get(*name)?.trim(), *factor)));
        found.unwrap_or_else(|| self.default.into())
    }

    fn apply(&self, settings: &mut TopicSettings, text: &str) -> Result<(), TopicSettingError> {
        (self.apply)(settings, text.trim()).map_err(|expected| TopicSettingError::Value {
            key: self.name.into(),
            value: text.into(),
            expected,
        })
    }
}

/// Checks one override before it is stored.
pub fn check_topic_setting(key: &str, value: &str) -> Result<(), TopicSettingError> {
    let key = TopicKey::named(key).ok_or_else(|| TopicSettingError::Unknown(key.into()))?;
    key.apply(&mut TopicSettings::blank(), value)
}

/// Checks a broker key that is the default for a topic key. `None` if it is no such key.
pub fn check_topic_default(broker_key: &str, value: &str) -> Option<Result<(), Expected>> {
    let (key, factor) = TopicKey::behind(broker_key)?;
    Some((key.apply)(&mut TopicSettings::blank(), &key.scaled(value.trim(), factor)))
}

impl TopicSettings {
    /// Works out a topic's settings; `brokers` holds broker keys, strongest first.
    ///
    /// Other tools write the znodes too, so a value can be wrong. The default then stands in for it,
    /// and nothing is deleted or compacted until it is mended: it may have been a longer retention.
    pub fn resolve(topic: &Overrides, brokers: &[&Overrides]) -> (Self, Vec<TopicSettingError>) {
        let mut settings = Self::blank();
        let mut errors = Vec::new();
        for key in TOPIC_KEYS {
            let candidates =
                [topic.get(key.name).cloned(), Some(key.inherited(brokers)), Some(key.default.into())];
            for text in candidates.into_iter().flatten() {
                match key.apply(&mut settings, &text) {
                    Ok(()) => break,
                    // The first release stored any text here, and no record is at stake.
                    Err(error) if key.name.ends_with(".throttled.replicas") => {
                        tracing::warn!("{error}; it throttles nothing");
                    }
                    Err(error) => errors.push(error),
                }
            }
        }
        if !errors.is_empty() {
            (settings.compact, settings.delete) = (false, false);
        }
        (settings, errors)
    }

    /// Every field is overwritten by its key.
    fn blank() -> Self {
        Self {
            compact: false,
            delete: false,
            compression: Compression::Producer,
            delete_retention: Duration::ZERO,
            flush_messages: None,
            flush_interval: None,
            throttled_followers: ThrottledReplicas::NONE,
            throttled_leaders: ThrottledReplicas::NONE,
            index_interval_bytes: 0,
            max_message_bytes: 0,
            message_format: Release::CURRENT,
            down_conversion: false,
            log_append_time: false,
            timestamp_before_max: None,
            timestamp_after_max: None,
            min_cleanable_dirty_ratio: 0.0,
            min_compaction_lag: Duration::ZERO,
            max_compaction_lag: None,
            min_insync_replicas: 0,
            unclean_election: false,
            retention_bytes: None,
            retention: None,
            segment_bytes: 0,
            segment_index_bytes: 0,
            segment_age: Duration::ZERO,
            segment_jitter: Duration::ZERO,
        }
    }
}

impl Default for TopicSettings {
    /// Kafka 3.9's defaults.
    fn default() -> Self {
        Self::resolve(&Overrides::new(), &[]).0
    }
}
