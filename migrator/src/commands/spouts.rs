//! From the Storm spouts that a search found to the entries that a plan would have for them.

use std::collections::{BTreeMap, BTreeSet};

use ottla_zk_schema::ottla::migration::{Declared, Paths};
use ottla_zk_schema::{ZnodePath, consumers};

use crate::stores::kafka::Identity;
use crate::stores::zookeeper::{Search, Spout};
use crate::stores::{
    Choice, Entry, GroupSettings, Selection, StoreError, Stores, chroot, stored_declarations,
};

#[derive(Default)]
pub(super) struct Spouts {
    /// How many each root has, by its path from the root of the ensemble.
    pub roots: BTreeMap<ZnodePath, usize>,
    pub unknown: Vec<String>,
    /// Children of `/consumers` that are above some spout, and so are no empty groups.
    pub holders: BTreeSet<String>,
}

/// `path` as it is seen from inside `chroot`.
fn within(path: &ZnodePath, chroot: &ZnodePath) -> Option<ZnodePath> {
    let rest = path
        .as_str()
        .strip_prefix(chroot.as_str().trim_end_matches('/'))
        .filter(|_| path.is_within(chroot))?;
    ZnodePath::parse(if rest.is_empty() { "/" } else { rest }).ok()
}

/// Adds an entry for each spout that `selection` takes in.
pub(super) async fn add(
    stores: &Stores,
    identity: &Identity,
    search: &Search,
    selection: &mut Selection,
) -> Result<Spouts, StoreError> {
    let (mut found, mut entries) = (Spouts { unknown: search.gaps.clone(), ..Spouts::default() }, Vec::new());
    if search.spouts.is_empty() {
        return Ok(found);
    }
    let (chroot, top, session) =
        (chroot(&stores.settings.connect), ZnodePath::root(), stores.session().await?);
    let groups = BTreeSet::from_iter(session.children(&consumers::all()).await?.unwrap_or_default());
    let inside = stored_declarations(&session).await?;
    let outside = stored_declarations(&stores.session_at(Some(&top)).await?).await?;
    let mut taken = BTreeSet::new();
    for Spout { path, sample } in &search.spouts {
        let (name, root) = (path.name(), path.parent().unwrap_or_else(ZnodePath::root));
        let (home, storm_root, recorded) = match within(&root, &chroot) {
            Some(relative) => (None, relative, inside.get(name)),
            None => (Some(top.clone()), root.clone(), outside.get(name)),
        };
        let below_consumers = within(path, &chroot).and_then(|path| within(&path, &consumers::all()));
        found
            .holders
            .extend(below_consumers.and_then(|path| Some(path.as_str().split('/').nth(1)?.to_owned())));
        let Some(entry) = selection.entry_for(name) else { continue };
        // Storm's ZooKeeper often serves several clusters.
        if let Some(broker) = sample.broker().filter(|it| !identity.brokers.values().any(|ours| ours == it)) {
            let is_foreign = stores.kafka.lacks(&sample.partition.topic).await?;
            let verdict =
                if is_foreign { "is left out, as another cluster's" } else { "may be another cluster's" };
            found.unknown.push(format!(
                "spout {path} {verdict}: it last read from {broker}, which is no broker of this one"
            ));
            if is_foreign {
                continue;
            }
        }
        *found.roots.entry(root.clone()).or_default() += 1;

        // One chroot has one record for a name, and Kafka one group. So a second with the name gets a chroot and a
        // name of its own, and keeps them once the first has gone.
        let is_recorded = recorded.is_some_and(|it| it.storm_root.as_ref() == Some(&storm_root));
        let is_group = groups.contains(name) && (home.is_some() || storm_root != consumers::all());
        let is_second =
            !taken.insert(name) || is_group || inside.contains_key(name) || outside.contains_key(name);
        let own_record = Paths::new(name)
            .ok()
            .and_then(|paths| ZnodePath::parse(&format!("{root}{}", paths.record())).ok());
        let has_own_record = match own_record.filter(|_| root != chroot) {
            Some(record) => stores.session_at(Some(&top)).await?.stat(&record).await?.is_some(),
            None => false,
        };
        let (zookeeper_path, declared) = if is_recorded || !is_second && !has_own_record {
            if is_group && home.is_none() {
                found.unknown.push(format!(
                    "/consumers/{name} is not shown, since spout {path} was moved under its name"
                ));
            }
            (home, Declared { storm_root: Some(storm_root), ..Declared::default() })
        } else if root == chroot || root == top {
            found.unknown.push(format!("spout {path} is not shown, since another group has its name"));
            continue;
        } else {
            let rename = (!has_own_record).then(|| path.as_str()[1..].replace('/', "-"));
            (Some(root), Declared { storm_root: Some(top.clone()), rename, ..Declared::default() })
        };
        let settings = GroupSettings { declared, zookeeper_path, ..entry.settings.clone() };
        entries.push(Entry { choice: Choice::Name(name.into()), settings });
    }
    // A name that was given for a spout is not also that of a missing group.
    let is_spout = |name: &String| taken.contains(name.as_str()) && !groups.contains(name);
    selection.entries.retain(|entry| !matches!(&entry.choice, Choice::Name(name) if is_spout(name)));
    selection.entries.extend(entries);
    Ok(found)
}
