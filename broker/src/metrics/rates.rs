//! The metrics of clients, throttles, and moves between log directories.

use std::sync::atomic::Ordering;

use ottla_operations::metrics::{Scrape, label};

use super::sources::Sources;
use crate::quota::Measure;

pub(super) fn add(scrape: &mut Scrape, sources: &Sources) {
    let busiest = sources.quotas.usages.busiest();
    for (name, help, measure) in [
        ("client_requests", "A client's requests", Measure::Requests),
        ("client_produced_bytes", "Bytes of a client's Produce requests", Measure::ProducedBytes),
        ("client_fetched_bytes", "Bytes of records sent to a client", Measure::FetchedBytes),
        (
            "client_throttled_milliseconds",
            "How long quotas have told a client to wait",
            Measure::ThrottledMillis,
        ),
    ] {
        let totals = busiest.iter().map(|(user, client, totals)| {
            (vec![label("user", user), label("client", client)], totals[measure as usize])
        });
        scrape.counters(name, help, totals);
    }

    let replication = &sources.replicas.throttles;
    let throttles = [
        ("leader", &replication.leader),
        ("follower", &replication.follower),
        ("log-dirs", sources.storage.move_throttle()),
    ];
    let rates =
        throttles.iter().filter_map(|(name, it)| Some((vec![label("throttle", name)], it.rate()? as i64)));
    scrape.gauges("throttle_bytes_per_second", "The rate of each throttle that is set", rates);
    let bytes = throttles.map(|(name, it)| (vec![label("throttle", name)], it.bytes.load(Ordering::Relaxed)));
    scrape.counters("throttled_bytes", "Bytes that have counted against a throttle", bytes);

    let moves = sources.storage.moves().into_iter().map(|it| {
        (
            vec![label("topic", &it.partition.topic), label("partition", it.partition.partition)],
            it.bytes_left as i64,
        )
    });
    scrape.gauges("log_move_remaining_bytes", "What is yet to be copied to another log directory", moves);
}
