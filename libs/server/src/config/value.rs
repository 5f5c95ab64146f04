//! The kinds of value that a key can have.

use std::fmt;
use std::time::Duration;

/// What a value should have been, worded to follow "expected".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expected(pub String);

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected {}", self.0)
    }
}

/// Kafka's types of setting, numbered as DescribeConfigs numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
}

pub fn boolean(text: &str) -> Result<bool, Expected> {
    text.to_ascii_lowercase().parse().map_err(|_| Expected("true or false".into()))
}

/// A whole number from `least` to the largest that Kafka's type holds.
pub fn number<T: TryFrom<i64>>(text: &str, kind: Kind, least: i64) -> Result<T, Expected> {
    let most = match kind {
        Kind::Short => i16::MAX.into(),
        Kind::Int => i32::MAX.into(),
        _ => i64::MAX,
    };
    let number = text.parse::<i64>().ok().filter(|number| (least..=most).contains(number));
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| match (least, most) {
        (i64::MIN, _) => Expected("a whole number".into()),
        (_, i64::MAX) => Expected(format!("a whole number, {least} or more")),
        _ => Expected(format!("a whole number from {least} to {most}")),
    })
}

/// Java lets a type's letter follow, as in `0.5d`.
pub fn double(text: &str) -> Option<f64> {
    text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok()
}

pub fn millis(text: &str, kind: Kind, least: i64) -> Result<Duration, Expected> {
    number(text, kind, least).map(Duration::from_millis)
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(ottla_settings::properties::trim).filter(|item| !item.is_empty())
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Expected> {
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(|| {
        Expected(format!("one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")))
    })
}
