//! The numbers and names that Kafka passes around, each as a type of its own.
//!
//! "None" is `Option` here; -1 exists only on the wire, through `from_wire` and `to_wire`.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $int);

        impl $name {
            /// Any negative number means "none".
            pub fn from_wire(number: $int) -> Option<Self> {
                (number >= 0).then_some(Self(number))
            }

            pub fn to_wire(value: Option<Self>) -> $int {
                value.map_or(-1, |value| value.0)
            }

            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// A record's place in its partition.
    Offset(i64);
    /// Rises each time the controller changes a partition's leader or ISR.
    LeaderEpoch(i32);
    /// Rises with each controller election.
    ControllerEpoch(i32);
    BrokerId(i32);
    /// Tells one registration of a broker from the next: the zxid that created its znode.
    BrokerEpoch(i64);
    /// A znode's data version. Brokers pass a state znode's version on as the "partition epoch".
    ZnodeVersion(i32);
    ProducerId(i64);
    /// Milliseconds since 1970.
    Timestamp(i64);
}

impl Timestamp {
    /// For shells only: state machines are handed the time.
    pub fn now() -> Self {
        let since = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        Self(i64::try_from(since.as_millis()).unwrap_or(i64::MAX))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerIdAndEpoch {
    pub id: ProducerId,
    pub epoch: i16,
}

/// The topic that holds groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Kafka's limit: the name, a dash and a partition number must fit a 255-byte file name.
const MAX_TOPIC_LENGTH: usize = 249;

/// A topic name that Kafka accepts, and so one that is safe in a file or znode path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTopic {
    #[error("a topic name cannot be empty")]
    Empty,
    #[error("a topic name cannot be \".\" or \"..\"")]
    Dots,
    #[error("a topic name has at most {MAX_TOPIC_LENGTH} characters, and this one has {0}")]
    TooLong(usize),
    #[error("a topic name holds only ASCII letters, digits, '.', '_' and '-', and this one has {0:?}")]
    Character(char),
}

impl Topic {
    pub fn new(name: &str) -> Result<Self, InvalidTopic> {
        let legal = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        match (name, name.chars().find(|c| !legal(c))) {
            ("", _) => Err(InvalidTopic::Empty),
            ("." | "..", _) => Err(InvalidTopic::Dots),
            (_, Some(c)) => Err(InvalidTopic::Character(c)),
            _ if name.len() > MAX_TOPIC_LENGTH => Err(InvalidTopic::TooLong(name.len())),
            _ => Ok(Self(name.into())),
        }
    }

    pub fn offsets() -> Self {
        Self(OFFSETS_TOPIC.into())
    }

    pub fn transactions() -> Self {
        Self(TRANSACTIONS_TOPIC.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_offsets(&self) -> bool {
        self.as_str() == OFFSETS_TOPIC
    }

    pub fn is_internal(&self) -> bool {
        matches!(self.as_str(), OFFSETS_TOPIC | TRANSACTIONS_TOPIC)
    }

    pub fn to_wire(&self) -> kafka_protocol::messages::TopicName {
        StrBytes::from_string(self.as_str().to_owned()).into()
    }

    pub fn partition(&self, partition: i32) -> TopicPartition {
        TopicPartition { topic: self.clone(), partition }
    }
}

impl Borrow<str> for Topic {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl std::str::FromStr for Topic {
    type Err = InvalidTopic;

    fn from_str(name: &str) -> Result<Self, InvalidTopic> {
        Self::new(name)
    }
}

impl Serialize for Topic {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Topic {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Shown as Kafka names its folder: `weblogs-3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: Topic,
    pub partition: i32,
}

impl TopicPartition {
    pub fn by_topic<'a>(all: impl IntoIterator<Item = &'a Self>) -> BTreeMap<&'a Topic, Vec<i32>> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        all.into_iter().for_each(|id| topics.entry(&id.topic).or_default().push(id.partition));
        topics
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// Java's `String.hashCode`, by which Kafka and its old consumers place groups and partitions.
pub fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(i32::from(unit)))
}

/// The partition of `__consumer_offsets` that holds a group.
pub fn offsets_partition(group: &str, partitions: std::num::NonZeroU32) -> i32 {
    // The least integer has no absolute value, and Kafka takes it as 0.
    let hash = java_hash(group).checked_abs().unwrap_or(0).cast_unsigned();
    (hash % partitions).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_leave_a_folder_are_not_topics() {
        assert_eq!(Topic::new(""), Err(InvalidTopic::Empty));
        assert_eq!(Topic::new(".."), Err(InvalidTopic::Dots));
        assert_eq!(Topic::new("../x"), Err(InvalidTopic::Character('/')));
        assert_eq!(Topic::new("é"), Err(InvalidTopic::Character('é')));
        assert_eq!(Topic::new(&"a".repeat(250)), Err(InvalidTopic::TooLong(250)));
        assert!(Topic::new(&"a".repeat(249)).is_ok());
    }

    #[test]
    fn groups_land_where_kafka_puts_them() {
        let fifty = 50.try_into().unwrap();
        assert_eq!(java_hash("hello"), 99_162_322);
        assert_eq!(offsets_partition("hello", fifty), 22);
        assert_eq!(java_hash("polygenelubricants"), i32::MIN);
        assert_eq!(offsets_partition("polygenelubricants", fifty), 0);
    }
}
