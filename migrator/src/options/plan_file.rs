//! `--plan`: a migration in YAML, to be reviewed and kept.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ottla_wire::ids::Topic;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::ottla::migration::{Declared, OffsetsZnode};
use serde::Deserialize;
use serde::de::Error;

use super::{OptionsError, check_group_name, read_settings};
use crate::reconcile::Side;
use crate::stores::{Choice, Entry, GroupSettings, Selection};

pub(super) const VERSION: u32 = 1;

#[derive(Debug, Default)]
pub(super) struct PlanFile {
    pub zookeeper: Option<String>,
    pub bootstrap_server: Option<String>,
    pub command_config: Option<PathBuf>,
    pub separate_zookeeper: bool,
    pub selection: Selection,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "keys such as version and groups")]
struct Written {
    #[serde(rename = "version")]
    _version: u32,
    zookeeper: Option<String>,
    bootstrap_server: Option<String>,
    command_config: Option<PathBuf>,
    #[serde(default)]
    separate_zookeeper: bool,
    groups: Vec<WrittenGroup>,
    #[serde(default)]
    exclude: Vec<String>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "\"name: GROUP\" or \"pattern: PATTERN\""
)]
struct WrittenGroup {
    name: Option<String>,
    pattern: Option<String>,
    rename: Option<String>,
    topics: Option<BTreeSet<Topic>>,
    prefer: Option<Side>,
    retention: Option<String>,
    last_read: Option<bool>,
    offsets_znode: Option<OffsetsZnode>,
    storm_root: Option<ZnodePath>,
    zookeeper_path: Option<ZnodePath>,
}

pub(super) fn read(file: &Path) -> Result<PlanFile, OptionsError> {
    let mut plan =
        parse(&read_settings(file)?).map_err(|cause| OptionsError::Plan { file: file.into(), cause })?;
    plan.command_config = plan.command_config.map(|path| file.parent().unwrap_or(Path::new("")).join(path));
    Ok(plan)
}

fn parse(text: &str) -> Result<PlanFile, serde_yaml::Error> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    ottla_settings::text_file::check_yaml_nesting(text).map_err(serde_yaml::Error::custom)?;
    // A later plan may have keys that we do not know, and those are not what is wrong with it.
    if serde_yaml::from_str(text).is_ok_and(|Versioned { version }| version != VERSION) {
        return Err(Error::custom(format_args!("this release reads plans of version {VERSION} only")));
    }
    let written: Written = serde_yaml::from_str(text)?;
    let (mut entries, mut listed) = (Vec::<Entry>::new(), BTreeSet::new());
    for (index, group) in written.groups.into_iter().enumerate() {
        let called = group
            .name
            .as_ref()
            .or(group.pattern.as_ref())
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        let wrong =
            |problem: String| Error::custom(format_args!("entry {} of groups{called}: {problem}", index + 1));
        let entry = entry(group).map_err(wrong)?;
        if let Choice::Name(name) = &entry.choice
            && !listed.insert((name.clone(), entry.settings.zookeeper_path.clone()))
        {
            return Err(wrong("that group is already listed".into()));
        }
        entries.push(entry);
    }
    if entries.is_empty() {
        return Err(Error::custom("groups is empty"));
    }
    let Written { zookeeper, bootstrap_server, command_config, separate_zookeeper, exclude, .. } = written;
    Ok(PlanFile {
        zookeeper,
        bootstrap_server,
        command_config,
        separate_zookeeper,
        selection: Selection { entries, exclude, picks: Vec::new() },
    })
}

fn entry(group: WrittenGroup) -> Result<Entry, String> {
    let WrittenGroup {
        name,
        pattern,
        rename,
        topics,
        prefer,
        retention,
        last_read,
        offsets_znode,
        storm_root,
        zookeeper_path,
    } = group;
    name.iter().chain(&rename).try_for_each(|name| check_group_name(name))?;
    let choice = match (name, pattern) {
        (Some(name), None) => Choice::Name(name),
        (None, Some(_)) if rename.is_some() => {
            return Err("a rename goes with a name, not with a pattern".into());
        }
        (None, Some(pattern)) => Choice::Pattern(pattern),
        _ => return Err("give either a name or a pattern".into()),
    };
    if topics.as_ref().is_some_and(BTreeSet::is_empty) {
        return Err("topics is empty; leave it out to mean every topic".into());
    }
    let retention: Option<Duration> = retention.as_deref().map(super::retention).transpose()?;
    let declared = Declared { rename, last_read, offsets_znode, storm_root };
    Ok(Entry { choice, settings: GroupSettings { declared, zookeeper_path, topics, prefer, retention } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        parse(text).unwrap_err().to_string()
    }

    #[test]
    fn a_misspelt_key_is_named_with_its_line() {
        let message = error("version: 1\ngroups:\n  - name: a\n    last-raed: true\n");
        assert!(message.contains("last-raed") && message.contains("line 4"), "{message}");
        let message = error("version: 1\nzookeper: a:1\ngroups: []\n");
        assert!(message.contains("zookeper") && message.contains("line 2"), "{message}");
    }

    #[test]
    fn names_that_look_like_numbers_stay_text() {
        let plan =
            parse("version: 1\ngroups:\n  - name: 007\n  - name: 0.10\n  - {name: 1e3, rename: true}\n")
                .unwrap();
        let choices: Vec<_> = plan.selection.entries.iter().map(|entry| entry.choice.clone()).collect();
        assert_eq!(choices, ["007", "0.10", "1e3"].map(|name| Choice::Name(name.into())));
        assert_eq!(plan.selection.entries[2].settings.declared.rename.as_deref(), Some("true"));
    }

    #[test]
    fn a_name_goes_before_a_pattern_and_is_never_excluded() {
        let text =
            "version: 1\nexclude: ['a*']\ngroups:\n  - {pattern: '*', prefer: kafka}\n  - {name: ab}\n";
        let selection = parse(text).unwrap().selection;
        let prefer = |group| selection.entry_for(group).map(|entry| entry.settings.prefer);
        assert_eq!([prefer("ab"), prefer("ac"), prefer("b")], [Some(None), None, Some(Some(Side::Kafka))]);
    }

    #[test]
    fn a_plan_that_could_be_read_two_ways_is_refused() {
        for (groups, expected) in [
            ("[{name: a}, {name: a}]", "already listed"),
            ("[{name: a, pattern: b}]", "either a name or a pattern"),
            ("[{pattern: a, rename: b}]", "goes with a name"),
            ("[{name: a, retention: 90}]", "unit"),
            ("[{name: a, name: b}]", "duplicate"),
        ] {
            let message = error(&format!("version: 1\ngroups: {groups}\n"));
            assert!(message.contains(expected), "{message}");
        }
        assert!(error("version: 2\nlater: 1\n").contains("version 1 only"));
    }
}
