//! Every metric's name, meaning and value.

use std::sync::Arc;

use ottla_wire::ids::TopicPartition;
use ottla_wire::version::ClusterVersion;
use prometheus_client::encoding::{EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::RequestCounts;
use super::lag::Position;
use crate::cluster::{Dialer, Membership, Metadata};
use crate::controller::ControllerHandle;
use crate::group::Coordinator;
use crate::log::{Log, Storage};
use crate::replica::Replicas;

/// The parts of the broker that metrics are read from.
pub struct Sources {
    pub requests: Arc<RequestCounts>,
    pub membership: Membership,
    pub metadata: Metadata,
    pub controller: ControllerHandle,
    pub replicas: Arc<Replicas>,
    pub storage: Arc<Storage>,
    pub groups: Arc<Coordinator>,
    pub version: ClusterVersion,
    pub dialer: Dialer,
}

/// A label's value. The library writes text as it is, and a group's name can hold anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Escaped(String);

impl EncodeLabelValue for Escaped {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        std::fmt::Write::write_str(
            encoder,
            &self.0.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"),
        )
    }
}

type Labels = Vec<(&'static str, Escaped)>;

fn label(name: &'static str, value: impl ToString) -> (&'static str, Escaped) {
    (name, Escaped(value.to_string()))
}

fn of_partition(id: &TopicPartition) -> Labels {
    vec![label("topic", &id.topic), label("partition", id.partition)]
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: usize) {
    let gauge = Gauge::<i64>::default();
    gauge.set(value as i64);
    registry.register(name, help, gauge);
}

fn gauges(registry: &mut Registry, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, i64)>) {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}

fn add_consumers(registry: &mut Registry, positions: &[Position]) {
    let labels = |position: &Position| {
        [vec![label("group", &position.group)], of_partition(&position.partition)].concat()
    };
    let offsets = positions.iter().map(|position| (labels(position), position.committed.0));
    gauges(registry, "consumer_offset", "A group's committed offset", offsets);
    let lag = |position: &Position| {
        Some((labels(position), (position.high_watermark?.0 - position.committed.0).max(0)))
    };
    gauges(
        registry,
        "consumer_lag",
        "The high watermark less a group's committed offset",
        positions.iter().filter_map(lag),
    );
}

impl Sources {
    /// `None` if a part could not be read.
    pub(super) async fn scrape(self: Arc<Self>) -> Option<String> {
        let positions = self.positions().await;
        let gather = move || {
            let mut registry = Registry::with_prefix("ottla");
            self.add_requests(&mut registry);
            self.add_cluster(&mut registry);
            self.add_storage(&mut registry);
            add_consumers(&mut registry, &positions);
            self.add_bridges(&mut registry);
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &registry).ok().map(|()| text)
        };
        tokio::task::spawn_blocking(gather).await.ok()?
    }

    fn add_requests(&self, registry: &mut Registry) {
        let family = Family::<Labels, Counter>::default();
        for (key, version, count) in self.requests.seen() {
            family
                .get_or_create(&vec![label("request", format_args!("{key:?}")), label("version", version)])
                .inc_by(count);
        }
        registry.register("requests", "Requests received", family);
    }

    fn add_cluster(&self, registry: &mut Registry) {
        let leaderless =
            self.metadata.view().topics.values().flatten().filter(|(_, info)| info.leader.is_none()).count();
        let replicas = self.replicas.all();
        let led = replicas.iter().filter(|partition| partition.bounds(None, None).is_ok()).count();
        let lacking = replicas.iter().filter(|partition| partition.is_under_replicated()).count();
        gauge(
            registry,
            "registered",
            "1 while this broker's registration in ZooKeeper stands",
            self.membership.is_registered().into(),
        );
        gauge(registry, "controller_active", "1 on the controller", self.controller.is_active().into());
        gauge(registry, "leader_partitions", "Partitions that this broker leads", led);
        gauge(
            registry,
            "under_replicated_partitions",
            "Partitions led here with a replica out of sync",
            lacking,
        );
        gauge(registry, "leaderless_partitions", "Partitions of the cluster with no leader", leaderless);
    }

    fn add_bridges(&self, registry: &mut Registry) {
        let stranded = self
            .groups
            .stranded()
            .into_iter()
            .map(|(group, count)| (vec![label("group", group)], count as i64));
        gauges(
            registry,
            "bridge_stranded_partitions",
            "Partitions of a bridged group that lack their owner",
            stranded,
        );
        let joins = Counter::<u64>::default();
        joins.inc_by(self.groups.unbridged_joins());
        registry.register("unbridged_joins", "Joins to a group that has old owners and no bridge", joins);
    }

    fn add_storage(&self, registry: &mut Registry) {
        let folders = self.storage.folders();
        let online = folders
            .iter()
            .map(|folder| (vec![label("folder", folder.path.display())], folder.fault.is_none().into()));
        gauges(registry, "data_folder_online", "1 while the data folder is in service", online);
        let offline = self.storage.offline();
        gauges(
            registry,
            "log_offline",
            "1 for a log that is damaged or on a failed disk",
            offline.iter().map(|id| (of_partition(id), 1)),
        );

        let logs: Vec<_> = folders.iter().flat_map(|folder| &folder.logs).collect();
        let mut per_log = |name, help, value: fn(&Log) -> Option<i64>| {
            gauges(
                registry,
                name,
                help,
                logs.iter().filter_map(|log| Some((of_partition(log.partition()), value(log)?))),
            );
        };
        per_log("log_size_bytes", "Size of the log's segments", |log| log.size().try_into().ok());
        per_log("log_start_offset", "The log's first offset", |log| Some(log.offsets().start.0));
        per_log("log_end_offset", "The offset of the log's next record", |log| Some(log.offsets().end.0));
        per_log("log_high_watermark", "The offset below which records are committed", |log| {
            Some(log.offsets().high_watermark.0)
        });
        per_log("log_compaction_failed", "1 for a log whose last compaction failed", |log| {
            log.compaction_failure().map(|_| 1)
        });
    }
}
