//! What must be written for ZooKeeper to show Kafka's cluster, and what must not. No I/O.

use std::collections::BTreeMap;

use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use ottla_wire::ids::{BrokerId, LeaderEpoch, Timestamp, Topic};
use ottla_wire::version::{ClusterVersion, Release};
use ottla_zk_schema::brokers::{self, Endpoint, Registration};
use ottla_zk_schema::cluster::{self, ClusterId};
use ottla_zk_schema::ottla::gateway::{is_marked, mark};
use ottla_zk_schema::session::{Write, Znode};
use ottla_zk_schema::topics::{self, Assignment, PartitionState};
use ottla_zk_schema::{ZnodePath, admin};

use super::tree::{StoredTopic, Tree};

/// The newest formats that every old client reads.
const FORMATS: ClusterVersion = ClusterVersion::of(Release::old(9, 0));

pub struct Cluster {
    pub metadata: MetadataResponse,
    /// Whether the broker that answered has a controller in ZooKeeper.
    pub uses_zookeeper: bool,
    /// Where clients reach each broker that is served.
    pub endpoints: BTreeMap<BrokerId, Vec<Endpoint>>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Parents come before their children, but for the parents in `ensure`.
    pub writes: Vec<Write>,
    pub ensure: Vec<ZnodePath>,
    /// To be deleted with all below them.
    pub prune: Vec<ZnodePath>,
    /// Topics that have a znode and are not in Kafka, each with whether a gateway wrote it.
    pub absent_topics: Vec<(Topic, bool)>,
    /// Published brokers that Kafka does not list, and that have no replica.
    pub absent_brokers: Vec<(BrokerId, Write)>,
    /// Why some or all znodes are not written.
    pub held_back: Option<String>,
    /// What old tools have asked for in ZooKeeper, and Kafka will never do.
    pub unheeded: Vec<String>,
}

/// The error says why this ZooKeeper is not Kafka's to be shown in.
pub fn check_owner(tree: &Tree, cluster: &Cluster, replaces: bool) -> Result<(), String> {
    let stored =
        tree.cluster_id.as_ref().and_then(|znode| ClusterId::decode(&znode.data).ok()).map(|it| it.id);
    let ours = cluster.metadata.cluster_id.as_deref();
    let is_new = tree.cluster_id.is_none() && !tree.has_had_controller;
    if stored.as_deref() == ours || is_new {
        return Ok(());
    }
    let whose = stored.map_or("an earlier cluster".into(), |id| format!("cluster {id}"));
    if tree.has_controller || tree.ids.values().any(|id| id.stat.owner.is_some()) {
        Err(format!(
            "this ZooKeeper belongs to {whose}, which is running, and not to Kafka's {}",
            ours.unwrap_or_default()
        ))
    } else if !replaces {
        Err(format!(
            "this ZooKeeper holds the znodes of {whose}, and not of Kafka's {}. Use another chroot or, if that \
             cluster is gone for good, set ottla.zookeeper.replace.cluster=true",
            ours.unwrap_or_default()
        ))
    } else {
        Ok(())
    }
}

pub fn plan(tree: &Tree, cluster: &Cluster, replaces: bool, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let has_zookeeper_brokers =
        cluster.uses_zookeeper || tree.has_controller || tree.ids.values().any(|id| id.stat.owner.is_some());
    let is_copied = tree.migration.as_ref().map(|znode| cluster::is_copied_to_kraft(&znode.data));
    if let Err(why) = check_owner(tree, cluster, replaces) {
        return Plan { held_back: Some(format!("nothing is published: {why}")), ..plan };
    } else if !is_copied.unwrap_or(!has_zookeeper_brokers) {
        // A persistent id would keep a broker from registering, and Kafka's migration waits for every id.
        let why = "nothing is published until /migration shows that the metadata has been copied to KRaft";
        return Plan { held_back: Some(why.into()), ..plan };
    }
    if let Some(id) = &cluster.metadata.cluster_id {
        let id = ClusterId { id: id.to_string() };
        let is_stored = |znode: &Znode| ClusterId::decode(&znode.data).is_ok_and(|stored| stored == id);
        if !tree.cluster_id.as_ref().is_some_and(is_stored) {
            plan.put(cluster::id(), tree.cluster_id.as_ref(), id.encode(FORMATS));
        }
    }
    plan.brokers(tree, cluster, now);
    if tree.has_controller {
        let why = "topics are not published while /controller exists. Kafka's controller keeps them until the \
                   move to KRaft is finalized; after that, delete /controller";
        return Plan { held_back: Some(why.into()), ..plan };
    }
    plan.topics(tree, &cluster.metadata);
    let deletions = tree.deletions.iter().map(|topic| {
        format!(
            "{}/{topic} asks for a deletion; delete the topic in Kafka, and then that znode",
            admin::delete_topics()
        )
    });
    plan.unheeded.extend(deletions);
    plan
}

fn ids(all: &[kafka_protocol::messages::BrokerId]) -> Vec<BrokerId> {
    all.iter().map(|id| BrokerId(id.0)).collect()
}

impl Plan {
    fn put(&mut self, path: ZnodePath, stored: Option<&Znode>, data: Vec<u8>) {
        self.ensure.extend(path.parent().filter(|_| stored.is_none()));
        self.writes.push(match stored {
            Some(stored) => Write::Set { path, data, version: Some(stored.stat.version) },
            None => Write::create(path, data),
        });
    }

    /// Ids are persistent, and stay while a broker restarts: with none the JVM consumer skips its rebalance and
    /// reports success, and kafka-node rebalances at each change.
    fn brokers(&mut self, tree: &Tree, Cluster { metadata, endpoints, .. }: &Cluster, now: Timestamp) {
        for broker in &metadata.brokers {
            let (id, rack) = (BrokerId(broker.node_id.0), broker.rack.as_ref().map(ToString::to_string));
            let (Some(endpoints), stored) = (endpoints.get(&id), tree.ids.get(&id)) else { continue };
            let is_right = |znode: &Znode| {
                let is_same = |it: Registration| it.endpoints == *endpoints && it.rack == rack;
                // An ephemeral one is the broker's own.
                znode.stat.owner.is_some() || Registration::decode(&znode.data).is_ok_and(is_same)
            };
            if !stored.is_some_and(is_right) {
                let new = Registration {
                    version: 2,
                    endpoints: endpoints.clone(),
                    rack,
                    timestamp: now,
                    unknown: mark(),
                };
                self.put(brokers::registration(id), stored, new.encode(FORMATS));
            }
        }
        for (id, znode) in tree.ids.iter().filter(|(_, znode)| is_published(znode)) {
            let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
            if metadata.brokers.iter().all(|it| it.node_id.0 != id.0)
                && partitions.all(|it| !it.replica_nodes.contains(&id.0.into()))
            {
                let delete =
                    Write::Delete { path: brokers::registration(*id), version: Some(znode.stat.version) };
                self.absent_brokers.push((*id, delete));
            }
        }
    }

    fn topics(&mut self, tree: &Tree, metadata: &MetadataResponse) {
        let named = |it: &MetadataResponseTopic| Topic::new(it.name.as_ref()?).ok();
        let in_kafka: BTreeMap<_, _> =
            metadata.topics.iter().filter_map(|it| Some((named(it)?, it))).collect();
        for (topic, listed) in &in_kafka {
            // A 0.8.2 wildcard leaves out only `__consumer_offsets`, and would read the others.
            if listed.error_code == 0 && !listed.is_internal && !listed.partitions.is_empty() {
                self.topic(topic, &listed.partitions, tree.topics.get(topic));
            }
        }
        for (topic, stored) in tree.topics.iter().filter(|(topic, _)| !in_kafka.contains_key(*topic)) {
            let is_ours = Assignment::decode(&stored.assignment.data).is_ok_and(|it| is_marked(&it.unknown));
            self.absent_topics.push((topic.clone(), is_ours));
        }
    }

    fn topic(
        &mut self,
        topic: &Topic,
        partitions: &[MetadataResponsePartition],
        stored: Option<&StoredTopic>,
    ) {
        let replicas: topics::Replicas =
            partitions.iter().map(|it| (it.partition_index, ids(&it.replica_nodes))).collect();
        let before = stored.and_then(|stored| Assignment::decode(&stored.assignment.data).ok());
        match before {
            // Each write makes every old group on the topic rebalance.
            Some(before) if before.partitions == replicas => {}
            Some(before) if before.partitions.len() > replicas.len() && !is_marked(&before.unknown) => {
                self.unheeded.push(format!(
                    "{} has {} partitions and Kafka has {}; add them in Kafka",
                    topics::assignment(topic),
                    before.partitions.len(),
                    replicas.len()
                ));
            }
            before => {
                let topic_id = before.and_then(|before| before.topic_id);
                let new = Assignment {
                    topic_id,
                    partitions: replicas.clone(),
                    unknown: mark(),
                    ..Assignment::default()
                };
                self.put(topics::assignment(topic), stored.map(|it| &it.assignment), new.encode(FORMATS));
            }
        }
        let states = stored.map(|stored| &stored.states);
        if states.is_none_or(BTreeMap::is_empty) {
            // Not by `ensure`, which would make the topic's own znode empty.
            self.writes.push(Write::create(topics::partitions(topic), Vec::new()));
        }
        for partition in partitions {
            self.state(topic, partition, states.and_then(|states| states.get(&partition.partition_index)));
        }
        let gone =
            states.into_iter().flat_map(BTreeMap::keys).filter(|number| !replicas.contains_key(number));
        self.prune.extend(gone.map(|number| topics::partition(&topic.partition(*number))));
    }

    fn state(&mut self, topic: &Topic, listed: &MetadataResponsePartition, stored: Option<&Option<Znode>>) {
        let partition = topic.partition(listed.partition_index);
        let znode = stored.and_then(Option::as_ref);
        let before = znode.and_then(|znode| PartitionState::decode(&znode.data).ok());
        let mut new = PartitionState {
            leader: BrokerId::from_wire(listed.leader_id.0),
            leader_epoch: LeaderEpoch(listed.leader_epoch),
            isr: ids(&listed.isr_nodes),
            ..before.clone().unwrap_or_default()
        };
        new.eligible.clear();
        if stored.is_none() {
            self.writes.push(Write::create(topics::partition(&partition), Vec::new()));
        }
        let (path, data) = (topics::state(&partition), new.encode(FORMATS));
        match znode {
            _ if before == Some(new) => {}
            Some(znode) => self.writes.push(Write::Set { path, data, version: Some(znode.stat.version) }),
            None => self.writes.push(Write::create(path, data)),
        }
    }
}

/// Whether a gateway wrote this broker id.
pub fn is_published(znode: &Znode) -> bool {
    znode.stat.owner.is_none() && Registration::decode(&znode.data).is_ok_and(|it| is_marked(&it.unknown))
}
