//! Record batches, the framings of their codecs, and the records of the internal topics.

use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp};
use ottla_wire::offsets_topic::Entry;
use ottla_wire::offsets_topic::consumer_protocol::{Assignment, Subscription};
use ottla_wire::records::{
    Codec, DownConverter, Fate, Headers, ProduceRules, Record, batches, build, prepare,
};
use ottla_wire::version::Format;

use crate::Parser;

pub static BATCHES: Parser = Parser { name: "batches", run: convert, seeds: valid_batches };
pub static CODECS: Parser = Parser { name: "codecs", run: decompress, seeds: valid_framings };
pub static OFFSETS: Parser = Parser { name: "offsets", run: read_entry, seeds: valid_entries };

const FORMATS: [Format; 3] = [Format::V0, Format::V1, Format::V2];

/// With its checksums put right, or nearly all damage would stop there.
pub fn resealed(bytes: &[u8]) -> Vec<u8> {
    let (mut sealed, mut start) = (bytes.to_vec(), 0);
    for header in batches(bytes).flatten().map(|batch| batch.header) {
        let batch = &mut sealed[start..start + header.size];
        let (at, sum) = match header.format {
            Format::V2 => (17, crc32c::crc32c(&batch[21..])),
            _ => (12, libdeflater::crc32(&batch[16..])),
        };
        batch[at..at + 4].copy_from_slice(&sum.to_be_bytes());
        start += header.size;
    }
    sealed
}

/// Whatever a producer gets into a log must be readable there, by consumers of every age.
fn convert(bytes: &[u8]) {
    let bytes = resealed(bytes);
    for version in [0, 2, 4] {
        drop(DownConverter::new(version, Offset(0), 200, false).feed(&bytes));
    }
    for (format, version) in FORMATS.into_iter().flat_map(|format| [(format, 2), (format, 9)]) {
        let rules = ProduceRules { format, ..ProduceRules::default() };
        let Ok(prepared) = prepare(bytes.clone().into(), version, &rules, Timestamp(1)) else { continue };
        let stored = prepared.stamp(Offset(50), LeaderEpoch(1)).expect("offsets for it").pieces().concat();
        let mut converter = DownConverter::new(0, Offset(50), usize::MAX, true);
        converter.feed(&stored).expect("a conversion");
        assert_eq!(contents(&converter.finish().bytes), contents(&bytes));
        assert_eq!(contents(&stored), contents(&bytes));
    }
}

type Pair = (Option<Vec<u8>>, Option<Vec<u8>>);

fn contents(bytes: &[u8]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    for batch in batches(bytes).map(|batch| batch.expect("a batch")) {
        batch.verify().expect("its checksum");
        let records = batch.records().expect("its records");
        pairs.extend(
            records
                .iter()
                .map(|it| it.expect("a record"))
                .map(|it| (it.key.map(Vec::from), it.value.map(Vec::from))),
        );
    }
    pairs
}

pub fn valid_batches() -> Vec<Vec<u8>> {
    let mut buffer = Vec::new();
    let headers = Headers::encode(&[("name", Some(b"value"))], &mut buffer);
    let record = Record {
        key: Some(b"key"),
        value: Some(&[7; 40]),
        timestamp: Some(Timestamp(5)),
        ..Record::default()
    };
    let records = [record, Record { value: None, ..record }, Record { headers, ..record }];
    let all = FORMATS.into_iter().flat_map(|format| Codec::ALL.map(|codec| build(format, codec, records)));
    all.flatten().map(Vec::from).collect()
}

/// The first byte chooses the codec and the format.
fn decompress(bytes: &[u8]) {
    let Some((choice, packed)) = bytes.split_first() else { return };
    drop(Codec::ALL[usize::from(*choice) % 5].decompress(packed, FORMATS[usize::from(*choice) / 5 % 3]));
}

fn valid_framings() -> Vec<Vec<u8>> {
    let pack = |choice: u8| {
        let (codec, format) = (Codec::ALL[usize::from(choice % 5)], FORMATS[usize::from(choice / 5)]);
        let mut packed = vec![choice];
        codec.compress(&b"some words, ".repeat(20), format, Fate::Stored, &mut packed).ok().map(|()| packed)
    };
    (0..15).filter_map(pack).collect()
}

/// The first byte is the length of the key.
fn read_entry(bytes: &[u8]) {
    let Some((key, value)) =
        bytes.split_first().and_then(|(length, rest)| rest.split_at_checked((*length).into()))
    else {
        return;
    };
    drop((
        Entry::decode(key, Some(value)),
        ottla_wire::transactions_topic::Entry::decode(key, Some(value)),
        Subscription::decode(value),
        Subscription::owned(value),
        Assignment::decode(value),
    ));
}

fn valid_entries() -> Vec<Vec<u8>> {
    let keys: [&[u8]; 3] = [b"\x05\0\0\0\x01x", b"\x0c\0\x01\0\x01g\0\x01t\0\0\0\0", b"\x05\0\x02\0\x01g"];
    let entry = |key: &[u8], version: u8| [key, &[0, version], &[0, 0, 0, 1].repeat(4), &[0; 40]].concat();
    keys.into_iter().flat_map(|key| (0..5).map(move |version| entry(key, version))).collect()
}
