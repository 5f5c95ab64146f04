//! Faults that others have had in converting for old clients.

use std::{fs, thread};

use ottla_tests::{Cluster, Port, Program, until};
use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::{BatchBuilder, Codec, Headers, Record, batches, build};
use ottla_wire::version::Format;

use super::metrics::metric;
use super::requests::{append, contents, fetch, fetch_request, fetched, numbered, produce_at, records};

#[test]
fn old_requests_get_old_formats_from_the_right_offset() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[]);
    let mut wire = cluster.broker(1).connect();
    let compressed =
        |codec, numbers| numbered(BatchBuilder::new(Format::V2, codec), numbers, Timestamp::now());

    append(&mut wire, "t", records(0..10));
    assert_eq!(
        contents(&fetch(&mut wire, 0, "t", 5, 9999))[0],
        (5, b"5".into()),
        "from the middle of a batch"
    );

    let mut buffer = Vec::new();
    let headers = Headers::encode(&[("name", Some(b"value")), ("name", None)], &mut buffer);
    append(
        &mut wire,
        "t",
        build(Format::V2, Codec::None, [Record { value: Some(b"whole"), headers, ..Record::default() }])
            .unwrap(),
    );
    assert_eq!(contents(&fetch(&mut wire, 0, "t", 10, 9999)), [(10, b"whole".into())]);

    append(&mut wire, "t", compressed(Codec::Lz4, 11..20));
    let lz4_checksums =
        [(0, 32), (2, 40)].map(|(version, at)| fetch(&mut wire, version, "t", 11, 9999).records.unwrap()[at]);
    assert_eq!(lz4_checksums, [0x1a, 0x82], "the old framing in format v0, and the standard one in v1");

    assert_eq!(produce_at(6, &mut wire, "t", compressed(Codec::Zstd, 20..900), 60_000).error_code, 76);
    let zstd = compressed(Codec::Zstd, 20..900);
    append(&mut wire, "t", zstd.clone());
    for (version, codec) in [(0, Codec::Gzip), (3, Codec::Gzip), (9, Codec::Gzip), (10, Codec::Zstd)] {
        let mut next = 20;
        while next < 900 {
            // Enough for the batch as it is stored, and too little for it in an old format.
            let answer = fetch(&mut wire, version, "t", next, zstd.len() as i32);
            assert_eq!(
                batches(answer.records.as_ref().unwrap()).next().unwrap().unwrap().header.codec,
                codec
            );
            assert_eq!(contents(&answer)[0].0, next);
            next += contents(&answer).len() as i64;
        }
    }

    let mut all_at_zero = BatchBuilder::new(Format::V1, Codec::Gzip);
    [b"a", b"b", b"c"].iter().for_each(|value| {
        all_at_zero.push(&Record { offset: Offset(0), value: Some(*value), ..Record::default() })
    });
    assert_eq!(produce_at(2, &mut wire, "t", all_at_zero.finish().unwrap(), 60_000).base_offset, 900);
    assert_eq!(
        contents(&fetch(&mut wire, 11, "t", 900, 9999)),
        [(900, b"a".into()), (901, b"b".into()), (902, b"c".into())]
    );
}

#[test]
fn after_a_restart_only_what_a_consumer_cannot_read_is_converted() {
    let port = Port::reserve();
    let mut cluster = Cluster::single(Program::Ottla, &[("ottla.metrics.listener", &port.address())]);
    cluster.create_topic("t", 1, 1, &[]);
    let broker = cluster.broker(1);
    let (plain, zstd) = (records(0..10), BatchBuilder::new(Format::V2, Codec::Zstd));
    for batch in [plain.clone(), plain.clone(), numbered(zstd, 0..10, Timestamp::now())] {
        append(&mut broker.connect(), "t", batch);
    }
    broker.stop();
    broker.restart();
    let mut wire = broker.connect();
    until("a leader", || fetch(&mut wire, 11, "t", 0, 1).error_code == 0);
    let converted = || metric(&port, r#"ottla_converted_bytes_total{side="fetch"}"#);

    assert_eq!(contents(&fetch(&mut wire, 4, "t", 0, 2 * plain.len() as i32)).len(), 20);
    assert_eq!(converted(), 0);
    let all = fetch(&mut wire, 4, "t", 0, 1 << 20);
    let codecs = batches(all.records.as_ref().unwrap()).map(|batch| batch.unwrap().header.codec);
    assert_eq!(Vec::from_iter(codecs), [Codec::None, Codec::None, Codec::Gzip]);
    assert!(converted() > 0);
}

#[test]
fn fifty_large_old_fetches_at_once_stay_within_the_memory_budget() {
    const FETCH_BYTES: i32 = 8 << 20;
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    // Each of glibc's arenas keeps what was freed in it, and how many come into use is the scheduler's choice.
    cluster.broker(1).set_variable("MALLOC_ARENA_MAX", "1");
    cluster.broker(1).stop();
    cluster.broker(1).restart();
    cluster.create_topic("t", 1, 1, &[]);
    let broker = cluster.broker(1);
    let value = |offset: i64| vec![offset as u8; 100_000];
    for first in (0..100).step_by(5) {
        let values: Vec<_> = (first..first + 5).map(value).collect();
        let batch = values.iter().map(|value| Record { value: Some(value), ..Record::default() });
        append(&mut broker.connect(), "t", build(Format::V2, Codec::None, batch).unwrap());
    }
    let status = format!("/proc/{}/status", broker.process().id());
    let peak_mib = || {
        let status = fs::read_to_string(&status).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    };
    let before = peak_mib();

    // All ask before any reads, so that nothing but the budget keeps 400 MiB of answers from piling up.
    let mut wires: Vec<_> = (0..50).map(|_| broker.connect()).collect();
    wires.iter_mut().for_each(|wire| wire.send(&fetch_request("t", 0, FETCH_BYTES), 0).unwrap());
    assert_eq!(
        contents(&fetch(&mut broker.connect(), 11, "t", 99, 1)).len(),
        5,
        "current clients do not queue behind them"
    );
    thread::scope(|scope| {
        for wire in &mut wires {
            scope.spawn(|| {
                let found = contents(&fetched(wire, 0));
                assert_eq!(found.len(), 83);
                assert!(found.into_iter().zip(0..).all(|(record, offset)| record == (offset, value(offset))));
            });
        }
    });
    let growth = peak_mib() - before;
    eprintln!("peak memory grew by {growth} MiB");
    // Beside the budget, each connection may have a piece in hand, a stored batch, and the room to convert it.
    assert!(growth < 64 + 50 * 2, "the budget is 64 MiB, and the peak grew by {growth} MiB");
}
