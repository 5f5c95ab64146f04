use super::*;

fn compacted() -> TopicSettings {
    let delete_retention = Duration::from_millis(100);
    TopicSettings {
        compact: true,
        delete: false,
        delete_retention,
        min_cleanable_dirty_ratio: 0.0,
        ..small()
    }
}

fn put(log: &Log, mut builder: BatchBuilder, first: i64, pairs: &[(&str, Option<&str>)]) {
    pairs.iter().zip(first..).for_each(|(&(key, value), at)| builder.push(&record(at, key, value)));
    log.append_replicated(&builder.finish().unwrap()).unwrap();
}

/// Writes the keys `0..keys` over and over, two to a batch.
fn overwrite(log: &Log, offsets: std::ops::Range<i64>, keys: i64) {
    for at in offsets.step_by(2) {
        let [first, second] = [at, at + 1].map(|at| (at % keys).to_string());
        put(
            log,
            BatchBuilder::new(Format::V2, Codec::ALL[at as usize % 5]),
            at,
            &[(&first, Some("v")), (&second, Some("v"))],
        );
    }
    roll(log);
}

#[test]
fn each_key_keeps_its_newest_record_in_every_format_and_codec() {
    for (format, codec) in [Format::V0, Format::V1, Format::V2]
        .into_iter()
        .flat_map(|f| Codec::ALL[..4].iter().map(move |&c| (f, c)))
    {
        let rig = Rig::new(compacted());
        put(
            &rig.log,
            BatchBuilder::new(format, codec),
            0,
            &[("a", Some("0")), ("b", Some("1")), ("a", Some("2")), ("c", Some("3"))],
        );
        put(&rig.log, BatchBuilder::new(format, codec), 4, &[("c", Some("4"))]);
        roll(&rig.log);
        assert!(compact(&rig.log, 0) && !compact(&rig.log, 0));
        let kept =
            [(1, "b"), (2, "a"), (4, "c")].map(|(at, key)| (at, Some(key.into()), Some(at.to_string())));
        assert_eq!(rows(&rig.restart(false).log), kept);
    }
}

#[test]
fn a_tombstone_stays_for_its_time_and_then_goes_with_no_new_writes() {
    let rig = Rig::new(compacted());
    put(&rig.log, plain(), 0, &[("a", Some("0")), ("b", Some("1")), ("a", None)]);
    roll(&rig.log);
    assert!(compact(&rig.log, 5000) && !compact(&rig.log, 5099));
    assert_eq!(offsets(&rig.log), [1, 2]);
    assert_eq!(rig.log.find_timestamp(Timestamp(1002)).unwrap().unwrap().timestamp, Timestamp(1002));
    assert!(compact(&rig.log, 5100));
    assert_eq!(offsets(&rig.log), [1]);
}

#[test]
fn uncommitted_recent_and_unfinished_segments_are_left_alone() {
    let rig = Rig::new(TopicSettings { min_compaction_lag: Duration::from_millis(50), ..compacted() });
    overwrite(&rig.log, 0..10, 1);
    overwrite(&rig.log, 10..20, 1);
    put(&rig.log, plain(), 20, &[("0", Some("v"))]);
    rig.log.set_high_watermark(Offset(8));
    assert!(!compact(&rig.log, 9999));
    rig.log.set_high_watermark(END);
    assert!(compact(&rig.log, 1060));
    assert_eq!(offsets(&rig.log), (9..=20).collect::<Vec<_>>());
    assert!(compact(&rig.log, 1070));
    assert_eq!(offsets(&rig.log), [19, 20]);
}

#[test]
fn the_longest_compaction_lag_reaches_into_an_idle_last_segment() {
    let lag = Some(Duration::from_millis(500));
    let rig =
        Rig::new(TopicSettings { max_compaction_lag: lag, min_cleanable_dirty_ratio: 1.0, ..compacted() });
    put(&rig.log, plain(), 0, &[("a", Some("0")), ("a", Some("1"))]);
    rig.log.set_high_watermark(END);
    assert!(!compact(&rig.log, 1400) && compact(&rig.log, 1600));
    assert_eq!(offsets(&rig.log), [1]);
}

#[test]
fn more_keys_than_the_map_holds_take_more_passes() {
    let rig = Rig::new(compacted());
    overwrite(&rig.log, 0..300, 100);
    let passes = std::iter::from_fn(|| rig.log.compact(Timestamp(0), 1024, &|| false).then_some(())).count();
    assert!(passes > 10);
    assert_eq!(offsets(&rig.log), (200..300).collect::<Vec<_>>());
}

#[test]
fn endless_commits_on_ten_keys_leave_a_bounded_log() {
    let rig = Rig::new(TopicSettings { min_cleanable_dirty_ratio: 0.5, ..compacted() });
    for round in 0..10 {
        overwrite(&rig.log, round * 200..(round + 1) * 200, 10);
        assert!(compact(&rig.log, 0));
        rig.log.trim(Timestamp(0), NEVER).unwrap();
        assert_eq!(offsets(&rig.log).len(), 10);
        assert!(files::names_in(&rig.dir.path().join("t-0")).unwrap().len() < 16);
    }
}

#[test]
fn a_corrupt_log_is_named_and_still_served_while_the_others_shrink() {
    let dir = tempfile::tempdir().unwrap();
    let cleaner_backoff = Duration::from_millis(10);
    let storage = Storage::open(&StorageSettings {
        cleaner_enabled: true,
        cleaner_backoff,
        ..storage_settings(&[dir.path()])
    })
    .unwrap();
    storage.load(ClusterVersion::CURRENT).unwrap();
    let logs = [0, 1].map(|number| storage.get_or_create(&partition(number), true).unwrap());
    logs.iter().for_each(|log| overwrite(log, 0..100, 2));
    edit(&files_in(&dir.path().join("t-0"), "log")[0], |bytes| bytes[70] ^= 1);
    logs.iter().for_each(|log| log.configure(compacted().into(), ClusterVersion::CURRENT));
    eventually("the sound log shrinks", || offsets(&logs[1]) == [98, 99]);
    eventually("the other is named", || {
        matches!(logs[0].compaction_failure(), Some(LogError::Damaged { .. }))
    });
    assert_eq!(rows_of(&bytes_from(&logs[0], Offset(2))).len(), 98);
}

#[test]
fn survivors_more_than_two_billion_offsets_apart_stay_readable() {
    let rig = Rig::new(TopicSettings { index_interval_bytes: 0, ..compacted() });
    let places = [0, 1, 1 << 30, (1 << 31) - 1, 1 << 31, (1 << 32) + 5];
    for at in places {
        put(&rig.log, plain(), at, &[(&at.to_string(), Some("v"))]);
        roll(&rig.log);
    }
    assert!(compact(&rig.log, 0));
    let rig = rig.restart(true);
    assert_eq!(offsets(&rig.log), places);
    assert!(places.iter().all(|&at| rows_of(&bytes_from(&rig.log, Offset(at)))[0].0 == at));
}

#[test]
fn a_live_producers_last_batch_leaves_its_sequence_for_a_new_replica() {
    let (leader, follower) = (Rig::new(compacted()), Rig::new(compacted()));
    put(&leader.log, by(7, 0), 0, &[("a", Some("0")), ("a", Some("1"))]);
    put(&leader.log, plain(), 2, &[("a", Some("2"))]);
    roll(&leader.log);
    assert!(compact(&leader.log, 0));
    follower.log.append_replicated(&bytes_from(&leader.log, Offset(0))).unwrap();
    assert_eq!(offsets(&follower.log), [2]);
    assert!(produce(&follower.log, by(7, 0), 0..2, 0).unwrap().duplicate);
}

#[test]
fn a_crash_at_any_step_of_the_swap_leaves_the_old_segments_or_the_new() {
    let stages = [[".cleaned"; 3], [".swap", ".cleaned", ".cleaned"], [".swap"; 3], ["", ".swap", ".swap"]];
    for (stages, old_ones_deleted) in stages.into_iter().zip([0, 0, 1, 9]).chain([(stages[2], 0)]) {
        let (crashed, done) =
            (Rig::new(compacted()), Rig::new(TopicSettings { segment_bytes: 9999, ..compacted() }));
        [&crashed, &done].iter().for_each(|rig| overwrite(&rig.log, 0..40, 4));
        assert!(compact(&done.log, 0));
        crashed.storage.close().unwrap();
        let old = crashed.files("log");
        for path in old[..old.len() - 1].iter().take(old_ones_deleted) {
            fs::rename(path, path.with_extension("log.deleted")).unwrap();
        }
        for (kind, stage) in ["log", "index", "timeindex"].into_iter().zip(stages) {
            fs::copy(&done.files(kind)[0], old[0].with_extension(format!("{kind}{stage}"))).unwrap();
        }
        let crashed = crashed.restart(false);
        let first = if stages.contains(&".cleaned") { 0 } else { 36 };
        assert_eq!(offsets(&crashed.log), (first..40).collect::<Vec<_>>(), "{stages:?}");
        assert!(["cleaned", "swap", "deleted"].iter().all(|stage| crashed.files(stage).is_empty()));
    }
}
