//! Takes typed values out of a [`Source`], and remembers which keys were asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use ottla_settings::providers;
use ottla_settings::system_properties::SystemProperties;

use super::ConfigError;
use super::source::{Origin, Source};
use super::value::{self, Expected, Kind};

/// With no pause at all a chore would take a whole core.
const SHORTEST_PAUSE_MS: u64 = 100;

/// A broker key that Ottla honours, as DescribeConfigs shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub kind: Kind,
    /// What the operator set, if anything.
    pub set: Option<String>,
    pub default: Option<String>,
}

pub struct Reader<'a> {
    pub source: &'a Source,
    pub described: BTreeMap<&'static str, Described>,
    /// The keys that were asked for and are shown to no client.
    pub private: BTreeSet<String>,
    pub system: SystemProperties,
    pub warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source) -> Self {
        let system = SystemProperties::from_environment();
        // These were read when the placeholders were filled.
        let private = source.entries.keys().filter(|key| key.starts_with(providers::KEY)).cloned().collect();
        Self { source, described: BTreeMap::new(), private, system, warnings: Vec::new() }
    }

    /// `text` follows the key's name. Each listener may come upon the same one.
    pub fn warn(&mut self, key: &str, text: impl Display) {
        let warning = format!("{}: {key} {text}", self.origin(key));
        if !self.warnings.iter().rev().take(64).any(|earlier| *earlier == warning) {
            self.warnings.push(warning);
        }
    }

    /// `None` if the key is missing or empty.
    pub fn optional<T>(
        &mut self,
        key: &'static str,
        kind: Kind,
        parse: impl FnOnce(&str) -> Result<T, Expected>,
    ) -> Result<Option<T>, ConfigError> {
        let set = self.source.get(key).map(|entry| entry.value.clone());
        let parsed = set.as_deref().filter(|text| !text.is_empty()).map(parse).transpose();
        self.described.insert(key, Described { kind, set, default: None });
        parsed.map_err(|expected| self.wrong(key, expected))
    }

    pub fn with_default<T>(
        &mut self,
        key: &'static str,
        kind: Kind,
        default: &str,
        parse: impl FnOnce(&str) -> Result<T, Expected>,
    ) -> Result<T, ConfigError> {
        let set = self.source.get(key).map(|entry| entry.value.clone());
        let parsed = parse(set.as_deref().unwrap_or(default));
        self.described.insert(key, Described { kind, set, default: Some(default.into()) });
        parsed.map_err(|expected| self.wrong(key, expected))
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<String>, ConfigError> {
        self.optional(key, Kind::String, |text| Ok(text.to_owned()))
    }

    /// For secrets, and for keys that hold a listener's name.
    pub fn private(&mut self, key: &str) -> Option<String> {
        self.private.insert(key.into());
        self.source.get(key).map(|entry| entry.value.clone())
    }

    /// A private key under the first of these prefixes that has it, with the key as it was spelled.
    pub fn first_of(&mut self, prefixes: &[impl Display], name: &str) -> Option<(String, String)> {
        let keys = prefixes.iter().map(|prefix| format!("{prefix}{name}"));
        // The others count as read too.
        keys.filter_map(|key| self.private(&key).map(|value| (key, value))).reduce(|first, _| first)
    }

    fn origin(&self, key: &str) -> Origin {
        let elsewhere = if key.starts_with("-D") { Origin::Environment } else { Origin::Default };
        self.source.get(key).map_or(elsewhere, |entry| entry.origin.clone())
    }

    pub fn unusable(&self, key: &str, problem: impl ToString) -> ConfigError {
        ConfigError::Unusable { origin: self.origin(key), key: key.into(), problem: problem.to_string() }
    }

    pub fn refused(&self, key: &str, danger: &'static str) -> ConfigError {
        ConfigError::Unsafe { origin: self.origin(key), key: key.into(), danger }
    }

    pub fn boolean(&mut self, key: &'static str, default: bool) -> Result<bool, ConfigError> {
        self.with_default(key, Kind::Boolean, &default.to_string(), value::boolean)
    }

    pub fn number<T: TryFrom<i64>>(
        &mut self,
        key: &'static str,
        kind: Kind,
        default: i64,
        least: i64,
    ) -> Result<T, ConfigError> {
        self.with_default(key, kind, &default.to_string(), |text| value::number(text, kind, least))
    }

    pub fn int<T: TryFrom<i64>>(
        &mut self,
        key: &'static str,
        default: i64,
        least: i64,
    ) -> Result<T, ConfigError> {
        self.number(key, Kind::Int, default, least)
    }

    /// A time above zero, in the unit that ends the key's name.
    pub fn time(&mut self, key: &'static str, kind: Kind, default: i64) -> Result<Duration, ConfigError> {
        let unit = match key.rsplit('.').next() {
            Some("minutes") => 60_000,
            Some("seconds") => 1000,
            _ => 1,
        };
        // Clocks overflow on "for ever", and a century will do.
        let millis = self.number::<u64>(key, kind, default, 1)?.saturating_mul(unit);
        Ok(Duration::from_millis(millis).min(Duration::from_secs(100 * 365 * 86_400)))
    }

    /// An int of which Kafka takes any. Less than zero does as zero does.
    pub fn count<T: TryFrom<i64>>(&mut self, key: &'static str, default: i64) -> Result<T, ConfigError> {
        self.with_default(key, Kind::Int, &default.to_string(), |text| {
            let number: i64 = value::number(text, Kind::Int, i32::MIN.into())?;
            value::number(&number.max(0).to_string(), Kind::Int, 0)
        })
    }

    /// Milliseconds between two rounds of a chore, where Kafka takes zero too.
    pub fn pause(&mut self, key: &'static str, kind: Kind, default: i64) -> Result<Duration, ConfigError> {
        self.time_or(key, kind, default, SHORTEST_PAUSE_MS)
    }

    /// Milliseconds to wait for another machine, where Kafka takes zero too.
    pub fn timeout(&mut self, key: &'static str, kind: Kind, default: i64) -> Result<Duration, ConfigError> {
        self.time_or(key, kind, default, default.unsigned_abs())
    }

    fn time_or(
        &mut self,
        key: &'static str,
        kind: Kind,
        default: i64,
        instead: u64,
    ) -> Result<Duration, ConfigError> {
        if self.number::<i64>(key, kind, default, i64::MIN)? > 0 {
            return self.time(key, kind, default);
        }
        self.warn(key, format_args!("is not above zero, and is taken as {instead}"));
        Ok(Duration::from_millis(instead))
    }

    pub fn wrong(&self, key: &str, expected: Expected) -> ConfigError {
        match self.source.get(key) {
            Some(entry) => ConfigError::Value {
                origin: entry.origin.clone(),
                key: key.into(),
                value: entry.value.clone(),
                expected,
            },
            None => ConfigError::Missing { key: key.into(), expected },
        }
    }
}
