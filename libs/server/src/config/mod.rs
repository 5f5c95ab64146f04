//! Properties or YAML with Kafka's keys, and the settings that both servers take from them.

pub mod listeners;
mod local_rules;
pub mod logging;
mod name_rules;
pub mod network;
pub mod reader;
pub mod respelled;
pub mod sasl;
pub mod source;
pub mod tls;
pub mod value;
mod yaml;
pub mod zookeeper;

use std::path::PathBuf;

pub use local_rules::LocalRules;
pub use name_rules::NameRules;
pub use network::{Limit, LimitSettings, NetworkSettings};
pub use reader::{Described, Reader};
pub use sasl::SaslSettings;
pub use source::{Origin, Source};
pub use value::{Expected, Kind};
pub use zookeeper::ZookeeperSettings;

pub use crate::certificates::TlsSettings;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", file.display())]
    Read { file: PathBuf, cause: ottla_settings::text_file::TextError },
    #[error("cannot read {}: {cause}", file.display())]
    Syntax { file: PathBuf, cause: String },
    #[error("--override takes key=value, not {0:?}")]
    Override(String),
    #[error(transparent)]
    Variable(#[from] ottla_operations::logging::VariableError),
    #[error("{origin}: {key} is {value:?}: {expected}")]
    Value { origin: Origin, key: String, value: String, expected: Expected },
    #[error("{key} is not set: {expected}")]
    Missing { key: String, expected: Expected },
    /// The value is not shown, as it may be secret.
    #[error("{origin}: {key} cannot be used: {problem}")]
    Unusable { origin: Origin, key: String, problem: String },
    #[error("{origin}: Ottla does not support {key} as it stands, and will not ignore it: {danger}")]
    Unsafe { origin: Origin, key: String, danger: &'static str },
    #[error("{origin}: {key} is not a {program} setting{}", like.map_or(String::new(), |like| format!("; is it {like}?")))]
    Unknown { origin: Origin, key: String, program: &'static str, like: Option<&'static str> },
    #[error(
        "{error}. The file was saved as UTF-8 and is read as Latin-1, as Kafka reads it, so in {keys} write \
         each character beyond ASCII as \\uXXXX"
    )]
    Respelled { error: Box<Self>, keys: String },
}

impl ConfigError {
    /// Whether a stored setting could put it right, as when the file names a key store that is long gone.
    pub fn may_be_overridden(&self) -> bool {
        let (Self::Missing { key, .. } | Self::Unusable { key, .. }) = self else { return false };
        key.starts_with("ssl.") || key.starts_with("listener.name.")
    }
}
