use ottla_wire::version::Release;

use super::*;

#[test]
fn every_offset_is_found_below_every_bound_warm_and_after_any_restart() {
    let mut rig = Rig::new(small());
    fill(&rig.log, 90, 0);
    assert!(rig.files("log").len() > 2);
    assert_eq!((rig.log.read_is_cached(Offset(0)), rig.log.read_is_cached(Offset(89))), (false, true));
    for cleanly in [false, true, false] {
        for (from, upto) in
            (0..90).flat_map(|from| [(from, 90), (from, from / 3 * 3 + 3), (from, from / 3 * 3)])
        {
            let slice = rig.log.read(Offset(from), Offset(upto), 1 << 20, Oversize::Whole).unwrap();
            let found = slice.map(|slice| rows_of(&slice.to_bytes().unwrap())).unwrap_or_default();
            assert_eq!(found.first().map(|row| row.0), (from < upto).then_some(from / 3 * 3));
            assert!(found.iter().all(|row| row.0 < upto));
        }
        rig = rig.restart(cleanly);
        assert_eq!(rows(&rig.log), expected(0..90));
    }
    assert!(matches!(rig.log.read(Offset(91), END, 1, Oversize::Whole), Err(LogError::OutOfRange { .. })));
}

#[test]
fn an_index_longer_than_a_page_finds_offsets_and_times() {
    let rig = Rig::new(TopicSettings { index_interval_bytes: 0, ..TopicSettings::default() });
    fill(&rig.log, 6000, 0);
    for at in (0..6000).step_by(37) {
        let slice = rig.log.read(Offset(at), END, 1, Oversize::Whole).unwrap().unwrap();
        slice.warm().unwrap();
        assert_eq!(rows_of(&slice.to_bytes().unwrap())[0].0, at / 3 * 3);
        assert_eq!(rig.log.find_timestamp(Timestamp(1000 + at)).unwrap().unwrap().offset, Offset(at));
    }
    assert_eq!(rig.log.find_timestamp(Timestamp(7000)).unwrap(), None);
    assert_eq!(rig.log.max_timestamp().unwrap().unwrap().offset, Offset(5999));
}

#[test]
fn a_first_batch_over_the_limit_is_sent_whole_cut_or_not_at_all() {
    let rig = Rig::new(small());
    fill(&rig.log, 6, 0);
    let size =
        |limit, oversize| rig.log.read(Offset(0), END, limit, oversize).unwrap().map(|slice| slice.size());
    let one = numbered(plain(), 0..3).len();
    assert_eq!(
        [Oversize::Whole, Oversize::Partial, Oversize::Skip].map(|o| size(10, o)),
        [Some(one), Some(10), None]
    );
    assert_eq!(size(one + 10, Oversize::Skip), Some(one));
}

#[test]
fn a_follower_holds_the_leaders_bytes_across_gaps_of_any_size() {
    let rig = Rig::new(small());
    let far = 1 << 33;
    let sent = [0..2, 7..9, far..far + 2].map(|offsets| numbered(plain(), offsets)).concat();
    assert_eq!(rig.log.append_replicated(&[&sent[..], &sent[..70]].concat()).unwrap(), Offset(far + 2));
    assert!(matches!(
        rig.log.append_replicated(&numbered(plain(), [far + 1])),
        Err(LogError::Overlap { .. })
    ));
    let rig = rig.restart(false);
    assert_eq!(bytes_from(&rig.log, Offset(0)), sent);
    assert_eq!(rows_of(&bytes_from(&rig.log, Offset(9))), expected(far..far + 2));
}

#[test]
fn a_follower_that_starts_inside_a_batch_takes_all_of_it() {
    let rig = Rig::new(small());
    rig.log.restart_at(Offset(51)).unwrap();
    rig.log.append_replicated(&numbered(plain(), 50..53)).unwrap();
    assert_eq!(rows(&rig.restart(false).log), expected(50..53));
}

#[test]
fn truncation_takes_whole_batches_with_their_epochs_and_spoils_slices() {
    let rig = Rig::new(small());
    fill(&rig.log, 30, 1);
    fill(&rig.log, 90, 4);
    let mut rig = rig.restart(true);
    let slice = rig.log.read(Offset(60), END, 99, Oversize::Whole).unwrap().unwrap();
    assert_eq!(rig.log.truncate_to(Offset(31)).unwrap(), Offset(30));
    assert!(!slice.is_intact());
    assert_eq!(
        (rig.log.latest_epoch(), rig.log.offsets().high_watermark),
        (Some(LeaderEpoch(1)), Offset(30))
    );
    assert_eq!(rig.log.max_timestamp().unwrap().unwrap().offset, Offset(29));
    fill(&rig.log, 40, 5);
    rig.log.begin_epoch(LeaderEpoch(6));
    assert_eq!(rig.log.last_record_epoch(), Some(LeaderEpoch(5)));
    rig.storage.lost_tail_recorded().unwrap();
    for cleanly in [false, true] {
        rig = rig.restart(cleanly);
        assert!(!rig.storage.may_have_lost_tail());
        assert_eq!(rows(&rig.log), expected(0..40));
        assert_eq!(rig.log.end_of_epoch(LeaderEpoch(4)), Some((LeaderEpoch(1), Offset(30))));
    }
}

#[test]
fn a_retry_is_a_duplicate_after_any_restart_but_not_after_its_truncation() {
    let mut rig = Rig::new(small());
    for first in (0..60).step_by(3) {
        produce(&rig.log, by(9, first as i32), first..first + 3, 0).unwrap();
    }
    for cleanly in [false, true, false] {
        rig = rig.restart(cleanly);
        let again = produce(&rig.log, by(9, 45), 0..3, 0).unwrap();
        assert_eq!((again.duplicate, again.first, again.next), (true, Some(Offset(45)), Offset(48)));
        let older = produce(&rig.log, by(9, 3), 3..6, 0).unwrap();
        assert_eq!((older.duplicate, older.first, older.next), (true, None, Offset(60)));
        assert!(matches!(produce(&rig.log, by(9, 61), 0..3, 0), Err(LogError::Sequence(_))));
    }
    rig.log.truncate_to(Offset(45)).unwrap();
    assert!(produce(&rig.log, by(9, 42), 0..3, 0).unwrap().duplicate);
    assert!(!produce(&rig.log, by(9, 45), 45..48, 0).unwrap().duplicate);
    assert_eq!(offsets(&rig.log), (0..48).collect::<Vec<_>>());
}

#[test]
fn an_old_cluster_version_gets_its_own_format_and_no_newer_files() {
    for (release, format, time_indexes) in
        [(Release::old(9, 0), Format::V0, false), (Release::old(10, 1), Format::V1, true)]
    {
        let dir = tempfile::tempdir().unwrap();
        let storage = Storage::open(&storage_settings(&[dir.path()])).unwrap();
        storage.load(ClusterVersion::of(release)).unwrap();
        let log = storage.get_or_create(&partition(0), true).unwrap();
        log.configure(small().into(), ClusterVersion::of(release));
        log.begin_epoch(LeaderEpoch(1));
        for first in (0..60).step_by(3) {
            produce(&log, BatchBuilder::new(Format::V2, Codec::ALL[first as usize % 4]), first..first + 3, 1)
                .unwrap();
        }
        assert!(batches(&bytes_from(&log, Offset(0))).all(|batch| batch.unwrap().header.format == format));
        storage.close().unwrap();
        let names = files::names_in(&dir.path().join("t-0")).unwrap();
        let allowed = |name: &String| {
            name.ends_with(".log") || name.ends_with(if time_indexes { "index" } else { ".index" })
        };
        assert!(names.iter().all(allowed), "{names:?}");
        assert_eq!(rows(&Rig::at(dir, small().into()).log), expected(0..60));
    }
}

#[test]
fn flush_messages_makes_a_flush_due() {
    let rig = Rig::new(TopicSettings { flush_messages: Some(5), ..TopicSettings::default() });
    fill(&rig.log, 4, 0);
    assert!(!rig.log.flush_is_due());
    fill(&rig.log, 5, 0);
    assert!(rig.log.flush_is_due());
    rig.log.flush().unwrap();
    assert!(!rig.log.flush_is_due());
}
