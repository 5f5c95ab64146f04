//! Which groups the user means.

use std::collections::{BTreeMap, BTreeSet};

use ottla_zk_schema::ottla::migration::{self, Declared, Record};
use ottla_zk_schema::session::Session;
use ottla_zk_schema::{ZnodePath, consumers};

use super::{GroupSettings, StoreError, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Name(String),
    /// `*` stands for any run of characters.
    Pattern(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub choice: Choice,
    pub settings: GroupSettings,
}

impl Entry {
    fn root(&self) -> ZnodePath {
        self.settings.declared.storm_root.clone().unwrap_or_else(consumers::all)
    }
}

/// A group takes its settings from the entry with its name, and else from the first pattern that it matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub entries: Vec<Entry>,
    /// Patterns that keep a group from being matched.
    pub exclude: Vec<String>,
}

/// The groups that patterns are tried on, beside those in ZooKeeper.
pub type Among = BTreeSet<String>;

impl Selection {
    pub fn roots(&self) -> Vec<ZnodePath> {
        self.entries.iter().map(Entry::root).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn has_patterns(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.choice, Choice::Pattern(_)))
    }

    pub fn entry_for(&self, group: &str) -> Option<&Entry> {
        let named =
            self.entries.iter().find(|entry| matches!(&entry.choice, Choice::Name(name) if name == group));
        named.or_else(|| self.entries.iter().find(|entry| self.matches(entry, group)))
    }

    fn matches(&self, entry: &Entry, group: &str) -> bool {
        matches!(&entry.choice, Choice::Pattern(pattern) if glob(pattern, group))
            && !self.exclude.iter().any(|pattern| glob(pattern, group))
    }

    /// Sorted by name.
    pub async fn targets(&self, session: &Session, in_kafka: &Among) -> Result<Vec<Target>, StoreError> {
        session.sync().await?;
        let stored = stored_declarations(session).await?;
        let mut children = BTreeMap::new();
        for root in self.roots().into_iter().chain([consumers::all()]) {
            let names: BTreeSet<String> = session.children(&root).await?.into_iter().flatten().collect();
            children.insert(root, names);
        }
        let mut chosen = BTreeMap::<&String, (&Entry, bool)>::new();
        for entry in &self.entries {
            if let Choice::Name(name) = &entry.choice {
                chosen.insert(name, (entry, true));
                continue;
            }
            let root = &entry.settings.declared.storm_root;
            let recorded =
                stored.iter().filter(|(_, declared)| root.is_none() || declared.storm_root == *root);
            let names = children[&entry.root()].iter().chain(recorded.map(|(name, _)| name));
            for name in names
                .chain(in_kafka.iter().filter(|_| root.is_none()))
                .filter(|name| self.matches(entry, name))
            {
                chosen.entry(name).or_insert((entry, false));
            }
        }
        let target = |(name, (entry, named)): (&String, (&Entry, bool))| {
            let declared = entry.settings.declared.or(stored.get(name).unwrap_or(&Declared::default()));
            Target { name: name.clone(), named, settings: entry.settings.clone(), declared, clash: None }
        };
        let mut targets: Vec<Target> = chosen.into_iter().map(target).collect();

        let mut renames: BTreeMap<String, Option<String>> =
            stored.iter().map(|(n, d)| (n.clone(), d.rename.clone())).collect();
        renames.extend(targets.iter().map(|target| (target.name.clone(), target.declared.rename.clone())));
        let in_zookeeper =
            |name: &String| stored.contains_key(name) || children.values().any(|names| names.contains(name));
        let mut sharing = BTreeMap::<&String, Vec<&String>>::new();
        for (name, rename) in renames.iter().filter(|(name, _)| in_zookeeper(name)) {
            sharing.entry(rename.as_ref().unwrap_or(name)).or_default().push(name);
        }
        // A group's new name in Kafka is not a second group.
        targets.retain(|target| {
            target.named || in_zookeeper(&target.name) || !sharing.contains_key(&target.name)
        });
        for target in targets.iter_mut().filter(|target| in_zookeeper(&target.name)) {
            let others = sharing.get(&target.kafka_name().to_owned()).into_iter().flatten();
            target.clash = others.map(|name| (*name).clone()).find(|name| *name != target.name);
        }
        Ok(targets)
    }
}

async fn stored_declarations(session: &Session) -> Result<BTreeMap<String, Declared>, StoreError> {
    let top = migration::all();
    let paths: Vec<_> =
        session.children(&top).await?.iter().flatten().filter_map(|name| top.child(name).ok()).collect();
    let mut stored = BTreeMap::new();
    for (path, znode) in paths.iter().zip(session.get_all(&paths).await) {
        // A record that cannot be read is reported when its own group is.
        let record = match znode {
            Err(error) if error.is_outage() => return Err(error.into()),
            znode => znode.ok().flatten().and_then(|znode| Record::decode(&znode.data).ok()),
        };
        stored.insert(path.name().into(), record.unwrap_or_default().declared);
    }
    Ok(stored)
}

fn glob(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let inside = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
    inside
        .and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::glob;

    #[test]
    fn a_star_stands_for_any_run_of_characters() {
        for (pattern, name) in
            [("*", ""), ("web-*", "web-1"), ("*-eu", "a-eu"), ("a*b*c", "a.b.b.c"), ("a**", "a")]
        {
            assert!(glob(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("web", "web-1"), ("a*a", "a"), ("a*b*c", "ac"), ("w.b*", "web")] {
            assert!(!glob(pattern, name), "{pattern} {name}");
        }
    }
}
