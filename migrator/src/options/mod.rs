//! What the user asks for: the command line, a plan file, and client properties.

mod cli;
mod client_config;
mod plan_file;
mod spelling;

use std::path::PathBuf;
use std::time::Duration;

use ottla_zk_schema::ottla::migration::{Declared, OffsetsZnode};

pub use cli::{Arguments, Command, Destination, Finishing, Holding, Scope, Writing};
pub use spelling::{connection_options, group_options, option, plan_text};

use crate::reconcile::Side;
use crate::stores::{Addresses, Choice, Entry, GroupSettings, Selection, chroot};

#[derive(Debug, thiserror::Error)]
pub enum OptionsError {
    #[error("{}: {cause}", file.display())]
    Read { file: PathBuf, cause: ottla_settings::text_file::TextError },
    #[error("{}: {cause}", file.display())]
    Plan { file: PathBuf, cause: serde_yaml::Error },
    #[error("{}: {cause}", file.display())]
    Client { file: PathBuf, cause: client_config::ClientConfigError },
    #[error("--{0} is needed, on the command line or in the plan")]
    Missing(&'static str),
    #[error("say which groups, with --group, --all-groups or --plan")]
    NoGroups,
    #[error("group {0:?} is not in the plan")]
    NotInPlan(String),
    #[error("--rename goes with one --group, given by its name")]
    Rename,
    #[error("{0:?} is not a broker's address, such as kafka1:9092")]
    Address(String),
}

impl Scope {
    /// The command line overrides the plan. With no groups named at all, `all_by_default` means every group.
    pub fn resolve(
        &self,
        prefer: Option<Side>,
        retention: Option<Duration>,
        all_by_default: bool,
    ) -> Result<(Addresses, Selection), OptionsError> {
        let plan = self.plan.as_deref().map(plan_file::read).transpose()?.unwrap_or_default();
        let zookeeper = self.zookeeper.clone().or(plan.zookeeper).ok_or(OptionsError::Missing("zookeeper"));
        let mut selection = self.pick(plan.selection, all_by_default)?;
        let zookeeper = zookeeper?;
        let declared = Declared {
            rename: self.rename.clone(),
            last_read: self.last_read,
            offsets_znode: self.offsets_znode,
            storm_root: self.storm_root.clone(),
        };
        for Entry { settings, .. } in &mut selection.entries {
            settings.declared = declared.or(&settings.declared);
            let path = self.zookeeper_path.clone().or(settings.zookeeper_path.take());
            settings.zookeeper_path = path.filter(|path| *path != chroot(&zookeeper));
            settings.prefer = prefer.or(settings.prefer);
            settings.retention = retention.or(settings.retention);
            if !self.topic.is_empty() {
                settings.topics = Some(self.topic.iter().cloned().collect());
            }
        }

        let bootstrap = self.bootstrap_server.clone().or(plan.bootstrap_server);
        let bootstrap = brokers(&bootstrap.ok_or(OptionsError::Missing("bootstrap-server"))?)?;
        let mut addresses = client_config::defaults(
            &zookeeper,
            bootstrap,
            self.separate_zookeeper || plan.separate_zookeeper,
        );
        if let Some(file) = self.command_config.clone().or(plan.command_config) {
            let text = ottla_settings::text_file::read_latin1(&file, 16)
                .map_err(|cause| OptionsError::Read { file: file.clone(), cause })?;
            client_config::apply(&text, &mut addresses)
                .map_err(|cause| OptionsError::Client { file, cause })?;
        }
        if addresses.zookeeper.sasl.is_none() {
            addresses.zookeeper.kerberos = client_config::zookeeper_login();
        }
        Ok((addresses, selection))
    }

    /// The groups that `--group` gives by name.
    pub fn names(&self) -> Vec<String> {
        let name =
            |text: &String| if let Choice::Name(name) = Choice::parse(text) { Some(name) } else { None };
        self.group.iter().filter_map(name).collect()
    }

    fn pick(&self, mut selection: Selection, all_by_default: bool) -> Result<Selection, OptionsError> {
        let (names, has_plan) = (self.names(), self.plan.is_some());
        if self.rename.is_some() && (names.len(), self.group.len()) != (1, 1) {
            return Err(OptionsError::Rename);
        }
        let mut named = Vec::new();
        for name in &names {
            let found: Vec<&Entry> = match &self.zookeeper_path {
                None if selection.named(name).next().is_some() => selection.named(name).collect(),
                path => Vec::from_iter(selection.entry_at(name, path.as_ref())),
            };
            let settings = match found[..] {
                [] if has_plan => return Err(OptionsError::NotInPlan(name.clone())),
                [] => vec![GroupSettings::default()],
                _ => found.iter().map(|entry| entry.settings.clone()).collect(),
            };
            named.extend(
                settings.into_iter().map(|settings| Entry { choice: Choice::Name(name.clone()), settings }),
            );
        }
        let has_pattern = names.len() < self.group.len();
        if has_pattern {
            selection.picks.clone_from(&self.group);
        } else if !names.is_empty() {
            selection.entries.clear();
        }
        if !has_plan && (has_pattern || self.all_groups || all_by_default && names.is_empty()) {
            selection
                .entries
                .push(Entry { choice: Choice::Pattern("*".into()), settings: GroupSettings::default() });
        }
        selection.entries.extend(named);
        if selection.entries.is_empty() { Err(OptionsError::NoGroups) } else { Ok(selection) }
    }
}

fn read_settings(file: &std::path::Path) -> Result<String, OptionsError> {
    ottla_settings::text_file::read(file, 16).map_err(|cause| OptionsError::Read { file: file.into(), cause })
}

/// Kafka's clients let a listener's name stand before an address, and pass over it.
fn brokers(list: &str) -> Result<Vec<String>, OptionsError> {
    let address = |item: &str| {
        let address = item.split_once("://").map_or(item, |(_, address)| address);
        let valid = address
            .rsplit_once(':')
            .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
        if valid { Ok(address.to_owned()) } else { Err(OptionsError::Address(item.into())) }
    };
    list.trim().trim_end_matches(',').split(',').map(str::trim).map(address).collect()
}

fn offsets_znode(text: &str) -> Result<OffsetsZnode, &'static str> {
    match text {
        "offsets" => Ok(OffsetsZnode::Offsets),
        "offset" => Ok(OffsetsZnode::Offset),
        _ => Err("it is offsets or offset"),
    }
}

/// At most a hundred years, which no broker's arithmetic overflows on.
fn retention(text: &str) -> Result<Duration, String> {
    let retention = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(3600)..=Duration::from_secs(36_525 * 24 * 3600);
    if allowed.contains(&retention) { Ok(retention) } else { Err("a retention is from 1h to 100y".into()) }
}

fn check_group_name(name: &str) -> Result<(), &'static str> {
    let fits = (1..=ottla_wire::offsets_topic::MAX_TEXT_BYTES).contains(&name.len());
    if fits { Ok(()) } else { Err("a group's name cannot be empty, or longer than 32767 bytes") }
}
