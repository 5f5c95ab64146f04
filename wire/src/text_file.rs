//! Text files as operators save them, and Java's properties format, in which Kafka takes its settings.

use std::io::{self, Read};
use std::path::Path;

const MAX_YAML_NESTING: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than {0} MiB, so it cannot be the right file")]
    TooLarge(u64),
    #[error("it holds zero bytes; save it as UTF-8 text")]
    Binary,
    #[error("its brackets nest more than {MAX_YAML_NESTING} deep")]
    TooDeep,
}

pub(crate) fn read_bytes(file: &Path, max_mebibytes: u64) -> Result<Vec<u8>, TextError> {
    let (mut bytes, limit) = (Vec::new(), max_mebibytes << 20);
    std::fs::File::open(file)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(TextError::TooLarge(max_mebibytes));
    }
    Ok(bytes)
}

/// UTF-8 or, by its byte-order mark, UTF-16; anything else is Latin-1, as Java has it.
pub fn read(file: &Path, max_mebibytes: u64) -> Result<String, TextError> {
    let bytes = read_bytes(file, max_mebibytes)?;
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match std::str::from_utf8(rest) {
            Ok(text) => text.into(),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        },
    };
    if text.contains('\0') { Err(TextError::Binary) } else { Ok(text) }
}

/// The YAML library takes time by the square of the depth of brackets, and looks at its own limit only afterwards.
pub fn check_yaml_nesting(text: &str) -> Result<(), TextError> {
    let deeper = |depth: usize, byte| match byte {
        b'[' | b'{' => (depth < MAX_YAML_NESTING).then_some(depth + 1),
        b']' | b'}' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    };
    text.bytes().try_fold(0, deeper).map(drop).ok_or(TextError::TooDeep)
}

#[derive(Clone, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    pub line: usize,
}

/// In the order of the file, with no spaces around keys or values.
pub fn properties(text: &str) -> Result<Vec<Property>, java_properties::PropertiesError> {
    // The library takes Latin-1 only, so other characters go in as Java's own escapes.
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match u16::try_from(c) {
            Ok(0x80..) => escaped += &format!("\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    let mut properties = Vec::new();
    for entry in java_properties::PropertiesIter::new(escaped.as_bytes()) {
        let entry = entry?;
        let line = entry.line_number();
        if let java_properties::LineContent::KVPair(key, value) = entry.consume_content() {
            properties.push(Property { key: key.trim().into(), value: value.trim().into(), line });
        }
    }
    Ok(properties)
}
