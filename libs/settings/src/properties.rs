//! Java's properties format, in which Kafka takes its settings.

use std::sync::LazyLock;

use java_properties::{LineContent, PropertiesIter};
use regex::{Captures, Regex};

/// A surrogate pair, or else any escape, so that an escaped backslash starts none.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\u([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})|\\\\")
        .expect("a valid pattern")
});

#[derive(Clone, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} has a \\u that starts no character's four hex digits; write a backslash as \\\\")]
pub struct BadEscape {
    pub line: usize,
}

/// In the order of the file, with no spaces around keys or values.
pub fn parse(text: &str) -> Result<Vec<Property>, BadEscape> {
    // The library refuses surrogate pairs, and drops a last line that ends in a backslash.
    let text = if text.contains(r"\u") { ESCAPE.replace_all(text, join_surrogates) } else { text.into() };
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let lines: Vec<&str> = text.lines().collect();
    let is_comment =
        |line: usize| lines.get(line - 1).is_some_and(|text| text.trim_ascii_start().starts_with(['#', '!']));
    let mut properties = Vec::new();
    for entry in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match entry.map_err(|error| error.line_number().unwrap_or(1)) {
            Ok(entry) => {
                let line = entry.line_number();
                if let LineContent::KVPair(key, value) = entry.consume_content() {
                    properties.push(Property { key: trim(&key).into(), value: trim(&value).into(), line });
                }
            }
            // Unlike Java, it looks for escapes in comments too.
            Err(line) if is_comment(line) => {}
            Err(line) => return Err(BadEscape { line }),
        }
    }
    Ok(properties)
}

/// As Java trims. Rust's `trim` would also take the last byte of an `à` that was saved as UTF-8.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn join_surrogates(found: &Captures) -> String {
    let units: Vec<u16> =
        found.iter().skip(1).filter_map(|digits| u16::from_str_radix(digits?.as_str(), 16).ok()).collect();
    if units.is_empty() { found[0].into() } else { String::from_utf16_lossy(&units) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_comments_and_continued_lines_are_as_in_java() {
        for (text, value) in [
            (r"k=\ud83d\udd11", "🔑"),
            (r"k=\\ud83d\\udd11", r"\ud83d\udd11"),
            ("# C:\\users\\kafka\r! \\u\r\nk : a", "a"),
            ("k a,\\\r\n   b\\", "a,b"),
            ("k=voil\u{c3}\u{a0} \t", "voil\u{c3}\u{a0}"),
            ("k=\u{c3}\u{89}\\u00e9", "\u{c3}\u{89}é"),
        ] {
            let found = parse(text).unwrap();
            assert_eq!((found.len(), &*found[0].key, &*found[0].value), (1, "k", value), "{text}");
        }
        assert_eq!(parse("a=1\r\n\r\nk=C:\\users").err(), Some(BadEscape { line: 3 }));
    }
}
