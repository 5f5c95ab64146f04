//! Text files, read whole up to a limit.

use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

const MAX_YAML_NESTING: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than {0} MiB, so it cannot be the right file")]
    TooLarge(u64),
    #[error("line {0} is not valid UTF-8; save it as UTF-8")]
    Encoding(usize),
    #[error("it holds zero bytes; save it as UTF-8 text")]
    Binary,
    #[error("its brackets nest more than {MAX_YAML_NESTING} deep")]
    TooDeep,
}

pub fn read_bytes(file: &Path, max_mebibytes: u64) -> Result<Vec<u8>, TextError> {
    let (mut bytes, limit) = (Vec::new(), max_mebibytes << 20);
    std::fs::File::open(file)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(TextError::TooLarge(max_mebibytes));
    }
    Ok(bytes)
}

/// UTF-8, for every file but properties.
pub fn read(file: &Path, max_mebibytes: u64) -> Result<String, TextError> {
    let bytes = read_bytes(file, max_mebibytes)?;
    let (text, _, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(TextError::Encoding(before.replace("\r\n", "\n").split(['\r', '\n']).count()));
    }
    not_binary(text.into_owned())
}

/// Latin-1, as Java reads properties whatever an editor meant. A byte-order mark is passed over.
pub fn read_latin1(file: &Path, max_mebibytes: u64) -> Result<String, TextError> {
    let bytes = read_bytes(file, max_mebibytes)?;
    let mark = Encoding::for_bom(&bytes).map_or(0, |(_, length)| length);
    not_binary(encoding_rs::mem::decode_latin1(&bytes[mark..]).into_owned())
}

fn not_binary(text: String) -> Result<String, TextError> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn through(read: fn(&Path, u64) -> Result<String, TextError>, bytes: &[u8]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path(), 1).unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn what_is_not_utf_8_is_refused_with_its_line() {
        assert_eq!(through(read, "\u{feff}café".as_bytes()), "café");
        assert_eq!(through(read, b"caf\xe9,orders,0,5"), "line 1 is not valid UTF-8; save it as UTF-8");
        assert_eq!(through(read, b"caf\xc3\xa9\r\n\r\n\xff"), "line 3 is not valid UTF-8; save it as UTF-8");
    }

    #[test]
    fn each_byte_of_a_properties_file_is_a_character() {
        assert_eq!(through(read_latin1, b"\xe9"), "é");
        assert_eq!(through(read_latin1, "\u{feff}éÉ".as_bytes()), "Ã©Ã\u{89}");
        assert!(through(read_latin1, b"\xff\xfea\0").contains("save it as UTF-8"));
    }
}
