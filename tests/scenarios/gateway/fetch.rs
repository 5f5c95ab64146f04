//! Old reads, from logs that Kafka 4 will not convert.

use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{FetchRequest, WriteTxnMarkersRequest};
use ottla_tests::{Client, Kafka, Wire, text, until};
use ottla_wire::envelope::decode_fetch_response;
use ottla_wire::records::{Codec, batches};
use ottla_wire::version::Format;

use super::{Stage, noise, produce, values};
use crate::storage::metrics::metric;
use crate::storage::requests::{append, fetch_request, fetched, records};

fn read(wire: &mut Wire, request: &FetchRequest, version: i16) -> Vec<(i64, Vec<u8>)> {
    wire.send(request, version).unwrap();
    let answer = fetched(wire, version);
    assert_eq!(answer.error_code, 0);
    values(&answer.records.unwrap_or_default())
}

#[test]
fn a_partition_that_is_not_the_first_is_read_though_its_batches_pass_the_limit() {
    let stage = Stage::shared();
    stage.topic("two-large", 2, &[]);
    for partition in [0, 1] {
        let request = produce::request("two-large", partition, noise(Format::V2, Codec::None, 200, 100), -1);
        until("a write", || {
            stage.direct().call(&request, 7).responses[0].partition_responses[0].error_code == 0
        });
    }
    let mut request = fetch_request("two-large", 1, 2000);
    let second = request.topics[0].partitions[0].clone().with_partition(1);
    request.topics[0].partitions.push(second);
    let mut wire = stage.gateway.connect();
    wire.send(&request, 0).unwrap();
    let answer = decode_fetch_response(wire.receive_frame().unwrap().slice(4..), 0).unwrap();
    let counts = answer.responses[0].partitions.iter().map(|it| values(it.records.as_ref().unwrap()).len());
    assert_eq!(counts.collect::<Vec<_>>(), [2000 / 126; 2]);
}

#[test]
fn a_run_of_markers_stalls_no_old_consumer() {
    let stage = Stage::shared();
    stage.topic("markers", 1, &[]);
    let mut wire = stage.gateway.connect();
    let mut write_markers = || {
        let topic =
            WritableTxnMarkerTopic::default().with_name(text("markers")).with_partition_indexes(vec![0]);
        for producer in 0..100 {
            let marker = WritableTxnMarker::default()
                .with_producer_id(producer.into())
                .with_topics(vec![topic.clone()]);
            let marker = marker.with_coordinator_epoch(0).with_producer_epoch(0);
            let answer = wire.call(&WriteTxnMarkersRequest::default().with_markers(vec![marker]), 0);
            assert_eq!(answer.markers[0].topics[0].partitions[0].error_code, 0);
        }
    };
    write_markers();
    let mut reader = stage.gateway.connect();
    assert_eq!(read(&mut reader, &fetch_request("markers", 1, 200), 0), []);
    // The place is remembered, so the next fetch waits at the end and does not read the markers again.
    reader.send(&fetch_request("markers", 1, 200).with_min_bytes(1).with_max_wait_ms(600_000), 0).unwrap();
    append(&mut stage.direct(), "markers", records(1..2));
    assert_eq!(values(&fetched(&mut reader, 0).records.unwrap()), [(101, b"1".to_vec())]);

    write_markers();
    append(&mut stage.direct(), "markers", records(2..3));
    let old = Client::Scala(Kafka::V0_8).at(&stage.gateway.endpoints()).with("fetch.message.max.bytes", 4096);
    let mut consumer = old.consumer("over-markers", "markers");
    consumer.wait_for_records(3);
    assert_eq!(consumer.numbers(), [0, 1, 2]);
}

#[test]
fn a_small_limit_gets_what_fits_of_a_large_batch_and_the_rest_is_kept() {
    let stage = Stage::shared();
    stage.topic("one-large", 1, &[]);
    for (codec, version) in [(Codec::None, 0), (Codec::Snappy, 2), (Codec::Lz4, 3)] {
        let batch = noise(Format::V2, codec, 2000, 100);
        let first = append(&mut stage.direct(), "one-large", batch.clone());
        let (mut wire, mut all) = (stage.gateway.connect(), Vec::new());
        while all.len() < 100 {
            wire.send(&fetch_request("one-large", first + all.len() as i64, 1024), version).unwrap();
            let bytes = fetched(&mut wire, version).records.unwrap();
            assert!((1..=1024).contains(&bytes.len()));
            all.extend(values(&bytes).into_iter().map(|(offset, value)| (offset - first, value)));
        }
        assert!(all[..] == values(&batch)[..all.len()]);
        assert!(metric(&stage.gateway.metrics, "ottla_gateway_held_bytes") >= batch.len() as u64);
        // A client that seeks gets what it asked for, and not what was kept.
        assert_eq!(read(&mut wire, &fetch_request("one-large", 0, 40), version), [(0, b"0".to_vec())]);
    }
}

#[test]
fn zstd_reaches_only_those_who_can_read_it() {
    let stage = Stage::shared();
    stage.topic("zstd", 1, &[]);
    let batch = noise(Format::V2, Codec::Zstd, 5, 100);
    append(&mut stage.direct(), "zstd", batch.clone());
    let mut wire = stage.gateway.connect();
    for version in 0..=11 {
        wire.send(&fetch_request("zstd", 1, 1 << 20), version).unwrap();
        let bytes = fetched(&mut wire, version).records.unwrap();
        let codec = batches(&bytes).next().unwrap().unwrap().header.codec;
        assert_eq!(codec, if version < 10 { Codec::Gzip } else { Codec::Zstd }, "v{version}");
        assert!(values(&bytes).into_iter().map(|(offset, value)| (offset - 1, value)).eq(values(&batch)));
    }
}
