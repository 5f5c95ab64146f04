//! Options and plans as the user would write them, for the commands that the migrator suggests.

use std::fmt::Write;

use ottla_zk_schema::ottla::migration::OffsetsZnode;
use serde_json::json;

use super::Scope;
use super::plan_file::{self, VERSION};
use crate::report::printable;
use crate::stores::{GroupSettings, Target};

/// With `=` only where the value would pass for an option.
pub fn option(name: &str, value: impl ToString) -> Vec<String> {
    let value = value.to_string();
    if value.starts_with('-') { vec![format!("--{name}={value}")] } else { vec![format!("--{name}"), value] }
}

/// What this call gave to reach the stores.
pub fn connection_options(scope: &Scope) -> Vec<String> {
    let given = [
        ("plan", scope.plan.as_ref().map(|file| file.display().to_string())),
        ("zookeeper", scope.zookeeper.clone()),
        ("bootstrap-server", scope.bootstrap_server.clone()),
        ("command-config", scope.command_config.as_ref().map(|file| file.display().to_string())),
    ];
    let options = given.into_iter().filter_map(|(name, value)| Some(option(name, value?))).flatten();
    options.chain(scope.separate_zookeeper.then(|| "--separate-zookeeper".into())).collect()
}

/// By the names that they have on the command line and in a plan.
fn declarations(settings: &GroupSettings) -> impl Iterator<Item = (&'static str, String)> {
    let declared = &settings.declared;
    let znode = |znode| if znode == OffsetsZnode::Offset { "offset" } else { "offsets" }.to_owned();
    let all = [
        ("zookeeper-path", settings.zookeeper_path.as_ref().map(ToString::to_string)),
        ("storm-root", declared.storm_root.as_ref().map(ToString::to_string)),
        ("rename", declared.rename.clone()),
        ("offsets-znode", declared.offsets_znode.map(znode)),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

/// A step's command, with all else that the group needs but for its name.
pub fn group_options(command: &[String], settings: &GroupSettings) -> Vec<String> {
    let mut words = command.to_vec();
    words.extend(declarations(settings).flat_map(|(name, value)| option(name, value)));
    words.extend(settings.declared.last_read.map(|is| format!("--last-read={is}")));
    if !command.iter().any(|word| word.starts_with("--topic")) {
        words.extend(settings.topics.iter().flatten().flat_map(|topic| option("topic", topic)));
    }
    words
}

/// A plan for these groups, each under its comment. JSON's strings are YAML's too, and are never taken for numbers.
pub fn plan_text(
    scope: &Scope,
    groups: &[(Target, String)],
    left_out: &str,
) -> Result<String, super::OptionsError> {
    let plan = scope.plan.as_deref().map(plan_file::read).transpose()?.unwrap_or_default();
    let mut text = format!(
        "# The groups worth moving, as ottla-migrator survey found them.\n# {left_out}\nversion: {VERSION}\n"
    );
    // In a plan it would be relative to the plan's own folder.
    let properties = scope.command_config.clone().or(plan.command_config);
    let properties = properties.map(|file| std::path::absolute(&file).unwrap_or(file).display().to_string());
    let connections = [
        ("zookeeper", scope.zookeeper.clone().or(plan.zookeeper)),
        ("bootstrap-server", scope.bootstrap_server.clone().or(plan.bootstrap_server)),
        ("command-config", properties),
    ];
    for (key, value) in connections.into_iter().filter(|(_, value)| value.is_some()) {
        let _ = writeln!(text, "{key}: {}", json!(value));
    }
    if scope.separate_zookeeper || plan.separate_zookeeper {
        text += "separate-zookeeper: true\n";
    }
    text += "groups:\n";
    for (Target { name, settings, .. }, comment) in groups {
        let _ = writeln!(text, "  # {}\n  - name: {}", printable(comment), json!(name));
        let others = [
            ("last-read", json!(settings.declared.last_read)),
            ("topics", json!(settings.topics)),
            ("prefer", json!(settings.prefer)),
            ("retention", json!(settings.retention.map(|time| humantime::format_duration(time).to_string()))),
        ];
        let all = declarations(settings).map(|(key, value)| (key, json!(value))).chain(others);
        for (key, value) in all.filter(|(_, value)| !value.is_null()) {
            let _ = writeln!(text, "    {key}: {value}");
        }
    }
    Ok(text)
}
