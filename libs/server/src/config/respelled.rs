//! Values of a properties file that was saved as UTF-8.
//!
//! Kafka reads such a file as Latin-1, so `é` means `Ã©`, and so it does here. Ottla 0.1.0 read it as UTF-8, and
//! may have left its data under the other spelling.

use ottla_settings::properties::{self, Property};

use super::source::Source;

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

/// The end of a refusal, which says how to spell each of the two readings.
pub fn choice(key: &str, now: &str, before: &str) -> String {
    format!(
        "but a properties file is read as Latin-1, as Kafka reads it, so this line means {}. To stay on that \
         data write {key}={}, and for Kafka's reading write {key}={}",
        now.escape_debug(),
        escaped(before),
        escaped(now)
    )
}

fn escaped(text: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(unit).collect()
}
