//! `--describe`: the brokers, the controller, the cluster version and every partition.

use std::collections::BTreeMap;

use anyhow::Result;
use comfy_table::{Table, presets};
use ottla_operations::printable;
use ottla_wire::ids::BrokerId;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::brokers::Registration;
use ottla_zk_schema::controller::{self, Controller};
use ottla_zk_schema::ottla::brokers::{self as ours, StoredVersion};
use ottla_zk_schema::session::{Chroot, Session};
use serde_json::{Value, json};

use super::{Overview, Partition, list};
use crate::cluster::znodes;
use crate::config::Config;

const JSON_VERSION: u32 = 1;

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Problem {
    NoLeader,
    UnderMinIsr,
    UnderReplicated,
}

impl Problem {
    /// Each with its name in JSON, and its words.
    const ALL: [(Self, &str, &str); 3] = [
        (Self::NoLeader, "no-leader", "with no leader"),
        (Self::UnderMinIsr, "under-min-isr", "below min.insync.replicas"),
        (Self::UnderReplicated, "under-replicated", "with a replica out of sync"),
    ];
}

#[derive(Default)]
struct Broker<'a> {
    is_up: bool,
    registration: Option<&'a Registration>,
    replicas: usize,
    leaders: usize,
}

impl Broker<'_> {
    fn program(&self) -> Option<&'static str> {
        self.registration.map(|it| if it.is_ottla() { "ottla" } else { "kafka" })
    }

    fn endpoints(&self) -> Vec<String> {
        self.registration.iter().flat_map(|it| &it.endpoints).map(ToString::to_string).collect()
    }

    fn rack(&self) -> Option<&str> {
        self.registration?.rack.as_deref()
    }
}

pub struct Description {
    overview: Overview,
    controller: Option<BrokerId>,
    /// `None` until an Ottla broker has run in the cluster.
    version: Option<ClusterVersion>,
    only_problems: bool,
}

impl Description {
    pub async fn read(config: &Config, only_problems: bool) -> Result<Self> {
        let zookeeper = crate::cluster::connect(&config.zookeeper, Chroot::MustExist).await?;
        let read = Self::read_in(&zookeeper.session().await, config, only_problems).await;
        zookeeper.close().await;
        read
    }

    async fn read_in(session: &Session, config: &Config, only_problems: bool) -> Result<Self> {
        let mut overview =
            Overview::read(session, &config.topic_defaults, super::placed(session).await?).await?;
        let controller = znodes::read(session, &controller::path(), Controller::decode).await;
        let version = znodes::read(session, &ours::cluster_version(), StoredVersion::decode).await;
        let errors = [controller.as_ref().err(), version.as_ref().err()];
        overview.unreadable.extend(errors.into_iter().flatten().map(ToString::to_string));
        Ok(Self {
            overview,
            controller: controller.ok().flatten().map(|(it, _)| it.broker),
            version: version.ok().flatten().map(|(it, _)| it.version),
            only_problems,
        })
    }

    /// With no controller, the znodes still name brokers that have gone.
    fn problem(&self, partition: &Partition) -> Option<Problem> {
        let is_up = |id: &BrokerId| self.overview.brokers.contains_key(id);
        let in_sync = partition.in_sync().filter(is_up).count();
        if partition.leader().filter(is_up).is_none() {
            Some(Problem::NoLeader)
        } else if partition.min_in_sync.is_some_and(|least| in_sync < least) {
            Some(Problem::UnderMinIsr)
        } else {
            (in_sync < partition.replicas.len()).then_some(Problem::UnderReplicated)
        }
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.overview.partitions.iter().filter(|it| !self.only_problems || self.problem(it).is_some())
    }

    /// Those that are registered, and those that have a replica.
    fn brokers(&self) -> BTreeMap<BrokerId, Broker<'_>> {
        let mut brokers = BTreeMap::new();
        for (id, registration) in &self.overview.brokers {
            brokers.insert(
                *id,
                Broker { is_up: true, registration: registration.as_ref(), ..Broker::default() },
            );
        }
        for partition in &self.overview.partitions {
            for id in &partition.replicas {
                let broker: &mut Broker = brokers.entry(*id).or_default();
                broker.replicas += 1;
                broker.leaders += usize::from(broker.is_up && partition.leader() == Some(*id));
            }
        }
        brokers.retain(|_, broker| !self.only_problems || !broker.is_up);
        brokers
    }

    fn problems(&self) -> Vec<String> {
        let mut problems = self.overview.unreadable.clone();
        problems.extend(self.controller.is_none().then(|| "there is no controller".into()));
        let down = self.brokers().into_iter().filter(|(_, broker)| !broker.is_up);
        problems.extend(down.map(|(id, _)| format!("broker {id} is down")));
        for (problem, _, words) in Problem::ALL {
            let count =
                self.overview.partitions.iter().filter(|it| self.problem(it) == Some(problem)).count();
            problems.extend((count > 0).then(|| format!("partitions {words}: {count}")));
        }
        problems
    }

    /// All but the partitions.
    pub fn summary(&self) -> String {
        let version =
            self.version.map_or("not stored yet".into(), |ClusterVersion { protocol, messages }| {
                format!("{protocol}, with the records of {messages}")
            });
        let mut lines =
            vec![format!("Controller: {}", list(self.controller)), format!("Cluster version: {version}")];
        let problems = self.problems();
        lines.extend(problems.is_empty().then(|| "Nothing is wrong.".into()));
        lines.extend(problems.iter().map(|problem| format!("Problem: {}", printable(problem))));
        let row = |(id, broker): (&BrokerId, &Broker)| {
            [
                id.to_string(),
                if broker.is_up { "up" } else { "down" }.into(),
                list(broker.program()),
                printable(&list(broker.rack())),
                broker.replicas.to_string(),
                broker.leaders.to_string(),
                printable(&list(broker.endpoints())),
            ]
        };
        let (header, brokers) =
            (["BROKER", "STATE", "PROGRAM", "RACK", "REPLICAS", "LEADERS", "LISTENERS"], self.brokers());
        lines.extend((!brokers.is_empty()).then(|| format!("\n{}", table(header, brokers.iter().map(row)))));
        lines.join("\n")
    }

    /// Scripts read this.
    pub fn partition_table(&self) -> String {
        let row = |it: &Partition| {
            [
                it.id.topic.to_string(),
                it.id.partition.to_string(),
                list(it.leader()),
                list(it.state.as_ref().map(|state| state.leader_epoch)),
                list(&it.replicas),
                list(it.in_sync()),
                list(it.replicas.iter().filter(|id| !it.in_sync().any(|other| other == **id))),
            ]
        };
        let header = ["TOPIC", "PARTITION", "LEADER", "EPOCH", "ASSIGNED", "IN SYNC", "OUT OF SYNC"];
        table(header, self.partitions().map(row))
    }

    pub fn json(&self) -> Value {
        let broker = |(id, it): (BrokerId, Broker)| {
            json!({
                "id": id, "up": it.is_up, "program": it.program(), "rack": it.rack(),
                "listeners": it.endpoints(), "replicas": it.replicas, "leaders": it.leaders,
            })
        };
        let partition = |it: &Partition| {
            let found = self.problem(it);
            json!({
                "topic": it.id.topic, "partition": it.id.partition, "leader": it.leader(),
                "leader_epoch": it.state.as_ref().map(|state| state.leader_epoch.0),
                "replicas": it.replicas, "isr": it.in_sync().collect::<Vec<_>>(),
                "min_insync_replicas": it.min_in_sync,
                "problem": Problem::ALL.into_iter().find(|(kind, ..)| Some(*kind) == found).map(|(_, name, _)| name),
            })
        };
        json!({
            "version": JSON_VERSION,
            "controller": self.controller,
            "cluster_version": self.version.map(|it| json!({"protocol": it.protocol, "messages": it.messages})),
            "problems": self.problems(),
            "brokers": self.brokers().into_iter().map(broker).collect::<Vec<_>>(),
            "partitions": self.partitions().map(partition).collect::<Vec<_>>(),
        })
    }
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows).set_header(header);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
