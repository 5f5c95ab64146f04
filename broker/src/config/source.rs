//! Keys and values as the operator wrote them, each with the place it came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::{ConfigError, yaml};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Properties {
        file: PathBuf,
        line: usize,
    },
    Yaml {
        file: PathBuf,
        line: usize,
    },
    Override,
    /// Set by `--dev`.
    Dev,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Properties { file, line } | Self::Yaml { file, line } => {
                write!(f, "{}, line {line}", file.display())
            }
            Self::Override => f.write_str("--override"),
            Self::Dev => f.write_str("--dev"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: String,
    pub origin: Origin,
}

/// As in Kafka, the last value given for a key counts.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub(super) entries: BTreeMap<String, Entry>,
}

impl Source {
    /// Reads YAML if the name ends in `.yaml` or `.yml`, and Java properties otherwise.
    pub fn read(file: &Path) -> Result<Self, ConfigError> {
        let text = read_text(file)?;
        let is_yaml =
            |ending: &std::ffi::OsStr| ["yaml", "yml"].iter().any(|y| ending.eq_ignore_ascii_case(y));
        let mut source = Self::default();
        if file.extension().is_some_and(is_yaml) {
            for (key, value, line) in yaml::flatten(&text).map_err(|cause| syntax(file, cause))? {
                source.set(&key, &value, Origin::Yaml { file: file.into(), line });
            }
        } else {
            source.add_properties(file, &text)?;
        }
        Ok(source)
    }

    fn add_properties(&mut self, file: &Path, text: &str) -> Result<(), ConfigError> {
        // The library takes Latin-1 only, so other characters go in as Java's own escapes.
        let mut escaped = String::with_capacity(text.len());
        for c in text.chars() {
            match u16::try_from(c) {
                Ok(0x80..) => escaped += &format!("\\u{:04x}", u32::from(c)),
                _ => escaped.push(c),
            }
        }
        for line in java_properties::PropertiesIter::new(escaped.as_bytes()) {
            let line = line.map_err(|cause| syntax(file, cause))?;
            let origin = Origin::Properties { file: file.into(), line: line.line_number() };
            if let java_properties::LineContent::KVPair(key, value) = line.consume_content() {
                self.set(&key, &value, origin);
            }
        }
        Ok(())
    }

    /// Takes one `key=value` from the command line.
    pub fn add_override(&mut self, pair: &str) -> Result<(), ConfigError> {
        let (key, value) = pair.split_once('=').ok_or_else(|| ConfigError::Override(pair.into()))?;
        self.set(key, value, Origin::Override);
        Ok(())
    }

    pub fn set(&mut self, key: &str, value: &str, origin: Origin) {
        self.entries.insert(key.trim().into(), Entry { value: value.trim().into(), origin });
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }
}

fn syntax(file: &Path, cause: impl fmt::Display) -> ConfigError {
    ConfigError::Syntax { file: file.into(), cause: cause.to_string() }
}

/// UTF-8 or, by its byte-order mark, UTF-16; anything else is Latin-1, as Java has it.
fn read_text(file: &Path) -> Result<String, ConfigError> {
    use std::io::Read;
    let mut bytes = Vec::new();
    std::fs::File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| ConfigError::Read { file: file.into(), cause })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(syntax(file, "it is larger than 1 MiB, so it is no broker configuration"));
    }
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
    if text.contains('\0') {
        return Err(syntax(file, "it holds zero bytes; save it as UTF-8 text"));
    }
    Ok(text)
}
