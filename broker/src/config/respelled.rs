//! What a broker does about values of a properties file that was saved as UTF-8, and is read as Latin-1.

use std::path::Path;

use ottla_server::config::respelled::choice;

use super::reader::Reader;
use super::source::Source;
use super::{ConfigError, value};

/// Refuses to leave a log directory that holds data, and warns of every other such value.
pub(super) fn check(reader: &mut Reader) -> Result<(), ConfigError> {
    let source = reader.source;
    let key = if source.get("log.dirs").is_some_and(|entry| !entry.value.is_empty()) {
        "log.dirs"
    } else {
        "log.dir"
    };
    if let Some((now, before)) =
        source.get(key).and_then(|entry| Some((&entry.value, entry.as_utf8.as_ref()?)))
    {
        let same_place =
            |a: &str, b: &str| Path::new(a).canonicalize().ok() == Path::new(b).canonicalize().ok();
        let is_left = |old: &&str| {
            Path::new(old).join("meta.properties").exists()
                && !value::list(now).any(|new| same_place(old, new))
        };
        if let Some(left) = value::list(before).find(is_left) {
            return Err(reader
                .unusable(key, format_args!("{left} holds a broker's data, {}", choice(key, now, before))));
        }
    }
    for (key, _) in source.entries.iter().filter(|(_, entry)| entry.as_utf8.is_some()) {
        reader.warn(key, "was saved as UTF-8, and is read as Latin-1, as Kafka reads it; write \\uXXXX to be sure of a character");
    }
    Ok(())
}

/// Adds the likely cause to an error that the other reading does not have.
pub(super) fn explain(source: &Source, error: ConfigError) -> ConfigError {
    let mut former = source.clone();
    let mut keys = Vec::new();
    for (key, entry) in &mut former.entries {
        if let Some(value) = entry.as_utf8.take() {
            entry.value = value;
            keys.push(key.clone());
        }
    }
    let is_about_spelling = matches!(&error, ConfigError::Unusable { key, .. } if key.starts_with("log.dir"));
    if keys.is_empty() || is_about_spelling || super::Config::read(&former).is_err() {
        return error;
    }
    ConfigError::Respelled { error: error.into(), keys: keys.join(", ") }
}
