//! Log directories that Apache Kafka wrote.

use serde_json::Value;

use super::*;

const RELEASES: [&str; 3] = ["kafka-0.8.2.2", "kafka-0.9.0.1", "kafka-3.8.0"];

fn reference(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference").join(release)
}

fn copy_of(release: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let from = reference(release).join("log-dir/.");
    assert!(std::process::Command::new("cp").arg("-r").arg(from).arg(dir.path()).status().unwrap().success());
    dir
}

fn weblogs(storage: &Storage, number: i32) -> Arc<Log> {
    storage.get(&Topic::new("weblogs").unwrap().partition(number)).unwrap().unwrap()
}

fn recorded(release: &str, number: i32) -> Vec<Value> {
    let lines = fs::read_to_string(reference(release).join("records.jsonl")).unwrap();
    let all = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|row| row["partition"] == number).collect()
}

fn row(value: &Value) -> Row {
    (
        value["offset"].as_i64().unwrap(),
        value["key"].as_str().map(Into::into),
        value["value"].as_str().map(Into::into),
    )
}

fn assert_serves_what_kafka_served(release: &str, dir: &Path) {
    let storage = open(&[dir]);
    assert_eq!(storage.offline(), []);
    for number in 0..3 {
        let (log, recorded) = (weblogs(&storage, number), recorded(release, number));
        assert_eq!(rows(&log), recorded.iter().map(row).collect::<Vec<_>>(), "{release}");
        let aborted = log.aborted_between(Offset(0), END);
        for value in &recorded {
            let (offset, timestamp) = (Offset(row(value).0), value["timestamp"].as_i64());
            assert!(rows_of(&bytes_from(&log, offset)[..]).contains(&row(value)));
            assert_eq!(log.epoch_at(offset).map(|epoch| epoch.0.into()), value["leader_epoch"].as_i64());
            let is_aborted = aborted.iter().any(|entry| (entry.first..entry.last).contains(&offset));
            assert_eq!(is_aborted, value["read_committed"] == false);
            let first_as_late =
                recorded.iter().find(|other| timestamp.is_some() && other["timestamp"].as_i64() >= timestamp);
            let found = log.find_timestamp(Timestamp(timestamp.unwrap_or(0))).unwrap();
            let (found, wanted) =
                (found.map(|found| found.offset.0), first_as_late.map(|other| row(other).0));
            // As in Kafka, the answer can be a transaction's marker.
            assert!(found == wanted || (found == Some(160) && wanted > found), "{found:?} for {wanted:?}");
        }
    }
}

#[test]
fn kafkas_folders_are_served_as_kafka_served_them_with_no_segment_touched() {
    for release in RELEASES {
        let dir = copy_of(release);
        let storage = open(&[dir.path()]);
        assert!(!storage.may_have_lost_tail());
        assert_eq!(weblogs(&storage, 0).topic_id().is_some(), release == "kafka-3.8.0");
        eventually("the trash is emptied", || {
            !files::names_in(dir.path()).unwrap().concat().contains("-delete")
        });
        storage.close().unwrap();
        for name in files::names_in(&reference(release).join("log-dir/weblogs-0")).unwrap() {
            let [theirs, ours] = [reference(release).join("log-dir"), dir.path().into()]
                .map(|root| fs::read(root.join("weblogs-0").join(&name)));
            assert_eq!(theirs.unwrap(), ours.unwrap(), "{release} {name}");
        }
        assert_serves_what_kafka_served(release, dir.path());
    }
}

#[test]
fn everything_but_the_segments_is_rebuilt_when_missing_preallocated_or_garbled() {
    let spoilers: [fn(&Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| edit(path, |bytes| bytes.resize(bytes.len() + 24 * 100, 0)),
        |path| fs::write(path, "garbled").unwrap(),
    ];
    for (release, spoil) in RELEASES.into_iter().flat_map(|release| spoilers.map(|spoil| (release, spoil))) {
        let dir = copy_of(release);
        for name in [".kafka_cleanshutdown", "recovery-point-offset-checkpoint"] {
            fs::remove_file(dir.path().join(name)).unwrap();
        }
        for folder in (0..3).map(|number| dir.path().join(format!("weblogs-{number}"))) {
            let names = files::names_in(&folder).unwrap();
            names
                .iter()
                .filter(|name| !name.ends_with(".log") && *name != "partition.metadata")
                .for_each(|name| spoil(&folder.join(name)));
        }
        assert_serves_what_kafka_served(release, dir.path());
        let transactions = "weblogs-0/00000000000000000160.txnindex";
        let theirs = fs::read(reference(release).join("log-dir").join(transactions));
        assert_eq!(fs::read(dir.path().join(transactions)).ok(), theirs.ok());
    }
}

#[test]
fn kafkas_snapshot_knows_its_producers_last_batches() {
    let dir = copy_of("kafka-3.8.0");
    let storage = open(&[dir.path()]);
    let log = weblogs(&storage, 0);
    let stored = bytes_from(&log, Offset(100));
    let last = batches(&stored).next().unwrap().unwrap();
    let mut again = last.bytes().to_vec();
    again[..8].fill(0);
    let prepared = prepare(again.into(), 9, &log.produce_rules(), Timestamp::now()).unwrap();
    let appended = log.append(prepared, LeaderEpoch(3)).unwrap();
    assert_eq!((appended.duplicate, appended.first), (true, Some(Offset(100))));
}

#[test]
fn a_transaction_whose_marker_is_cut_off_holds_back_the_last_stable_offset() {
    let dir = copy_of("kafka-3.8.0");
    let storage = open(&[dir.path()]);
    let log = weblogs(&storage, 0);
    assert_eq!(log.offsets().last_stable, Offset(172));
    let tail = bytes_from(&log, Offset(160));
    log.truncate_to(Offset(160)).unwrap();
    assert_eq!((log.offsets().last_stable, log.aborted_between(Offset(0), END)), (Offset(150), vec![]));
    log.append_replicated(&tail).unwrap();
    for (high_watermark, stable) in [(160, 150), (161, 161), (171, 161), (172, 172)] {
        log.set_high_watermark(Offset(high_watermark));
        assert_eq!(log.offsets().last_stable, Offset(stable));
    }
    assert_eq!([150, 151].map(|upto| log.aborted_between(Offset(0), Offset(upto)).len()), [0, 1]);
}

#[test]
fn compaction_drops_aborted_records_and_in_time_their_marker() {
    let dir = copy_of("kafka-3.8.0");
    let storage = open(&[dir.path()]);
    let log = weblogs(&storage, 0);
    let settings =
        TopicSettings { compact: true, delete: false, delete_retention: Duration::from_millis(5), ..small() };
    log.configure(settings.into(), ClusterVersion::CURRENT);
    fill(&log, 173, 3);
    roll(&log);
    let markers = || {
        batches(&bytes_from(&log, Offset(0)))
            .filter_map(|b| b.unwrap().marker().unwrap())
            .map(|m| m.committed)
            .collect::<Vec<_>>()
    };
    assert!(compact(&log, 10));
    assert!(offsets(&log).iter().all(|at| !(150..160).contains(at)) && offsets(&log).contains(&161));
    assert_eq!((markers(), log.aborted_between(Offset(0), END).len()), (vec![false, true], 1));
    assert!(compact(&log, 15));
    assert_eq!((markers(), log.aborted_between(Offset(0), END).len()), (vec![true], 0));
}

#[test]
fn an_old_consumer_reads_all_of_a_current_log() {
    let dir = copy_of("kafka-3.8.0");
    let storage = open(&[dir.path()]);
    let log = weblogs(&storage, 2);
    let (mut from, mut seen) = (Offset(0), Vec::new());
    while from < log.offsets().end {
        let repeated = |conversion: Conversion, bytes| {
            assert_eq!(ottla_server::Conversion::repeat(Box::new(conversion)).unwrap(), bytes);
            bytes
        };
        let (pieces, next) =
            log.read_converted(DownConverter::new(0, from, 400, false), END, repeated).unwrap();
        assert!(next > from && pieces.concat().len() <= 400);
        seen.extend(rows_of(&pieces.concat()));
        from = next;
    }
    assert_eq!(seen, rows(&log));
}
