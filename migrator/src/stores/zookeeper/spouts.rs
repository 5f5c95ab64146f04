//! Storm's spouts, which keep their offsets under any znode that their authors chose.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Error, Session};
use ottla_zk_schema::storm::{self, Commit};

/// Levels below the root of the ensemble.
const MAX_DEPTH: usize = 8;
/// Znodes that are listed, not counting consumer groups.
const MAX_LISTINGS: usize = 100_000;
/// Kafka's trees and ours, by the ends of their paths. Tutorials put spouts right under `/brokers` and `/consumers`.
const NO_SPOUTS: &[&str] = &[
    "/brokers/ids",
    "/brokers/topics",
    "/config/topics",
    "/config/changes",
    "/config/users",
    "/config/clients",
    "/config/brokers",
    "/config/ips",
    "/delegation_token",
    "/kafka-acl",
    "/kafka-acl-extended",
    "/ottla/migrations",
    "/ottla/mirrors",
];
const GROUP_TREES: &[&str] = &["ids", "owners", "offsets", "offset"];

#[derive(Clone, Debug)]
pub struct Spout {
    /// From the root of the ensemble. Its parent is the spout's root, and its name the spout's id.
    pub path: ZnodePath,
    /// One of its offsets.
    pub sample: Commit,
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    pub spouts: Vec<Spout>,
    /// Where it could not look, or could not understand.
    pub gaps: Vec<String>,
}

/// `session` is at the root of the ensemble.
pub async fn search(session: &Session, chroot: &ZnodePath) -> Result<Search, Error> {
    let (mut level, mut listed) = (vec![ZnodePath::root()], 0);
    let (mut firsts, mut denied, mut unsearched) = (Vec::new(), Vec::new(), Vec::new());
    let is_group = |path: &ZnodePath| path.parent().is_some_and(|parent| parent.name() == "consumers");
    for _ in 0..=MAX_DEPTH {
        // What is near the top goes first, and of one level the brokers' own chroot.
        level.sort_by_key(|path| !path.is_within(chroot));
        unsearched.extend(level.extract_if(.., |path| {
            listed += usize::from(!is_group(path));
            listed > MAX_LISTINGS && !is_group(path)
        }));
        let children = session.children_all(&level).await;
        for (parent, names) in std::mem::take(&mut level).into_iter().zip(children) {
            let names = match names {
                Err(error) if error.is_outage() => return Err(error),
                Err(_) => {
                    denied.push(parent);
                    continue;
                }
                Ok(names) => names.unwrap_or_default(),
            };
            let names =
                names.iter().filter(|name| !(is_group(&parent) && GROUP_TREES.contains(&name.as_str())));
            let (commits, others): (Vec<_>, Vec<_>) =
                names.filter_map(|name| parent.child(name).ok()).partition(storm::is_commit);
            firsts.extend(commits.into_iter().next());
            level.extend(
                others.into_iter().filter(|path| !NO_SPOUTS.iter().any(|end| path.as_str().ends_with(end))),
            );
        }
    }
    unsearched.extend(level);

    let (mut holders, mut unknown) = (BTreeMap::new(), Vec::new());
    for (path, znode) in firsts.iter().zip(session.get_all(&firsts).await) {
        let holder = path.parent().unwrap_or_else(ZnodePath::root);
        match znode.map(|znode| znode.map(|znode| Commit::decode(&znode.data))) {
            Err(error) if error.is_outage() => return Err(error),
            Ok(Some(Ok(Some(commit)))) if holder != ZnodePath::root() => drop(holders.insert(holder, commit)),
            Ok(None) => {}
            _ => unknown.push(holder),
        }
    }
    let gap = |paths: Vec<ZnodePath>, what: &str| {
        let more = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
        Some(format!("{}{more}: {what}", paths.first()?))
    };
    let gaps = [
        gap(
            unsearched,
            &format!("not searched for Storm's offsets, past {MAX_DEPTH} levels or {MAX_LISTINGS} znodes"),
        ),
        gap(denied, "not searched for Storm's offsets, since an ACL forbids it"),
        gap(
            unknown,
            "has partition_N znodes that are not a KafkaSpout's; Trident's state cannot be migrated",
        ),
    ];
    Ok(Search { spouts: spouts(&holders, chroot), gaps: gaps.into_iter().flatten().collect() })
}

/// `A/T/partition_0` with topic `T` may be spout `T` under root `A`, or spout `A`, which reads several topics. It is
/// taken for the second only if one topology wrote all that is under `A`, and `A` itself has a root.
fn spouts(holders: &BTreeMap<ZnodePath, Commit>, chroot: &ZnodePath) -> Vec<Spout> {
    let mut by_parent = BTreeMap::<ZnodePath, Vec<(&ZnodePath, &Commit)>>::new();
    for (path, commit) in holders {
        by_parent.entry(path.parent().unwrap_or_else(ZnodePath::root)).or_default().push((path, commit));
    }
    let mut spouts = BTreeMap::new();
    for (parent, all) in by_parent {
        let has_root = parent.parent().is_some_and(|root| root != ZnodePath::root() && root != *chroot);
        let by_topic = all.iter().all(|(path, commit)| {
            path.name() == commit.partition.topic.as_str() && commit.topology() == all[0].1.topology()
        });
        for (path, commit) in all {
            let is_topic = by_topic && (has_root || holders.contains_key(&parent));
            spouts.entry(if is_topic { &parent } else { path }.clone()).or_insert(commit);
        }
    }
    spouts.into_iter().map(|(path, commit)| Spout { path, sample: commit.clone() }).collect()
}

/// Why the offsets under `spout` are not one spout's, if they are not. `deeper` stands where an offset should, and has
/// children.
pub(super) fn two_sources(
    spout: &ZnodePath,
    commits: &BTreeMap<ZnodePath, Commit>,
    deeper: Option<&ZnodePath>,
) -> Option<String> {
    if let Some(path) = deeper {
        return Some(format!("{path} has znodes below it, so the root is too high"));
    }
    let holders: BTreeSet<_> = commits.keys().filter_map(ZnodePath::parent).collect();
    let mut seen = HashMap::new();
    for (path, commit) in commits {
        let holder = path.parent().filter(|it| it != spout && it.name() != commit.partition.topic.as_str());
        if let Some(holder) = holder.filter(|_| holders.len() > 1) {
            return Some(format!("{holder} is a spout of its own, so give --storm-root {spout}"));
        }
        // One topology has both layouts once it is told to read several topics. The newer offset then counts.
        if let Some((other, first)) = seen.insert(&commit.partition, (path, commit))
            && (first.topology() != commit.topology() || other.parent() == path.parent())
        {
            return Some(format!("{other} and {path} both hold an offset for {}", commit.partition));
        }
    }
    None
}
