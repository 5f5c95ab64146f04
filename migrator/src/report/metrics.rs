//! Every metric's name, meaning and value.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_operations::metrics::{Histogram, Labels, Scrape, label};

use super::board::{Board, Watched};
use super::word;

/// One that is not known is left out.
type Values = Vec<(Labels, Option<i64>)>;

/// What this instance of `dual-commit` has written to one store.
#[derive(Default)]
pub struct Written {
    pub offsets: AtomicU64,
    /// From hearing of a commit in the other store.
    pub delay: Histogram,
}

#[derive(Default)]
pub struct Copied {
    pub to_kafka: Written,
    pub to_zookeeper: Written,
}

pub fn scrape(board: &Board, copied: Option<&Copied>) -> Scrape {
    let mut scrape = Scrape::new("ottla_migrator");
    scrape.add_process();
    ottla_zk_schema::session::add_metrics(&mut scrape);
    scrape.gauge(
        "stores_readable",
        "1 if the last reading reached both stores",
        board.health().is_ok().into(),
    );
    let read_at = board.read_at.map(|time| (Labels::new(), time.0 / 1000));
    scrape.gauges("last_reading_seconds", "When the groups were last read", read_at);

    let mut per_group = |name, help, values: fn(&Watched) -> Values| {
        // What is left from before a failure is no longer known to be true.
        let groups = board.groups.iter().filter(|_| board.failure.is_none());
        let series = groups.flat_map(|(group, watched)| {
            let known = values(watched).into_iter();
            known.filter_map(move |(labels, value)| {
                Some(([vec![label("group", group)], labels].concat(), value?))
            })
        });
        scrape.gauges(name, help, series);
    };
    per_group("group_phase", "1 for the group's phase", |it| {
        it.outcome
            .group
            .iter()
            .map(|group| (vec![label("phase", word(&group.shown_phase()))], Some(1)))
            .collect()
    });
    per_group("group_lag", "Records that the group has yet to read, by each store", |it| {
        let both = [("zookeeper", it.latest.zookeeper_lag), ("kafka", it.latest.kafka_lag)];
        both.map(|(store, lag)| (vec![label("store", store)], lag)).into()
    });
    per_group("group_drift", "Records between the two stores' offsets", |it| {
        vec![(Labels::new(), it.latest.drift)]
    });
    per_group("group_members", "Consumers of each kind", |it| {
        let both = it
            .outcome
            .group
            .iter()
            .flat_map(|group| [("old", &group.old_members), ("new", &group.new_members)]);
        both.map(|(kind, members)| (vec![label("kind", kind)], Some(members.len() as i64))).collect()
    });
    per_group("group_finding", "1 for each kind of error or warning that status would show", |it| {
        let kinds: BTreeSet<_> = it.outcome.plan.findings.iter().map(|finding| finding.kind).collect();
        let labels = kinds
            .into_iter()
            .map(|kind| vec![label("kind", kind.name()), label("severity", word(&kind.severity()))]);
        labels.map(|labels| (labels, Some(1))).collect()
    });

    if let Some(Copied { to_kafka, to_zookeeper }) = copied {
        let both =
            [("kafka", to_kafka), ("zookeeper", to_zookeeper)].map(|(to, it)| (vec![label("to", to)], it));
        let offsets = both.iter().map(|(labels, it)| (labels.clone(), it.offsets.load(Ordering::Relaxed)));
        scrape.counters("mirrored_offsets", "Offsets written by dual-commit", offsets);
        let delays = both.map(|(labels, it)| (labels, &it.delay));
        scrape.histograms(
            "mirror_delay_seconds",
            "From hearing of a commit until the other store has it",
            delays,
        );
    }
    scrape
}
