//! The old consumers that have registered with a group.

use std::collections::BTreeMap;

use ottla_wire::ids::TopicPartition;
use ottla_zk_schema::consumers::{self, Group};
use ottla_zk_schema::session::{Error, Session};

/// Only names are read, so every client's dialect counts.
pub async fn members(session: &Session, group: &Group) -> Result<Vec<String>, Error> {
    Ok(session.children(&group.ids()).await?.unwrap_or_default())
}

/// What each of these members has registered.
pub async fn registrations(
    session: &Session,
    group: &Group,
    members: &[String],
) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    let paths: Vec<_> = members.iter().filter_map(|id| group.ids().child(id).ok()).collect();
    let mut found = BTreeMap::new();
    for (path, znode) in paths.iter().zip(session.get_all(&paths).await) {
        found.extend(znode?.map(|znode| (path.name().to_owned(), znode.data)));
    }
    Ok(found)
}

pub async fn owners(session: &Session, group: &Group) -> Result<BTreeMap<TopicPartition, String>, Error> {
    let top = group.owners();
    let topics = session.children(&top).await?.unwrap_or_default();
    let topics: Vec<_> = topics.iter().filter_map(|name| top.child(name).ok()).collect();
    let mut paths = Vec::new();
    for (topic, names) in topics.iter().zip(session.children_all(&topics).await) {
        paths.extend(names?.iter().flatten().filter_map(|name| topic.child(name).ok()));
    }
    let mut owners = BTreeMap::new();
    for (path, znode) in paths.iter().zip(session.get_all(&paths).await) {
        owners.extend(
            consumers::partition_of(path).ok().zip(znode?.map(|znode| consumers::decode_owner(&znode.data))),
        );
    }
    Ok(owners)
}
