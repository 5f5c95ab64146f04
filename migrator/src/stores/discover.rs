//! Which groups the user means.

use std::collections::{BTreeMap, BTreeSet};

use ottla_zk_schema::ottla::migration::{self, Declared, Record};
use ottla_zk_schema::session::Session;
use ottla_zk_schema::{ZnodePath, consumers};

use super::{GroupSettings, StoreError, Stores, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Name(String),
    /// `*` stands for any run of characters, and `\*` for a star.
    Pattern(String),
}

impl Choice {
    /// As `--group` gives it.
    pub fn parse(text: &str) -> Self {
        match <[String; 1]>::try_from(pieces(text)) {
            Ok([name]) => Self::Name(name),
            Err(_) => Self::Pattern(text.into()),
        }
    }
}

/// A name as `--group` must be given it.
pub fn escape(name: &str) -> String {
    name.replace('*', "\\*")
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
    /// If `--group` has a pattern, all that it was given. Only groups that match one are taken.
    pub picks: Vec<String>,
}

/// The groups that patterns are tried on, beside those in ZooKeeper.
pub type Among = BTreeSet<String>;

/// What is under one chroot.
#[derive(Default)]
struct Listing {
    stored: BTreeMap<String, Declared>,
    children: BTreeMap<ZnodePath, BTreeSet<String>>,
}

impl Listing {
    fn has(&self, name: &str) -> bool {
        self.stored.contains_key(name) || self.children.values().any(|names| names.contains(name))
    }
}

impl Selection {
    /// The znodes that groups are under, each with its own chroot if it has one.
    pub fn roots(&self) -> Vec<(Option<ZnodePath>, ZnodePath)> {
        let roots = self.entries.iter().map(|entry| (entry.settings.zookeeper_path.clone(), entry.root()));
        roots.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn has_patterns(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.choice, Choice::Pattern(_)))
    }

    pub fn entry_for(&self, group: &str) -> Option<&Entry> {
        self.entry_at(group, None)
    }

    /// Of several entries with the name, the one with this chroot.
    pub fn entry_at(&self, group: &str, path: Option<&ZnodePath>) -> Option<&Entry> {
        let named = self.named(group).min_by_key(|entry| entry.settings.zookeeper_path.as_ref() != path);
        named.or_else(|| self.entries.iter().find(|entry| self.matches(entry, group)))
    }

    pub fn named(&self, group: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| matches!(&entry.choice, Choice::Name(name) if name == group))
    }

    fn matches(&self, entry: &Entry, group: &str) -> bool {
        matches!(&entry.choice, Choice::Pattern(pattern) if glob(pattern, group))
            && !self.exclude.iter().any(|pattern| glob(pattern, group))
    }

    /// Tells the groups that `--group` takes. A pattern that is the very name of a group takes that one alone.
    pub fn picker(&self, exists: impl Fn(&str) -> bool) -> impl Fn(&str) -> bool + 'static {
        let picks: Vec<String> =
            self.picks.iter().map(|pick| if exists(pick) { escape(pick) } else { pick.clone() }).collect();
        move |group| picks.is_empty() || picks.iter().any(|pick| glob(pick, group))
    }

    async fn list(&self, stores: &Stores) -> Result<BTreeMap<Option<ZnodePath>, Listing>, StoreError> {
        let mut listings = BTreeMap::<_, Listing>::new();
        for (own, root) in BTreeSet::from_iter(self.roots().into_iter().chain([(None, consumers::all())])) {
            let session = stores.session_at(own.as_ref()).await?;
            let listing = listings.entry(own).or_default();
            if listing.children.is_empty() {
                session.sync().await?;
                listing.stored = stored_declarations(&session).await?;
            }
            let names = session.children(&root).await?.into_iter().flatten().collect();
            listing.children.insert(root, names);
        }
        Ok(listings)
    }

    /// Sorted by name.
    pub async fn targets(&self, stores: &Stores, in_kafka: &Among) -> Result<Vec<Target>, StoreError> {
        let listings = self.list(stores).await?;
        let mut chosen = BTreeMap::<(&str, &Option<ZnodePath>), (&Entry, bool)>::new();
        for entry in &self.entries {
            let (own, root) = (&entry.settings.zookeeper_path, &entry.settings.declared.storm_root);
            if let Choice::Name(name) = &entry.choice {
                chosen.insert((name, own), (entry, true));
                continue;
            }
            let Listing { stored, children } = &listings[own];
            let recorded =
                stored.iter().filter(|(_, declared)| root.is_none() || declared.storm_root == *root);
            let names = children[&entry.root()].iter().chain(recorded.map(|(name, _)| name));
            let names = names.chain(in_kafka.iter().filter(|_| root.is_none() && own.is_none()));
            for name in names.filter(|name| self.matches(entry, name)) {
                chosen.entry((name, own)).or_insert((entry, false));
            }
        }
        let is_picked = self.picker(|pick| chosen.keys().any(|(name, _)| *name == pick));
        let target = |((name, own), (entry, named)): ((&str, &Option<ZnodePath>), (&Entry, bool))| {
            let declared =
                entry.settings.declared.or(listings[own].stored.get(name).unwrap_or(&Declared::default()));
            Target { name: name.into(), named, settings: entry.settings.clone(), declared, clash: None }
        };
        let mut targets: Vec<Target> =
            chosen.into_iter().filter(|((name, _), _)| is_picked(name)).map(target).collect();

        let in_zookeeper = |target: &Target| listings[&target.settings.zookeeper_path].has(&target.name);
        let mut renames = BTreeMap::new();
        for (own, listing) in &listings {
            renames.extend(
                listing.stored.iter().map(|(name, it)| ((own.clone(), name.clone()), it.rename.clone())),
            );
        }
        renames.extend(
            targets.iter().filter(|it| in_zookeeper(it)).map(|it| (it.key(), it.declared.rename.clone())),
        );
        let mut sharing = BTreeMap::<&str, Vec<_>>::new();
        for (key, rename) in &renames {
            sharing.entry(rename.as_ref().unwrap_or(&key.1)).or_default().push(key);
        }
        // A group's new name in Kafka is not a second group.
        targets.retain(|target| target.named || in_zookeeper(target) || !sharing.contains_key(&*target.name));
        for target in targets.iter_mut().filter(|target| in_zookeeper(target)) {
            let mut others = sharing.get(target.kafka_name()).into_iter().flatten();
            target.clash = others.find(|key| ***key != target.key()).map(|(_, name)| name.clone());
        }
        Ok(targets)
    }
}

pub async fn stored_declarations(session: &Session) -> Result<BTreeMap<String, Declared>, StoreError> {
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

/// What stands between a pattern's stars.
fn pieces(pattern: &str) -> Vec<String> {
    let mut pieces = Vec::<String>::new();
    for piece in pattern.split('*') {
        match pieces.last_mut().filter(|last| last.ends_with('\\')) {
            Some(last) => last.replace_range(last.len() - 1.., &format!("*{piece}")),
            None => pieces.push(piece.into()),
        }
    }
    pieces
}

fn glob(pattern: &str, name: &str) -> bool {
    let pieces = pieces(pattern);
    let [head, middle @ .., last] = &pieces[..] else { return pieces == [name] };
    let inside = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
    inside
        .and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::glob;

    #[test]
    fn a_star_stands_for_any_run_of_characters() {
        for (pattern, name) in [
            ("*", ""),
            ("web-*", "web-1"),
            ("*-eu", "a-eu"),
            ("a*b*c", "a.b.b.c"),
            ("a**", "a"),
            (r"a\**", "a*b"),
        ] {
            assert!(glob(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in
            [("web", "web-1"), ("a*a", "a"), ("a*b*c", "ac"), ("w.b*", "web"), (r"\*", "a")]
        {
            assert!(!glob(pattern, name), "{pattern} {name}");
        }
    }
}
