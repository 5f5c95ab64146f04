//! How much is logged: one level for the whole program, and others for its parts.

use std::collections::BTreeMap;
use std::fmt;

use tracing_subscriber::filter::{LevelFilter, Targets};

/// The name of the whole, as in Log4j.
pub const ROOT: &str = "root";
/// The target of the request log, which is written at DEBUG.
pub const REQUESTS: &str = "ottla::requests";
/// The target of the reason for an exit, which no level hides.
pub(super) const EXIT: &str = "ottla::exit";

/// A part's name, and how the targets of its events begin.
pub type Part = (&'static str, &'static [&'static str]);

/// Kafka's levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Fatal,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl Level {
    pub const ALL: [Self; 6] = [Self::Fatal, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace];

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let found = Self::ALL.into_iter().find(|level| level.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("fatal, error, warn, info, debug or trace, and not {text:?}"))
    }

    fn filter(self) -> LevelFilter {
        match self {
            Self::Fatal => LevelFilter::OFF,
            Self::Error => LevelFilter::ERROR,
            Self::Warn => LevelFilter::WARN,
            Self::Info => LevelFilter::INFO,
            Self::Debug => LevelFilter::DEBUG,
            Self::Trace => LevelFilter::TRACE,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Levels {
    parts: &'static [Part],
    root: Level,
    own: BTreeMap<&'static str, Level>,
}

impl Levels {
    pub fn new(parts: &'static [Part], root: Level) -> Self {
        Self { parts, root, own: BTreeMap::new() }
    }

    /// These, changed by a text such as `warn,controller=debug`. The error is worded to follow "expected".
    pub fn with(mut self, text: &str) -> Result<Self, String> {
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (name, level) = item.split_once('=').unwrap_or((ROOT, item));
            if !self.set(&name.trim().to_lowercase(), Some(Level::parse(level)?)) {
                let names: Vec<_> = self.all().map(|(name, _)| name).collect();
                return Err(format!("one of the parts {}, and not {:?}", names.join(", "), name.trim()));
            }
        }
        Ok(self)
    }

    /// With `None` the part follows the whole again. False if there is no such part.
    pub fn set(&mut self, name: &str, level: Option<Level>) -> bool {
        match (self.parts.iter().find(|(known, _)| *known == name), level) {
            (Some((name, _)), Some(level)) => _ = self.own.insert(name, level),
            (Some((name, _)), None) => _ = self.own.remove(name),
            (None, Some(level)) if name == ROOT => self.root = level,
            (None, _) => return false,
        }
        true
    }

    /// The whole and then each part, with the level that is in force.
    pub fn all(&self) -> impl Iterator<Item = (&'static str, Level)> {
        [(ROOT, self.root)].into_iter().chain(self.parts.iter().map(|part| (part.0, self.of(part))))
    }

    fn of(&self, (name, targets): &Part) -> Level {
        // A line for each request would drown the rest, so that log is only switched on by name.
        let inherited = if targets.contains(&REQUESTS) { self.root.min(Level::Info) } else { self.root };
        self.own.get(name).copied().unwrap_or(inherited)
    }

    /// Libraries stay silent at any level: ZooKeeper's logs its requests, credentials included.
    pub(super) fn filter(&self) -> Targets {
        let parts = self.parts.iter().flat_map(|part| part.1.iter().map(|it| (*it, self.of(part).filter())));
        let always = [("ottla", self.root.filter()), (EXIT, LevelFilter::ERROR)];
        Targets::new().with_targets(always).with_targets(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTS: &[Part] = &[("disk", &["ottla_x::disk"]), ("requests", &[REQUESTS])];

    fn read(text: &str) -> Result<Levels, String> {
        Levels::new(PARTS, Level::Info).with(text)
    }

    #[test]
    fn a_part_follows_the_whole_unless_it_is_named_and_libraries_never_do() {
        let shows = |text, target| read(text).unwrap().filter().would_enable(target, &tracing::Level::DEBUG);
        let targets = ["ottla_x::other", "ottla_x::disk::index", REQUESTS, "zookeeper_client"];
        assert_eq!(targets.map(|it| shows("trace", it)), [true, true, false, false]);
        assert_eq!(targets.map(|it| shows("debug,disk=info", it)), [true, false, false, false]);
        assert_eq!(targets.map(|it| shows("disk=debug,requests=debug", it)), [false, true, true, false]);
    }

    #[test]
    fn levels_are_read_as_they_are_typed_or_refused_with_the_cause() {
        assert_eq!(read(" Disk = DEBUG , root=Warn, "), read("warn,disk=debug"));
        assert!(read("loud").unwrap_err().ends_with(r#"not "loud""#));
        assert!(read("dsk=info").unwrap_err().contains("root, disk, requests"));
    }
}
