//! `--describe`: every partition's leader and replicas, as ZooKeeper holds them.

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use ottla_wire::ids::{BrokerId, Topic};
use ottla_zk_schema::session::{Chroot, Session};
use ottla_zk_schema::topics::{self, Assignment, PartitionState};

use crate::cluster::znodes;
use crate::config::Config;

pub async fn describe(config: &Config) -> Result<String> {
    let zookeeper = crate::cluster::connect(&config.zookeeper, Chroot::MustExist).await?;
    let rows = rows(&zookeeper.session().await).await;
    zookeeper.close().await;
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows?);
    table.set_header(["TOPIC", "PARTITION", "LEADER", "EPOCH", "ASSIGNED", "IN SYNC", "OUT OF SYNC"]);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    Ok(table.trim_fmt())
}

async fn rows(session: &Session) -> Result<Vec<[String; 7]>> {
    session.sync().await?;
    let names = session.children(&topics::all()).await?;
    let names = names.with_context(|| {
        format!("there is no {} here; check the chroot in zookeeper.connect", topics::all())
    })?;
    let all: Vec<Topic> = names
        .iter()
        .map(|name| Topic::new(name).with_context(|| format!("topic {name:?}")))
        .collect::<Result<_>>()?;
    let paths: Vec<_> = all.iter().map(topics::assignment).collect();
    let mut partitions = Vec::new();
    for (topic, assignment) in all.iter().zip(znodes::read_all(session, &paths, Assignment::decode).await?) {
        let placed = assignment?.into_iter().flat_map(|(assignment, _)| assignment.partitions);
        partitions.extend(placed.map(|(number, replicas)| (topic.partition(number), replicas)));
    }
    let paths: Vec<_> = partitions.iter().map(|(id, _)| topics::state(id)).collect();
    let mut rows = Vec::new();
    for ((id, replicas), state) in
        partitions.into_iter().zip(znodes::read_all(session, &paths, PartitionState::decode).await?)
    {
        let state = state?.map(|(state, _)| state);
        let in_sync = |id: &&BrokerId| state.as_ref().is_some_and(|state| state.isr.contains(id));
        rows.push([
            id.topic.to_string(),
            id.partition.to_string(),
            list(state.as_ref().and_then(|state| state.leader)),
            list(state.as_ref().map(|state| state.leader_epoch)),
            list(&replicas),
            list(replicas.iter().filter(in_sync)),
            list(replicas.iter().filter(|id| !in_sync(id))),
        ]);
    }
    Ok(rows)
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".into() } else { items.join(",") }
}
