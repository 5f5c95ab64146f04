//! Recovery of a partition's folder after a crash.

use std::fs;

use ottla_broker::config::{Config, Origin, Source};
use ottla_broker::log::Storage;
use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp, Topic};
use ottla_wire::records::{DownConverter, ProduceRules, batches, prepare};
use ottla_wire::version::ClusterVersion;

use crate::Parser;
use crate::records::{resealed, valid_batches};

pub static SEGMENTS: Parser = Parser { name: "segments", run, seeds };

/// The input is cut at this, into these files.
const SEPARATOR: u8 = 0xfd;
const FILES: [&str; 5] = [
    "t-0/00000000000000000000.index",
    "t-0/00000000000000000000.timeindex",
    "t-0/leader-epoch-checkpoint",
    "recovery-point-offset-checkpoint",
    "t-0/00000000000000000000.log",
];

fn run(bytes: &[u8]) {
    let folder = tempfile::tempdir().expect("a folder");
    fs::create_dir(folder.path().join("t-0")).expect("a partition's folder");
    for (name, part) in FILES.iter().zip(bytes.splitn(FILES.len(), |byte| *byte == SEPARATOR)) {
        let part = if name.ends_with(".log") && bytes.len().is_multiple_of(2) {
            resealed(part)
        } else {
            part.into()
        };
        fs::write(folder.path().join(name), part).expect("a file");
    }
    let mut source = Source::default();
    for (key, value) in [
        ("zookeeper.connect", "unused"),
        ("log.cleaner.enable", "false"),
        ("log.dirs", &folder.path().to_string_lossy()),
    ] {
        source.set(key, value, Origin::Override);
    }
    let storage = Storage::open(&Config::parse(&source).expect("settings").storage).expect("a log directory");
    storage.load(ClusterVersion::CURRENT).expect("damage to one log to leave the folder in service");
    let Ok(Some(log)) = storage.get(&Topic::new("t").expect("a name").partition(0)) else { return };
    let offsets = log.offsets();
    assert!(offsets.start <= offsets.high_watermark && offsets.high_watermark <= offsets.end);
    for from in [offsets.start, Offset(offsets.end.0 / 2)] {
        drop(log.read_converted(DownConverter::new(0, from, 1 << 16, true), offsets.end, |it, _| {
            ottla_server::Conversion::repeat(Box::new(it))
        }));
    }
    drop(log.find_timestamp(Timestamp(5)));
}

fn seeds() -> Vec<Vec<u8>> {
    let segment = |sent: Vec<u8>| {
        let format = batches(&sent).next()?.ok()?.header.format;
        let version = if format == ottla_wire::version::Format::V2 { 9 } else { 2 };
        let prepared =
            prepare(sent.into(), version, &ProduceRules { format, ..ProduceRules::default() }, Timestamp(1))
                .ok()?;
        let stored = [0, 3]
            .map(|base| prepared.clone().stamp(Offset(base), LeaderEpoch(1)).map(|it| it.pieces().concat()));
        let index = [5, stored[0].as_ref().ok()?.len() as u32].map(u32::to_be_bytes).concat();
        let log: Vec<u8> = stored.into_iter().flatten().flatten().collect();
        let times = [0u32, 5, 2].map(u32::to_be_bytes).concat();
        Some([&index[..], &times, b"0\n1\n1 0\n", b"0\n1\nt 0 3\n", &log].join(&SEPARATOR))
    };
    valid_batches().into_iter().filter_map(segment).collect()
}
