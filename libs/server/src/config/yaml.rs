//! YAML as flat keys and text values. Keys may be dotted or nested; a list is its items with commas.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_yaml::{Mapping, Value};

/// Each costs a reading of the file. Kafka has fewer than half as many.
const MAX_KEYS: usize = 1000;

/// Each key with its value and its line.
pub fn flatten(text: &str) -> Result<Vec<(String, String, usize)>, serde_yaml::Error> {
    ottla_settings::text_file::check_yaml_nesting(text).map_err(<serde_yaml::Error as de::Error>::custom)?;
    let shape: Option<Mapping> = serde_yaml::from_str(text)?;
    let Some(shape) = shape else { return Ok(Vec::new()) };
    let walk = |stop_at| {
        let mut pairs = Vec::new();
        let walk = Walk { shape: &shape, prefix: String::new(), pairs: &mut pairs, stop_at };
        walk.deserialize(serde_yaml::Deserializer::from_str(text)).map(|()| pairs)
    };
    // The library gives a position only with an error, so each line is found by failing there.
    let line = |index| walk(Some(index)).err().and_then(|error| error.location()).map_or(1, |at| at.line());
    let pairs = walk(None)?;
    if pairs.len() > MAX_KEYS {
        return Err(de::Error::custom(format_args!("it has more than {MAX_KEYS} keys")));
    }
    Ok(pairs.into_iter().enumerate().map(|(index, (key, value))| (key, value, line(index))).collect())
}

/// Reads the document a second time, asking for text where `shape` has a scalar: as a number, `0.10`
/// would lose its last digit.
struct Walk<'a> {
    shape: &'a Mapping,
    prefix: String,
    pairs: &'a mut Vec<(String, String)>,
    stop_at: Option<usize>,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys with values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        for shape in self.shape.values() {
            let key = format!("{}{}", self.prefix, map.next_key::<String>()?.unwrap_or_default());
            let value = match shape {
                Value::Mapping(shape) => {
                    let prefix = format!("{key}.");
                    map.next_value_seed(Walk { shape, prefix, pairs: self.pairs, stop_at: self.stop_at })?;
                    continue;
                }
                _ if self.stop_at == Some(self.pairs.len()) => return map.next_value::<Never>().map(|_| ()),
                Value::Null => map.next_value::<IgnoredAny>().map(|_| String::new())?,
                Value::Sequence(_) => map.next_value::<Vec<String>>()?.join(","),
                _ => map.next_value()?,
            };
            self.pairs.push((key, value));
        }
        Ok(())
    }
}

/// Refuses any value, and so draws an error that carries its position.
enum Never {}

impl<'de> de::Deserialize<'de> for Never {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Nothing;
        impl Visitor<'_> for Nothing {
            type Value = Never;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("nothing")
            }
        }
        deserializer.deserialize_any(Nothing)
    }
}
