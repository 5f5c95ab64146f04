//! kafka-utils' `offset_save`: `{"groupid": "g", "offsets": {"topic": {"0": 10}}}`.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use ottla_wire::ids::{Offset, Topic};
use serde::Deserialize;
use serde::de::{self, MapAccess, Visitor};
use serde_json::json;

use super::{Cause, Row, Rows};

#[derive(Deserialize)]
#[serde(expecting = "an object with \"groupid\" and \"offsets\"")]
struct File {
    groupid: String,
    offsets: Pairs<Topic, Pairs<i32, Number>>,
}

#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Number(Option<Offset>);

impl TryFrom<serde_json::Value> for Number {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        match value {
            serde_json::Value::Null => Ok(None),
            serde_json::Value::String(text) => super::offset(&text),
            number => super::offset(&number.to_string()),
        }
        .map(Self)
    }
}

/// An object's members. A map would keep just the last of a key that is given twice.
struct Pairs<K, V>(Vec<(K, V)>);

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Pairs<K, V> {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members<K, V>(PhantomData<(K, V)>);
        impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Members<K, V> {
            type Value = Pairs<K, V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Pairs)
            }
        }
        deserializer.deserialize_map(Members(PhantomData))
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Row>, Cause> {
    let File { groupid, offsets } = serde_json::from_str(text)?;
    let mut rows = Vec::new();
    for (topic, partitions) in offsets.0 {
        rows.extend(partitions.0.into_iter().map(|(number, offset)| Row {
            line: None,
            group: Some(groupid.clone()),
            partition: topic.partition(number),
            offset: offset.0,
        }));
    }
    Ok(rows)
}

/// The format has room for one group.
pub(super) fn write(groups: &Rows<'_>) -> Vec<u8> {
    let Some((group, rows)) = groups.first() else { return Vec::new() };
    let mut offsets = BTreeMap::<&Topic, BTreeMap<i32, Offset>>::new();
    for (id, offset) in rows {
        offsets.entry(&id.topic).or_default().insert(id.partition, *offset);
    }
    format!("{}\n", json!({ "groupid": group.name, "offsets": offsets })).into_bytes()
}
