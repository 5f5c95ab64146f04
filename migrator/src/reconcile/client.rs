//! Which library an old consumer is, as far as its registration tells.

use ottla_wire::ids::Topic;
use ottla_zk_schema::consumers::Member;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Jvm,
    KafkaNode,
    Pykafka,
    Wvanbergen,
    Unknown,
}

impl Client {
    pub fn of(group: &str, id: &str, registration: &[u8]) -> Self {
        let text = String::from_utf8_lossy(registration);
        let is_uuid =
            |text: &str| text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        // The JVM consumer writes its time as text.
        let time_is_number =
            serde_json::from_str(&text).is_ok_and(|it: serde_json::Value| it["timestamp"].is_number());
        match Member::decode(registration) {
            Err(_) if Topic::new(&text).is_ok() => Self::Pykafka,
            Err(_) => Self::Unknown,
            // Its id can be anything, but it spells its JSON by hand.
            Ok(_) if text.contains(r#"": 1},"pattern":"white_list","timestamp":""#) => Self::KafkaNode,
            Ok(_) if id.rsplit_once(':').is_some_and(|(_, end)| is_uuid(end)) => Self::Wvanbergen,
            Ok(_) if id.starts_with(&format!("{group}_")) && !time_is_number => Self::Jvm,
            Ok(_) => Self::Unknown,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Jvm => "JVM high-level",
            Self::KafkaNode => "kafka-node",
            Self::Pykafka => "pykafka",
            Self::Wvanbergen => "wvanbergen/kafka",
            Self::Unknown => "unknown high-level",
        }
    }

    /// A bridge must work out the very shares that the old consumers do, or partitions go unread.
    pub(super) fn objection(self, id: &str) -> Option<String> {
        let why = match self {
            Self::Jvm | Self::KafkaNode => return None,
            Self::Pykafka => "is pykafka's, which shares partitions in a way of its own",
            Self::Wvanbergen => {
                "is wvanbergen/kafka's, which sorts partitions by their leaders before it shares them"
            }
            Self::Unknown => {
                "is neither a JVM consumer nor kafka-node's, so its way to share partitions is not known"
            }
        };
        Some(format!("member {id} {why}"))
    }
}
