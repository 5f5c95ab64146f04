//! Kafka's releases, and the cluster version that caps every format Ottla writes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A record format; Kafka calls its number the "magic".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Format {
    V0,
    V1,
    V2,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", *self as u8)
    }
}

/// A Kafka release as `inter.broker.protocol.version` names it: `0.10.1` before 1.0, and `2.8` since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Release(u8, u8, u8);

impl Release {
    pub const OLDEST: Self = Self::old(8, 0);
    /// The last release that works with ZooKeeper.
    pub const CURRENT: Self = Self::new(3, 9);

    /// A release from 1.0 on.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self(major, minor, 0)
    }

    /// A release before 1.0: `old(10, 1)` is 0.10.1.
    pub const fn old(minor: u8, patch: u8) -> Self {
        Self(0, minor, patch)
    }

    /// The newest record format that this release reads.
    pub fn format(self) -> Format {
        match self {
            _ if self >= Self::old(11, 0) => Format::V2,
            _ if self >= Self::old(10, 0) => Format::V1,
            _ => Format::V0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a Kafka release from 0.8.0 to 3.9, such as 0.10.1 or 2.8")]
pub struct UnknownRelease(String);

impl FromStr for Release {
    type Err = UnknownRelease;

    /// Takes what Kafka takes: `0.8.2.2`, `0.9.0.X`, `0.10.1-IV2`, `2.8`, `2.8.1`.
    fn from_str(text: &str) -> Result<Self, UnknownRelease> {
        let numbers = text.split_once("-IV").map_or(text, |(numbers, _)| numbers);
        let mut parts = numbers.split('.').map(|part| part.parse::<u8>().ok());
        match (parts.next().flatten(), parts.next().flatten(), parts.next().flatten()) {
            (Some(0), Some(minor @ (8 | 10)), Some(patch @ 0..=2))
            | (Some(0), Some(minor @ (9 | 11)), Some(patch @ 0)) => Ok(Self::old(minor, patch)),
            (Some(major @ 1), Some(minor @ 0..=1), _)
            | (Some(major @ 2), Some(minor @ 0..=8), _)
            | (Some(major @ 3), Some(minor @ 0..=9), _) => Ok(Self::new(major, minor)),
            _ => Err(UnknownRelease(text.into())),
        }
    }
}

impl TryFrom<String> for Release {
    type Error = UnknownRelease;

    fn try_from(text: String) -> Result<Self, UnknownRelease> {
        text.parse()
    }
}

impl From<Release> for String {
    fn from(release: Release) -> Self {
        release.to_string()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(0, minor, patch) => write!(f, "0.{minor}.{patch}"),
            Self(major, minor, _) => write!(f, "{major}.{minor}"),
        }
    }
}

/// Nothing is written that a Kafka broker with these two settings could not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterVersion {
    /// `inter.broker.protocol.version`: caps znodes, offset records and requests between brokers.
    pub protocol: Release,
    /// `log.message.format.version`: caps the records in logs.
    pub messages: Release,
}

impl ClusterVersion {
    pub const CURRENT: Self = Self::of(Release::CURRENT);

    pub const fn of(release: Release) -> Self {
        Self { protocol: release, messages: release }
    }

    /// From protocol 3.0 on Kafka always writes format v2, whatever the message format is set to.
    pub fn format(self) -> Format {
        if self.protocol >= Release::new(3, 0) {
            Format::V2
        } else {
            self.messages.min(self.protocol).format()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_read_as_kafka_spells_them() {
        for (text, shown) in
            [("0.8.2.2", "0.8.2"), ("0.9.0.X", "0.9.0"), ("0.10.1-IV2", "0.10.1"), ("2.8.1", "2.8")]
        {
            assert_eq!(text.parse::<Release>().unwrap().to_string(), shown);
        }
        for text in ["", "0.10", "0.7.2", "2.9", "4.0", "3", "three"] {
            assert!(text.parse::<Release>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_older_of_the_two_settings_caps_the_record_format() {
        let version = |protocol, messages| ClusterVersion { protocol, messages }.format();
        assert_eq!(version(Release::new(2, 8), Release::old(10, 2)), Format::V1);
        assert_eq!(version(Release::old(9, 0), Release::CURRENT), Format::V0);
        assert_eq!(version(Release::CURRENT, Release::old(8, 2)), Format::V2);
    }
}
