//! The parts of the broker that have a log level of their own.

use ottla_operations::logging::{Part, REQUESTS, Settings};

use super::{ConfigError, Reader};

const PARTS: &[Part] = &[
    ("controller", &["ottla_broker::controller", "ottla_broker::handover"]),
    ("groups", &["ottla_broker::group", "ottla_broker::coordinator", "ottla_broker::api::group"]),
    ("network", &["ottla_server", "ottla_broker::listeners", "ottla_operations::http"]),
    ("replication", &["ottla_broker::replica", "ottla_broker::fetch", "ottla_broker::api::leader_and_isr"]),
    ("requests", &[REQUESTS]),
    ("security", &["ottla_broker::security", "ottla_broker::api::access", "ottla_broker::api::security"]),
    ("storage", &["ottla_broker::log", "ottla_broker::make_room"]),
    ("zookeeper", &["ottla_zk_schema", "ottla_broker::cluster::registration"]),
];

pub fn read(reader: &mut Reader) -> Result<Settings, ConfigError> {
    ottla_server::config::logging::read(reader, PARTS)
}

/// For a command that prints its answer and exits: only errors, unless the environment asks for more.
pub fn of_a_command() -> Result<Settings, ConfigError> {
    let mut quiet = super::Source::default();
    quiet.set(ottla_operations::logging::LEVEL_KEY, "error", super::Origin::Default);
    read(&mut Reader::new(&quiet))
}
