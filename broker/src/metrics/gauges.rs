//! Every metric's name, meaning and value.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_operations::http::Answer;
use ottla_operations::metrics::{Labels, Scrape, label};
use ottla_wire::ids::{Timestamp, TopicPartition};

use super::lag::{self, Position};
use super::sources::Sources;
use crate::group::machine::{Listed, State};
use crate::log::Log;
use crate::replica::Partition;
use crate::transaction;

fn of_partition(id: &TopicPartition) -> Labels {
    vec![label("topic", &id.topic), label("partition", id.partition)]
}

pub(super) async fn scrape(sources: Arc<Sources>) -> Answer {
    // A group that is still being loaded shows up at a later scrape.
    let (groups, _) = sources.groups.list().await;
    let positions = lag::positions(&sources, &groups).await;
    let (open, _) = sources.transactions.list(true).await;
    let gather = move || {
        let mut scrape = Scrape::new("ottla");
        add_program(&mut scrape, &sources);
        sources.traffic.add_metrics(&mut scrape);
        scrape.counter("denials", "Operations that ACLs have refused", &sources.traffic.denials);
        super::rates::add(&mut scrape, &sources);
        add_cluster(&mut scrape, &sources);
        add_storage(&mut scrape, &sources);
        add_groups(&mut scrape, &sources, &groups, &positions);
        add_transactions(&mut scrape, &open);
        Answer::metrics(&scrape)
    };
    let gathered = tokio::task::spawn_blocking(gather).await;
    gathered.unwrap_or_else(|_| Answer::health(Err("the metrics could not be read".into())))
}

fn add_program(scrape: &mut Scrape, sources: &Sources) {
    scrape.add_process();
    ottla_zk_schema::session::add_metrics(scrape);
    let version =
        vec![label("protocol", sources.version.protocol), label("messages", sources.version.messages)];
    scrape.gauges("cluster_version_info", "1, with the versions that this broker writes", [(version, 1)]);
    let listeners = sources.reconfigurer.listeners().all.iter();
    ottla_server::certificates::add_expiries(
        scrape,
        listeners.filter_map(|it| Some((&*it.name, it.tls.as_ref()?))),
    );
    let refused = ["file", "zookeeper"].into_iter().zip(sources.reconfigurer.refusals());
    let refused = refused.map(|(source, is_refused)| (vec![label("source", source)], is_refused.into()));
    scrape.gauges("settings_refused", "1 if the last change from there was refused", refused);
}

/// The partitions that are led here with fewer replicas in sync than `min.insync.replicas`, and with just as many.
fn short_of_replicas(sources: &Sources) -> [usize; 2] {
    let (view, me) = (sources.metadata.view(), Some(sources.membership.me.id));
    let led = view.topics.values().flat_map(|partitions| partitions.values()).filter(|it| it.leader == me);
    let margins: Vec<_> = led
        .filter_map(|it| {
            Some(it.isr.len().cmp(&sources.topic_settings.of(&it.id.topic)?.min_insync_replicas))
        })
        .collect();
    [std::cmp::Ordering::Less, std::cmp::Ordering::Equal]
        .map(|it| margins.iter().filter(|m| **m == it).count())
}

fn add_cluster(scrape: &mut Scrape, sources: &Sources) {
    let leaderless =
        sources.metadata.view().topics.values().flatten().filter(|(_, it)| it.leader.is_none()).count();
    let replicas = sources.replicas.all();
    let led = replicas.iter().filter(|partition| partition.bounds(None).is_ok()).count();
    let lacking = replicas.iter().filter(|partition| partition.is_under_replicated()).count();
    scrape.gauge(
        "registered",
        "1 while this broker's registration stands",
        sources.membership.is_registered().into(),
    );
    scrape.gauge("controller_active", "1 on the controller", sources.controller.is_active().into());
    scrape.gauge("connections", "Open connections from clients and brokers", sources.limits.connections());
    scrape.gauge("leader_partitions", "Partitions that this broker leads", led);
    scrape.gauge("under_replicated_partitions", "Partitions led here with a replica out of sync", lacking);
    let [under, at] = short_of_replicas(sources);
    scrape.gauge("under_min_isr_partitions", "Partitions led here that are below min.insync.replicas", under);
    scrape.gauge("at_min_isr_partitions", "Partitions led here with just min.insync.replicas in sync", at);
    scrape.gauge(
        "brokers",
        "Live brokers, as the controller last told",
        sources.metadata.view().brokers.len(),
    );
    scrape.gauge("offline_partitions", "Partitions of the cluster with no leader", leaderless);
    let changes = &sources.replicas.isr_counts;
    scrape.counter("isr_shrinks", "Times this broker has taken followers out of an ISR", &changes.shrinks);
    scrape.counter(
        "isr_expansions",
        "Times this broker has taken a follower into an ISR",
        &changes.expansions,
    );

    let mut per_replica = |name, help, count: fn(&Partition) -> &AtomicU64| {
        scrape.counters(
            name,
            help,
            replicas.iter().map(|it| (of_partition(&it.id), count(it).load(Ordering::Relaxed))),
        );
    };
    per_replica("produced_bytes", "Bytes of records appended as the leader", |it| &it.produced_bytes);
    per_replica("fetched_bytes", "Bytes of records sent to consumers", |it| &it.fetched_bytes);
}

fn add_storage(scrape: &mut Scrape, sources: &Sources) {
    let folders = sources.storage.folders();
    let online =
        folders.iter().map(|it| (vec![label("folder", it.path.display())], it.fault.is_none().into()));
    scrape.gauges("data_folder_online", "1 while the log directory is in service", online);
    let offline = sources.storage.offline().into_iter().map(|id| (of_partition(&id), 1));
    scrape.gauges("log_offline", "1 for a log that is damaged or on a failed disk", offline);

    let logs: Vec<_> = folders.iter().flat_map(|folder| &folder.logs).collect();
    let mut per_log = |name, help, value: fn(&Log) -> Option<i64>| {
        scrape.gauges(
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
    per_log("log_last_stable_offset", "The offset below which no transaction is open", |log| {
        Some(log.offsets().last_stable.0)
    });
    per_log("log_compaction_failed", "1 for a log whose last compaction failed", |log| {
        log.compaction_failure().map(|_| 1)
    });
}

fn add_transactions(scrape: &mut Scrape, open: &[transaction::machine::Listed]) {
    scrape.gauge(
        "open_transactions",
        "Transactions that this broker coordinates, and that have not ended",
        open.len(),
    );
    let oldest = open.iter().filter_map(|it| it.started_at).min();
    let age_ms = oldest.map_or(0, |oldest| Timestamp::now().0.saturating_sub(oldest.0).max(0));
    scrape.gauges(
        "oldest_transaction_age_seconds",
        "Since the first of them began",
        [(Labels::new(), age_ms / 1000)],
    );
}

fn add_groups(scrape: &mut Scrape, sources: &Sources, groups: &[Listed], positions: &[Position]) {
    let states = [State::Empty, State::PreparingRebalance, State::CompletingRebalance, State::Stable];
    let in_state =
        |state| (vec![label("state", state)], groups.iter().filter(|it| it.state == state).count() as i64);
    scrape.gauges("groups", "Groups that this broker coordinates", states.map(in_state));

    let labels = |it: &Position| [vec![label("group", &it.group)], of_partition(&it.partition)].concat();
    scrape.gauges(
        "consumer_offset",
        "A group's committed offset",
        positions.iter().map(|it| (labels(it), it.committed.0)),
    );
    let lag = |it: &Position| Some((labels(it), (it.high_watermark?.0 - it.committed.0).max(0)));
    scrape.gauges(
        "consumer_lag",
        "The high watermark less a group's committed offset",
        positions.iter().filter_map(lag),
    );

    let stranded = sources
        .groups
        .stranded()
        .into_iter()
        .map(|(group, count)| (vec![label("group", group)], count as i64));
    scrape.gauges(
        "bridge_stranded_partitions",
        "Partitions of a bridged group that lack their owner",
        stranded,
    );
    let joins = [(Labels::new(), sources.groups.unbridged_joins())];
    scrape.counters("unbridged_joins", "Joins to a group that has old owners and no bridge", joins);
}
