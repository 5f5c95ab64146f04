//! Where Ottla means to answer otherwise than Kafka.

#[derive(Debug)]
pub struct Difference {
    /// The first cell of its row in `docs/compatibility.md`.
    pub row: &'static str,
    /// A line of the test's report, in which `*` stands for any text.
    pub line: &'static str,
}

impl Difference {
    pub fn covers(&self, line: &str) -> bool {
        let mut parts = self.line.split('*');
        let start = parts.next().and_then(|first| line.strip_prefix(first));
        let rest = start.and_then(|start| parts.try_fold(start, |rest, part| Some(rest.split_once(part)?.1)));
        rest.is_some()
    }
}

pub const fn row(row: &'static str, line: &'static str) -> Difference {
    Difference { row, line }
}

pub const DELIBERATE: &[Difference] = &[
    row("Requests that are not served", "ApiVersions, any: .api_keys[*] is missing"),
    row("Requests that are not served", "ApiVersions, any: .finalized_features_epoch is -1"),
    row("Listing old transactions", "ListTransactions, old ones: .transaction_states[*] is missing"),
    row("Software names", "ApiVersions, a wrong software name: "),
    row("Cut-off or empty records", "Produce, half a batch: *error_code is 2,"),
    row("Cut-off or empty records", "Produce, no records: *error_code is 87, and 0"),
    row("Refused writes", "Produce, *log_start_offset is -1, and 0"),
    row("Refused writes", "Produce, no key in a compacted topic: *record_errors[*] is missing"),
    row("Repeated batches", "Produce, its first again: *log_append_time_ms is -1"),
    row("zstd for old consumers", "Fetch, zstd: *error_code is 0, and 76"),
    row("zstd for old consumers", "Fetch, zstd: *high_watermark is 3, and -1"),
    row("zstd for old consumers", "Fetch, zstd: .records_read[*and missing"),
    row("Converted fetches", "Fetch, from the start: .records_read[5] is *and missing"),
    row("Converted fetches", "Fetch, a limit below one record: .records_read[*] is missing"),
    row("Refused fetches", "Fetch, *aborted_transactions is [], and None"),
    row("Topic ids in Metadata v10 and v11", "Metadata, by id: .brokers"),
    row("Topic ids in Metadata v10 and v11", "Metadata, by id: .cluster_id"),
    row("Topic ids in Metadata v10 and v11", "Metadata, by id: .controller_id"),
    row("Group names at v0", "OffsetCommit, * group name: *error_code is 24"),
    row("Group names at v0", "OffsetFetch, after * group name: *error_code is 24"),
    row(
        "Group names at v0",
        "OffsetFetch, after a slash in the group name: *committed_offset is -1, and 100",
    ),
    row("A topic named twice", "CreateTopics, wrong: .topics[twice again] is missing"),
    row("Described settings", "DescribeConfigs, *is_default is true, and false"),
    row("Described settings", "DescribeConfigs, some of a topic: *[retention.ms].synonyms[log.retention."),
    row(
        "Unknown config operations",
        "IncrementalAlterConfigs, an unknown operation: *error_code is 42, and -1",
    ),
    row("Quotas that would not work", "AlterClientQuotas, a rate of zero: *error_code is 42, and 0"),
    row("Quotas that would not work", "AlterClientQuotas, mutations: *error_code is 42, and 0"),
    row("Requests from a controller", "LeaderAndIsr, a deposed controller: *] is missing"),
    row("Requests from a controller", "LeaderAndIsr, an earlier life of the broker: *] is missing"),
    row("Requests from a controller", "LeaderAndIsr, the same again: *error_code is 0, and 11"),
];
