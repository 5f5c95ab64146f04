//! Keys and values as the operator wrote them, each with the place it came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use ottla_settings::properties::{self, Property};
use ottla_settings::providers::{ProviderError, Providers};
use ottla_settings::text_file;
use ottla_wire::version::Release;
use ottla_zk_schema::ZnodePath;

use super::{ConfigError, respelled, yaml};

const MAX_FILE_MEBIBYTES: u64 = 1;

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
    /// Any other option of the command line.
    Option(&'static str),
    /// Under `/config/brokers`.
    Stored(ZnodePath),
    /// A system property.
    Environment,
    /// Set by `--dev`.
    Dev,
    /// Not set anywhere.
    Default,
    /// Missing from the file, and so as this release took it.
    Replaced(Release),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Properties { file, line } | Self::Yaml { file, line } => {
                write!(f, "{}, line {line}", file.display())
            }
            Self::Override => f.write_str("--override"),
            Self::Option(name) => f.write_str(name),
            Self::Stored(path) => write!(f, "znode {path}"),
            Self::Environment => f.write_str("Java's options in the environment"),
            Self::Dev => f.write_str("--dev"),
            Self::Default => f.write_str("by default"),
            Self::Replaced(release) => write!(f, "the defaults of Kafka {release}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: String,
    pub origin: Origin,
    /// What the value would be if its file were read as UTF-8, where that is something else.
    pub as_utf8: Option<String>,
}

/// As in Kafka, the last value given for a key counts.
#[derive(Clone, Default)]
pub struct Source {
    pub entries: BTreeMap<String, Entry>,
}

/// Keys only, as values may be passwords.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries.keys()).finish()
    }
}

impl Source {
    /// Reads YAML if the name ends in `.yaml` or `.yml`, and Java properties otherwise.
    pub fn read(file: &Path) -> Result<Self, ConfigError> {
        let read = if is_yaml(file) { text_file::read } else { text_file::read_latin1 };
        let text =
            read(file, MAX_FILE_MEBIBYTES).map_err(|cause| ConfigError::Read { file: file.into(), cause })?;
        let mut source = Self::parse(file, &text)?;
        if !is_yaml(file) {
            respelled::note(&mut source, &text);
        }
        Ok(source)
    }

    pub fn parse(file: &Path, text: &str) -> Result<Self, ConfigError> {
        let mut source = Self::default();
        if is_yaml(file) {
            for (key, value, line) in yaml::flatten(text).map_err(|cause| syntax(file, cause))? {
                source.set(&key, &value, Origin::Yaml { file: file.into(), line });
            }
        } else {
            source.add_properties(file, text)?;
        }
        Ok(source)
    }

    fn add_properties(&mut self, file: &Path, text: &str) -> Result<(), ConfigError> {
        for Property { key, value, line } in properties::parse(text).map_err(|cause| syntax(file, cause))? {
            self.set(&key, &value, Origin::Properties { file: file.into(), line });
        }
        Ok(())
    }

    pub fn providers(&self) -> Result<Providers, ProviderError> {
        Providers::declared(|key| self.get(key).map(|entry| entry.value.as_str()))
    }

    /// With what `config.providers` has for each placeholder. For once all keys are in.
    pub fn filled(mut self) -> Result<Self, ConfigError> {
        let filled = self.providers().and_then(|mut providers| {
            self.entries.iter_mut().try_for_each(|(key, entry)| {
                providers.fill(key, &entry.value).map(|value| entry.value = value)
            })
        });
        let Err(ProviderError { key, problem }) = filled else { return Ok(self) };
        let origin = self.get(&key).map_or(Origin::Default, |entry| entry.origin.clone());
        Err(ConfigError::Unusable { origin, key, problem })
    }

    pub fn has_yaml(&self) -> bool {
        self.entries.values().any(|entry| matches!(entry.origin, Origin::Yaml { .. }))
    }

    /// Takes one `key=value` from the command line.
    pub fn add_override(&mut self, pair: &str) -> Result<(), ConfigError> {
        let (key, value) = pair.split_once('=').ok_or_else(|| ConfigError::Override(pair.into()))?;
        self.set(key, value, Origin::Override);
        Ok(())
    }

    pub fn set(&mut self, key: &str, value: &str, origin: Origin) {
        self.entries.insert(
            key.trim().into(),
            Entry { value: properties::trim(value).into(), origin, as_utf8: None },
        );
    }

    /// Whether the key was there.
    pub fn remove(&mut self, key: &str) -> bool {
        self.entries.remove(key).is_some()
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }
}

fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml)))
}

fn syntax(file: &Path, cause: impl fmt::Display) -> ConfigError {
    ConfigError::Syntax { file: file.into(), cause: cause.to_string() }
}
