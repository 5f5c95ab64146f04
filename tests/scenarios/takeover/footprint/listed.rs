//! Every difference between what Kafka leaves and what Ottla does, with its reason.

pub const ABSENT: &str = "(absent)";
/// Any value, if there is one.
const SOME: &str = "(some)";

const UNCOMPRESSED: &str =
    r#"{"cleanup.policy":"compact","compression.type":"uncompressed","segment.bytes":"104857600"}"#;
const AS_PRODUCED: &str =
    r#"{"cleanup.policy":"compact","compression.type":"producer","segment.bytes":"104857600"}"#;

/// Keys, Kafka's value and Ottla's. In a key, `*` stands for anything but `#`.
type Listed = (&'static [&'static str], &'static str, &'static str);

const LISTED: &[Listed] = &[
    // No two clusters have the same addresses, times or random ids.
    (&["*#timestamp", "/brokers/ids/1#port", "/brokers/ids/1#endpoints"], SOME, SOME),
    (&["/cluster/id#id", "meta.properties#cluster.id", "*#topic_id"], SOME, SOME),
    // The client library cannot write null. Kafka only ever lists these parents, and some of its releases leave
    // them empty themselves.
    (&["/brokers/topics/*/partitions", "/brokers/topics/*/partitions/*"], "null", ""),
    (&["/consumers/old", "/consumers/old/offsets", "/consumers/old/offsets/after"], "null", ""),
    // Ottla's registration has its mark, a version that 0.9.0.0 consumers take, and fields that old releases
    // pass over. It goes with the session.
    (&["/brokers/ids/1#ottla", "/brokers/ids/1#listener_security_protocol_map"], ABSENT, SOME),
    (&["/brokers/ids/1#version"], SOME, "2"),
    (&["/brokers/ids/1#endpoints"], ABSENT, SOME),
    (&["/brokers/ids/1#features"], "{}", ABSENT),
    // Version 2 of this ephemeral znode only adds a field for KRaft, and every release reads version 1.
    (&["/controller#version"], "2", "1"),
    (&["/controller#kraftControllerEpoch"], "-1", ABSENT),
    // Ottla cannot tell Kafka's null from the zero bytes that it must mend, and takes a block to be sure.
    (&["/latest_producer_id_block#block_start"], "\"0\"", "\"1000\""),
    (&["/latest_producer_id_block#block_end"], "\"999\"", "\"1999\""),
    // Kafka starts a new epoch when a leader comes back. Ottla does so only if that changes anything.
    (&["/brokers/topics/before/partitions/0/state#controller_epoch"], SOME, "1"),
    (&["/brokers/topics/before/partitions/0/state#leader_epoch"], SOME, "0"),
    // Kafka has had Ottla's value since 0.10.0.1, and takes it before.
    (&["/config/topics/__consumer_offsets#config"], UNCOMPRESSED, AS_PRODUCED),
    // With no Kafka running to ask, 2.4 cannot be told from 2.5, which spells notices anew. They last 15 minutes.
    (&["/kafka-acl-changes/*"], "TransactionalId:x", "TRANSACTIONAL_ID:x"),
    (&["/kafka-acl-changes/*"], "Topic:x", "TOPIC:x"),
    (&["/kafka-acl-extended-changes/*#resourceType"], "\"Group\"", "\"GROUP\""),
    // Files of the release's own that Kafka makes later: once its cleaner is on (0.8), at an epoch's first record
    // (1.1), and when a replica gets its second LeaderAndIsr (2.8).
    (&["cleaner-offset-checkpoint"], ABSENT, "0|0"),
    (&["__consumer_offsets-*/leader-epoch-checkpoint"], "", "0|0 0|1"),
    (&["*/partition.metadata", "*/partition.metadata#*"], ABSENT, SOME),
    // Kafka 3.9 deletes its lock as it stops. Earlier releases leave it, and 3.9 starts on one.
    (&[".lock"], ABSENT, ""),
    // Ottla empties its trash before it stops.
    (&["*-delete", "*-delete/*", "*-delete/*#*"], SOME, ABSENT),
    // Ottla's own files, which Kafka passes over.
    (
        &[
            "ottla-run.json",
            "ottla-log-start-offset-checkpoint",
            "ottla-meta.properties",
            "ottla-meta.properties#*",
        ],
        ABSENT,
        SOME,
    ),
];

fn matches(pattern: &str, key: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == key };
    key.strip_prefix(start).is_some_and(|key| {
        (0..=key.find('#').unwrap_or(key.len())).any(|skipped| matches(rest, &key[skipped..]))
    })
}

pub fn has(key: &str, kafkas: &str, ours: &str) -> bool {
    let fits = |listed: &str, value: &str| listed == value || listed == SOME && value != ABSENT;
    LISTED.iter().any(|(keys, with_kafka, with_ottla)| {
        keys.iter().any(|pattern| matches(pattern, key)) && fits(with_kafka, kafkas) && fits(with_ottla, ours)
    })
}
