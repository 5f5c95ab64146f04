use std::path::Path;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::ids::{LeaderEpoch, Offset, ProducerId, Timestamp};
use crate::version::Format::{self, V0, V1, V2};

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: 1, first_sequence: 0 };

type Row = (i64, Option<Vec<u8>>, Option<Vec<u8>>);

fn kinds() -> impl Iterator<Item = (Format, Codec)> {
    let all = [V0, V1, V2].into_iter().flat_map(|format| Codec::ALL.map(|codec| (format, codec)));
    all.filter(|&(format, codec)| format == V2 || codec != Codec::Zstd)
}

fn record(offset: i64, value: &[u8]) -> Record<'_> {
    let timestamp = Some(Timestamp(NOW.0 + offset));
    Record { offset: Offset(offset), timestamp, key: Some(b"k"), value: Some(value), ..Record::default() }
}

fn batch(mut builder: BatchBuilder, offsets: impl IntoIterator<Item = i64>) -> Bytes {
    for offset in offsets {
        builder.push(&record(offset, format!("value {offset}").as_bytes()));
    }
    builder.finish().unwrap()
}

fn ten(format: Format, codec: Codec) -> Bytes {
    batch(BatchBuilder::new(format, codec), 0..10)
}

fn visit<T>(bytes: &[u8], mut see: impl FnMut(&BatchHeader, Record<'_>) -> T) -> Vec<T> {
    let mut seen = Vec::new();
    for batch in batches(bytes).map(Result::unwrap).filter(|batch| !batch.header.control) {
        batch.verify().unwrap();
        seen.extend(batch.records().unwrap().iter().map(|record| see(&batch.header, record.unwrap())));
    }
    seen
}

fn rows(bytes: &[u8]) -> Vec<Row> {
    visit(bytes, |_, record| (record.offset.0, record.key.map(Vec::from), record.value.map(Vec::from)))
}

fn offsets(bytes: &[u8]) -> Vec<i64> {
    visit(bytes, |_, record| record.offset.0)
}

fn store(bytes: Bytes, version: i16, rules: &ProduceRules, base: i64) -> Result<Vec<u8>, RecordError> {
    Ok(prepare(bytes, version, rules, NOW)?.stamp(Offset(base), LeaderEpoch(3))?.pieces().concat())
}

fn fetch(stored: &[u8], version: i16, from: i64, limit: usize) -> Converted {
    let mut converter = DownConverter::new(version, Offset(from), limit, version >= 3);
    converter.feed(stored).unwrap();
    converter.finish()
}

/// Makes a v2 batch's checksum right again, so that damage gets past it.
fn reseal(bytes: &mut [u8]) {
    let crc = crc32c::crc32c(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
}

fn reference(release: &str, partition: i64) -> (Vec<u8>, Vec<Value>) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference").join(release);
    let folder = std::fs::read_dir(root.join(format!("log-dir/weblogs-{partition}"))).unwrap();
    let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    files.sort();
    let lines = std::fs::read_to_string(root.join("records.jsonl")).unwrap();
    let expected = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let log = files.iter().flat_map(|path| std::fs::read(path).unwrap()).collect();
    (log, expected.filter(|row| row["partition"] == partition).collect())
}

#[test]
fn kafkas_logs_read_as_its_own_consumers_read_them() {
    let text = |bytes: Option<&[u8]>| json!(bytes.map(|bytes| std::str::from_utf8(bytes).unwrap()));
    for release in ["kafka-0.8.2.2", "kafka-0.9.0.1", "kafka-3.8.0"] {
        for partition in 0..3 {
            let (log, expected) = reference(release, partition);
            let found = visit(&log, |header, record| {
                let headers = record.headers.iter().map(|(name, value)| [text(Some(name)), text(value)]);
                json!({"offset": record.offset, "key": text(record.key), "value": text(record.value),
                    "timestamp": record.timestamp, "codec": header.codec.to_string(),
                    "leader_epoch": header.leader_epoch, "headers": headers.collect::<Vec<_>>()})
            });
            assert_eq!(found.len(), expected.len());
            for (found, expected) in found.iter().zip(&expected) {
                for (field, value) in found.as_object().unwrap() {
                    assert_eq!(expected.get(field).unwrap_or(value), value, "{release} {expected}");
                }
            }
        }
    }
}

#[test]
fn plain_batches_rebuild_to_kafkas_very_bytes_and_its_markers_are_read() {
    let mut markers = Vec::new();
    for release in ["kafka-0.8.2.2", "kafka-3.8.0"] {
        let (log, _) = reference(release, 0);
        for batch in batches(&log).map(Result::unwrap).filter(|batch| batch.header.codec == Codec::None) {
            let mut builder = BatchBuilder::like(&batch.header);
            batch.records().unwrap().iter().for_each(|record| builder.push(&record.unwrap()));
            assert_eq!(builder.finish().unwrap(), batch.bytes());
            markers.extend(batch.marker().unwrap().map(|marker| marker.committed));
        }
    }
    assert_eq!(markers, [false, true]);
}

#[test]
fn every_fetch_version_reads_kafkas_log_from_every_offset_at_any_size() {
    let (log, _) = reference("kafka-3.8.0", 1);
    let all = rows(&log);
    for (version, limit) in [(0, 300), (1, 5000), (2, 450), (3, 1), (4, 1), (9, 1 << 20)] {
        let (mut next, mut seen) = (0, Vec::new());
        while seen.len() < all.len() {
            let got = fetch(&log, version, next, limit);
            assert!(version >= 3 || got.bytes.len() <= limit);
            assert!(batches(&got.bytes).all(|batch| Contents::of(&batch.unwrap().header).suits(version)));
            assert!(got.next_offset.0 > next, "v{version} stalls at {next}");
            seen.extend(rows(&got.bytes));
            next = got.next_offset.0;
        }
        assert_eq!(seen, all, "v{version}");
    }
}

#[test]
fn any_format_and_codec_is_stored_in_any_other() {
    for ((from, sent), (format, codec)) in kinds().flat_map(|from| kinds().map(move |to| (from, to))) {
        let rules = ProduceRules { format, codec: Some(codec), ..ProduceRules::default() };
        let stored = store(ten(from, sent), if from == V2 { 7 } else { 2 }, &rules, 100).unwrap();
        let expected: Vec<_> =
            rows(&ten(V2, Codec::None)).into_iter().map(|(o, k, v)| (o + 100, k, v)).collect();
        assert_eq!(rows(&stored), expected, "{from:?} {sent} to {format:?} {codec}");
        visit(&stored, |header, record| {
            assert_eq!((header.format, header.codec), (format, codec));
            assert_eq!(header.leader_epoch, (format == V2).then_some(LeaderEpoch(3)));
            let created = Timestamp(NOW.0 + record.offset.0 - 100);
            assert_eq!(record.timestamp, (from.min(format) > V0).then_some(created));
        });
    }
}

#[test]
fn a_current_batch_is_stored_without_copying_its_records() {
    let sent = ten(V2, Codec::Lz4);
    let prepared = prepare(sent.clone(), 9, &ProduceRules::default(), NOW).unwrap();
    let stamped = prepared.stamp(Offset(5), LeaderEpoch(1)).unwrap();
    assert_eq!(stamped.pieces()[1].as_ptr(), sent[HEADER_BYTES..].as_ptr());
    assert_eq!(stamped.headers().map(|header| header.last_offset).collect::<Vec<_>>(), [Offset(14)]);
}

#[test]
fn log_append_time_replaces_the_producers_timestamps_for_every_reader() {
    for (format, codec) in kinds().filter(|&(format, _)| format > V0) {
        let rules =
            ProduceRules { format, timestamp_type: TimestampType::LogAppendTime, ..Default::default() };
        let stored = store(ten(V2, codec), 7, &rules, 0).unwrap();
        for bytes in [&stored[..], &fetch(&stored, 2, 0, 1 << 20).bytes] {
            let seen = visit(bytes, |header, record| (header.timestamp_type, record.timestamp));
            assert_eq!(seen, [(TimestampType::LogAppendTime, Some(NOW)); 10]);
        }
    }
}

#[test]
fn an_unset_largest_timestamp_is_filled_in() {
    let mut sent = ten(V2, Codec::Snappy).to_vec();
    sent[35..43].fill(0xff);
    reseal(&mut sent);
    let stored = store(sent.into(), 3, &ProduceRules::default(), 0).unwrap();
    assert_eq!(visit(&stored, |header, _| header.max_timestamp)[0], Some(Timestamp(NOW.0 + 9)));
}

#[test]
fn inner_offsets_that_are_all_zero_are_numbered_in_order() {
    for (format, codec) in [V0, V1].into_iter().flat_map(|f| [(f, Codec::None), (f, Codec::Gzip)]) {
        let sent = batch(BatchBuilder::new(format, codec), [0, 0, 0]);
        assert_eq!(offsets(&store(sent, 2, &ProduceRules::default(), 4).unwrap()), [4, 5, 6]);
    }
}

#[test]
fn an_old_set_of_small_messages_may_be_larger_than_the_message_limit() {
    let rules = ProduceRules { max_batch_bytes: 200, ..ProduceRules::default() };
    let stored = store(batch(BatchBuilder::new(V0, Codec::None), 0..50), 0, &rules, 0).unwrap();
    assert_eq!(offsets(&stored), (0..50).collect::<Vec<_>>());
    assert!(batches(&stored).all(|batch| batch.unwrap().header.size <= 200));
}

#[test]
fn wrong_records_get_kafkas_error_codes() {
    use ResponseError::*;
    let usual = ProduceRules::default();
    let plain = ten(V2, Codec::None);
    let v2 = || BatchBuilder::new(V2, Codec::None);
    let edited = |at: usize, byte: u8, sealed: bool| {
        let mut bytes = plain.to_vec();
        bytes[at] = byte;
        if sealed {
            reseal(&mut bytes);
        }
        Bytes::from(bytes)
    };
    let mut buffer = Vec::new();
    let headers = Headers::encode(&[("a", None)], &mut buffer);
    let with_headers = build(V2, Codec::None, [Record { headers, ..record(0, b"v") }]).unwrap();
    let keyless = build(V1, Codec::Gzip, [record(0, b"v"), Record::default()]).unwrap();
    let cases = [
        (edited(70, b'!', false), 3, usual, CorruptMessage),
        (plain.slice(..80), 3, usual, CorruptMessage),
        (Bytes::new(), 3, usual, InvalidRecord),
        (edited(60, 9, true), 3, usual, InvalidRecord),
        (batch(v2(), 1..3), 3, usual, InvalidRecord),
        ([&plain[..], &plain].concat().into(), 3, usual, InvalidRecord),
        (ten(V1, Codec::None), 3, usual, InvalidRecord),
        (batch(v2().with_producer(Some(PRODUCER)).in_transaction(true), 0..1), 3, usual, InvalidRecord),
        (batch(v2().in_transaction(false), 0..1), 3, usual, InvalidRecord),
        (keyless, 2, ProduceRules { compacted: true, ..usual }, InvalidRecord),
        (plain.clone(), 3, ProduceRules { max_batch_bytes: 100, ..usual }, MessageTooLarge),
        (plain.clone(), 3, ProduceRules { timestamp_after_max_ms: 8, ..usual }, InvalidTimestamp),
        (ten(V2, Codec::Zstd), 6, usual, UnsupportedCompressionType),
        (ten(V2, Codec::Zstd), 7, ProduceRules { zstd: false, ..usual }, UnsupportedCompressionType),
        (with_headers, 3, ProduceRules { format: V1, ..usual }, UnsupportedForMessageFormat),
        (
            batch(v2().with_producer(Some(PRODUCER)), 0..1),
            3,
            ProduceRules { format: V0, ..usual },
            UnsupportedForMessageFormat,
        ),
    ];
    for (index, (bytes, version, rules, code)) in cases.into_iter().enumerate() {
        assert_eq!(store(bytes, version, &rules, 0).unwrap_err().code(), code, "case {index}");
    }
}

#[test]
fn decompression_stops_at_its_bound() {
    let frame = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap();
    let bomb = frame.repeat(MAX_DECOMPRESSED_BYTES / (1 << 20) + 1);
    assert_eq!(Codec::Zstd.decompress(&bomb, V2), Err(RecordError::DecompressedTooLarge));
    let wrapper = build(V0, Codec::Lz4, [record(0, &vec![0; 1 << 20])]).unwrap();
    let rules = ProduceRules::default();
    assert_eq!(store(wrapper.repeat(129).into(), 0, &rules, 0), Err(RecordError::DecompressedTooLarge));
    let claims_4_gib = b"\xff\xff\xff\xff\x0f\0";
    assert_eq!(Codec::Snappy.decompress(claims_4_gib, V2), Err(RecordError::Decompress(Codec::Snappy)));
}

#[test]
fn snappy_is_read_raw_and_framed_and_lz4_as_the_library_frames_it() {
    let plain: Vec<u8> =
        (0..200_000u32).map(|n| if n < 99_999 { n as u8 } else { fastrand::u8(..) }).collect();
    let raw = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
    assert!(Codec::Snappy.decompress(&raw, V2).unwrap() == plain);
    for codec in Codec::ALL {
        let mut packed = Vec::new();
        codec.compress(&plain, V2, Fate::Stored, &mut packed).unwrap();
        assert!(codec.decompress(&packed, V2).unwrap() == plain);
    }
    let info = lz4_flex::frame::FrameInfo::new().block_checksums(true).content_checksum(true);
    let mut encoder =
        lz4_flex::frame::FrameEncoder::with_frame_info(info.content_size(Some(200_000)), Vec::new());
    std::io::Write::write_all(&mut encoder, &plain).unwrap();
    let framed = encoder.finish().unwrap();
    assert!(Codec::Lz4.decompress(&framed, V2).unwrap() == plain);
    assert!(Codec::Lz4.decompress(&framed[..framed.len() - 8], V2).is_err(), "no end mark");
}

#[test]
fn format_v0_gets_the_old_lz4_framing_and_v1_the_standard_one() {
    let (log, _) = reference("kafka-0.9.0.1", 0);
    let kafkas = batches(&log).map(Result::unwrap).find(|batch| batch.header.codec == Codec::Lz4).unwrap();
    let stored = ten(V2, Codec::Lz4);
    assert_eq!(fetch(&stored, 0, 0, 9999).bytes[26..33], kafkas.bytes()[26..33]);
    let standard = fetch(&stored, 2, 0, 9999).bytes;
    let mut inner = Vec::new();
    std::io::Read::read_to_end(&mut lz4_flex::frame::FrameDecoder::new(&standard[34..]), &mut inner).unwrap();
    assert_eq!(offsets(&inner).len(), 10);
}

#[test]
fn an_old_fetch_in_the_middle_of_a_batch_starts_at_its_offset() {
    for codec in Codec::ALL {
        assert_eq!(offsets(&fetch(&ten(V2, codec), 0, 5, 9999).bytes), [5, 6, 7, 8, 9]);
    }
}

#[test]
fn an_old_fetch_gets_past_emptied_and_control_batches() {
    let first = BatchHeader::parse(&ten(V2, Codec::Gzip)).unwrap().unwrap();
    let emptied = BatchBuilder::like(&first).finish().unwrap();
    let control =
        batch(BatchBuilder::new(V2, Codec::None).with_producer(Some(PRODUCER)).in_transaction(true), [10]);
    let mut converter = DownConverter::new(0, Offset(2), 100, false);
    for (stored, next) in
        [(emptied, 10), (control, 11), (batch(BatchBuilder::new(V2, Codec::None), [11]), 12)]
    {
        converter.feed(&stored).unwrap();
        assert_eq!(converter.wants(), Some(Offset(next)));
    }
    assert_eq!(offsets(&converter.finish().bytes), [11]);
}

#[test]
fn a_batch_that_fits_only_as_stored_still_arrives_and_a_larger_one_is_cut() {
    // Zstd finds this repeat, which is too far back for gzip.
    let value = std::iter::repeat_with(|| fastrand::u8(..)).take(40_000).collect::<Vec<_>>().repeat(2);
    let stored = build(V2, Codec::Zstd, [record(0, &value)]).unwrap();
    let got = fetch(&stored, 0, 0, stored.len());
    assert!(got.bytes.len() > stored.len());
    assert!(rows(&got.bytes) == rows(&stored));
    let cut = fetch(&stored, 0, 0, 1000);
    assert_eq!((cut.bytes, cut.next_offset), (got.bytes.slice(..1000), Offset(0)));
}

#[test]
fn conversion_gives_no_new_checksum_to_damaged_bytes() {
    let mut damaged = batch(BatchBuilder::new(V2, Codec::None), 10..20).to_vec();
    damaged[72] ^= 1;
    let stored = [&ten(V2, Codec::None)[..], &damaged].concat();
    assert_eq!(fetch(&stored, 0, 0, 9999).next_offset, Offset(10));
    let refused = DownConverter::new(0, Offset(10), 9999, false).feed(&stored);
    assert!(matches!(refused, Err(RecordError::Checksum { .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_input_is_refused_or_stored_readably(
        (format, codec) in proptest::sample::select(kinds().collect::<Vec<_>>()),
        edits in proptest::collection::vec((any::<usize>(), prop_oneof![any::<u8>(), Just(0xff), Just(0x7f)]), 1..4),
        log_format in proptest::sample::select(vec![V0, V1, V2]),
    ) {
        let mut bytes = batch(BatchBuilder::new(format, codec), 0..if format < V2 && codec == Codec::None { 1 } else { 4 }).to_vec();
        for (at, byte) in edits {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        if format == V2 {
            reseal(&mut bytes);
        } else {
            let crc = libdeflater::crc32(&bytes[16..]);
            bytes[12..16].copy_from_slice(&crc.to_be_bytes());
        }
        for version in [0, 2, 4] {
            let _refused_or_not = DownConverter::new(version, Offset(1), 150, false).feed(&bytes);
        }
        let rules = ProduceRules { format: log_format, ..ProduceRules::default() };
        if let Ok(stored) = store(bytes.into(), if format == V2 { 7 } else { 0 }, &rules, 50) {
            let found = offsets(&stored);
            prop_assert!(!found.is_empty() && found.iter().copied().eq(50..50 + found.len() as i64));
        }
    }
}

#[test]
fn a_consumer_gets_the_same_bytes_whether_or_not_conversions_are_shared() {
    for (codec, version) in Codec::ALL.into_iter().flat_map(|codec| [0, 2, 3, 4].map(|it| (codec, it))) {
        let stored = [0..10, 10..11, 15..40].map(|range| batch(BatchBuilder::new(V2, codec), range)).concat();
        for (from, limit) in
            [0, 3, 10, 12].into_iter().flat_map(|from| [1, 150, 400, 9999].map(|it| (from, it)))
        {
            let mut shared = DownConverter::new(version, Offset(from), limit, version >= 3).sharing("t-0");
            shared.feed(&stored).unwrap();
            assert_eq!(
                shared.finish(),
                fetch(&stored, version, from, limit),
                "{codec} v{version} {from} {limit}"
            );
        }
    }
}

#[test]
fn a_damaged_batch_is_refused_though_its_sound_self_was_shared() {
    let mut stored = ten(V2, Codec::Gzip).to_vec();
    let feed = |stored: &[u8]| DownConverter::new(0, Offset(0), 9999, false).sharing("t-1").feed(stored);
    feed(&stored).unwrap();
    *stored.last_mut().unwrap() ^= 1;
    assert!(matches!(feed(&stored), Err(RecordError::Checksum { .. })));
}

#[test]
fn a_wrapper_names_what_is_wrong_with_a_message_inside_it() {
    for (format, other, least) in [(V0, V1, 14), (V1, V0, 22)] {
        let message = |format, codec| batch(BatchBuilder::new(format, codec), 0..1).to_vec();
        let sound = message(format, Codec::None);
        let after_a_sound_one = |second: &[u8]| {
            let (header, mut wrapper) =
                (BatchHeader { codec: Codec::Gzip, ..BatchHeader::blank(format) }, vec![]);
            build::write_batch(&header, &[&sound, second].concat(), Fate::Stored, &mut wrapper).unwrap();
            let records = batches(&wrapper).next().unwrap().unwrap().records()?;
            records.iter().try_fold(0, |count, record| record.map(|_| count + 1))
        };
        let changed = |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();

        assert_eq!(after_a_sound_one(&sound), Ok(2));
        for nested in [message(other, Codec::None), message(V2, Codec::None), message(format, Codec::Gzip)] {
            assert_eq!(after_a_sound_one(&nested), Err(RecordError::Nested));
        }
        for length in 1..sound.len() {
            assert_eq!(after_a_sound_one(&sound[..length]), Err(RecordError::CutShort));
        }
        for length in [i32::MIN, -1, 0, least - 1] {
            assert_eq!(
                after_a_sound_one(&changed(8, &length.to_be_bytes())),
                Err(RecordError::Length(length))
            );
        }
        assert_eq!(after_a_sound_one(&changed(16, &[3])), Err(RecordError::UnknownFormat(3)));
        assert_eq!(after_a_sound_one(&changed(17, &[7])), Err(RecordError::UnknownCodec(7)));
        let damaged = after_a_sound_one(&changed(sound.len() - 1, b"!"));
        assert!(matches!(damaged, Err(RecordError::Checksum { .. })));
    }
}
