//! Values of a properties file that was saved as UTF-8.
//!
//! Kafka reads such a file as Latin-1, so `é` means `Ã©`, and so it does here. Ottla 0.1.0 read it as UTF-8, and
//! may have left its data under the other spelling.

use std::path::Path;

use ottla_settings::properties::{self, Property};

use super::reader::Reader;
use super::source::Source;
use super::{ConfigError, value};

/// Notes what each value would be in UTF-8, where that is something else. `text` is the file as Latin-1.
pub(super) fn note(source: &mut Source, text: &str) {
    let bytes = text.chars().filter_map(|c| u8::try_from(c).ok()).collect();
    let Some(utf8) = String::from_utf8(bytes).ok().filter(|utf8| utf8 != text) else { return };
    for Property { key, value, .. } in properties::parse(&utf8).unwrap_or_default() {
        if let Some(entry) = source.entries.get_mut(&key) {
            entry.as_utf8 = Some(value).filter(|value| *value != entry.value);
        }
    }
}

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

/// The end of a refusal, which says how to spell each of the two readings.
pub(super) fn choice(key: &str, now: &str, before: &str) -> String {
    format!(
        "but a properties file is read as Latin-1, as Kafka reads it, so this line means {}. To stay on that \
         data write {key}={}, and for Kafka's reading write {key}={}",
        now.escape_debug(),
        escaped(before),
        escaped(now)
    )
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

fn escaped(text: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(unit).collect()
}
