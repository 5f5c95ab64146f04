use super::*;

fn trim(log: &Log, now: i64) -> i64 {
    log.trim(Timestamp(now), NEVER).unwrap();
    log.offsets().start.0
}

fn bases(log: &Log) -> Vec<i64> {
    log.state.lock().segments.iter().map(|segment| segment.base.0).collect()
}

#[test]
fn a_segment_goes_once_its_newest_record_is_too_old_and_committed() {
    let rig = Rig::new(TopicSettings { retention: Some(Duration::from_millis(100)), ..small() });
    fill(&rig.log, 90, 0);
    let bases = bases(&rig.log);
    assert_eq!(trim(&rig.log, 1100 + bases[1] - 1), 0);
    assert_eq!(trim(&rig.log, 1100 + bases[1]), bases[1]);
    rig.log.set_high_watermark(Offset(bases[3] - 3));
    assert_eq!(trim(&rig.log, 9999), bases[2]);
    rig.log.set_high_watermark(END);
    assert_eq!([trim(&rig.log, 9999), trim(&rig.log, 9999)], [90, 90]);
    let rig = rig.restart(false);
    assert_eq!(
        (rig.log.offsets().start, rig.files("log").len(), rig.files("snapshot").len()),
        (Offset(90), 1, 1)
    );
}

#[test]
fn retention_by_size_leaves_at_least_that_size() {
    let rig = Rig::new(TopicSettings { retention: None, retention_bytes: Some(1500), ..small() });
    fill(&rig.log, 150, 0);
    let start = trim(&rig.log, 0);
    assert!((1500..2500).contains(&rig.log.size()));
    assert_eq!(rows(&rig.log), expected(start..150));
    assert!(matches!(
        rig.log.read(Offset(start - 1), END, 1, Oversize::Whole),
        Err(LogError::OutOfRange { .. })
    ));
}

#[test]
fn records_without_timestamps_age_with_their_file_and_nothing_goes_before_the_settings_arrive() {
    let rig = Rig::new(small());
    rig.log.append_replicated(&numbered(BatchBuilder::new(Format::V0, Codec::None), 0..60)).unwrap();
    rig.log.set_high_watermark(END);
    rig.storage.close().unwrap();
    fs::File::open(&rig.files("log")[0]).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let storage = open(&[rig.dir.path()]);
    let log = storage.get(&partition(0)).unwrap().unwrap();
    assert_eq!(trim(&log, Timestamp::now().0), 0);
    log.configure(small().into(), ClusterVersion::CURRENT);
    let second = bases(&log)[1];
    assert_eq!(trim(&log, Timestamp::now().0), second);
}

#[test]
fn a_start_that_was_advanced_hides_records_from_every_look_up_and_outlasts_a_crash() {
    let rig = Rig::new(TopicSettings { retention: None, ..small() });
    fill(&rig.log, 90, 0);
    assert!(matches!(rig.log.advance_start(Offset(91)), Err(LogError::OutOfRange { .. })));
    assert_eq!([40, 5].map(|start| rig.log.advance_start(Offset(start)).unwrap().0), [40, 40]);
    rig.storage.save_starts().unwrap();
    let rig = rig.restart(false);
    rig.log.set_high_watermark(END);
    assert_eq!(rig.log.find_timestamp(Timestamp(0)).unwrap().unwrap().offset, Offset(40));
    let listed = |before| {
        rig.log.offsets_before(before, 9, Offset(90)).unwrap().iter().map(|at| at.0).collect::<Vec<_>>()
    };
    let all = bases(&rig.log);
    assert_eq!(listed(Before::Latest), [90, 84, 63, 42, 40]);
    assert_eq!((listed(Before::Earliest), listed(Before::Time(Timestamp(5)))), (vec![40], vec![]));
    assert_eq!((trim(&rig.log, 0), bases(&rig.log)), (40, all[1..].to_vec()));
}

#[test]
fn a_segment_rolls_by_age() {
    let rig = Rig::new(TopicSettings { segment_age: Duration::from_millis(10), ..TopicSettings::default() });
    fill(&rig.log, 30, 0);
    assert_eq!(bases(&rig.log), [0, 12, 24]);
}

#[test]
fn on_a_full_disk_the_same_segments_go_before_the_logs_are_opened() {
    let settings = Arc::new(TopicSettings { retention: Some(Duration::from_millis(100)), ..small() });
    // The time, the high watermark, whether the topic is known, and where the log then starts.
    for (now, committed, is_known, start) in [
        (1120, 90, true, 0),
        (1121, 90, true, 21),
        (9999, 60, true, 42),
        (9999, 90, true, 90),
        (9999, 90, false, 0),
    ] {
        let rig = Rig::at(tempfile::tempdir().unwrap(), settings.clone());
        fill(&rig.log, 90, 0);
        let dir = rig.kill();
        let marks = format!("0\n1\nt 0 {committed}\n");
        fs::write(dir.path().join("replication-offset-checkpoint"), marks).unwrap();
        let disk = FullDisk { dir: dir.path().into(), names: vec!["t-0".into()] };
        disk.free_expired(|_| is_known.then(|| settings.clone()), ClusterVersion::CURRENT, Timestamp(now));

        let rig = Rig::at(dir, settings.clone());
        assert_eq!((rig.log.offsets().start, rig.log.offsets().end), (Offset(start), Offset(90)));
        fill(&rig.log, 93, 0);
        assert_eq!(rows(&rig.log), expected(start..93));
    }
}
