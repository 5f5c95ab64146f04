use super::*;

/// 90 records, of which the first 30 are synced, in a folder that the cluster knows of.
fn partly_synced() -> Rig {
    let rig = Rig::new(small());
    rig.storage.lost_tail_recorded().unwrap();
    rig.log.folder().unwrap().agenda.stop();
    fill(&rig.log, 30, 0);
    rig.log.flush().unwrap();
    checkpoint(&rig.log);
    fill(&rig.log, 90, 1);
    rig
}

fn damage_of(storage: &Storage) -> String {
    assert_eq!(storage.offline(), [partition(0)]);
    let error = storage.get_or_create(&partition(0), true).unwrap_err();
    assert!(matches!(error, LogError::Damaged { .. }), "{error}");
    error.to_string()
}

#[test]
fn a_write_torn_at_any_byte_is_cut_and_counts_as_no_loss() {
    let next = numbered(plain(), 90..93);
    let mut rig = partly_synced();
    for length in (1..next.len()).step_by(7) {
        edit(rig.files("log").last().unwrap(), |bytes| bytes.extend(&next[..length]));
        rig = rig.restart(false);
        assert_eq!(rows(&rig.log), expected(0..90));
        assert!(!rig.storage.may_have_lost_tail());
    }
    assert_eq!(rig.log.end_of_epoch(LeaderEpoch(0)), Some((LeaderEpoch(0), Offset(30))));
    fill(&rig.log, 99, 2);
    assert_eq!(rows(&rig.restart(true).log), expected(0..99));
}

#[test]
fn only_a_reboot_without_a_clean_stop_may_lose_the_tail_and_that_is_kept_until_recorded() {
    let rig = Rig::new(small());
    assert!(rig.storage.may_have_lost_tail(), "a new folder may stand in for a lost disk");
    rig.storage.lost_tail_recorded().unwrap();
    rig.storage.close().unwrap();
    reboot(rig.dir.path());
    let rig = rig.restart(false).restart(false);
    assert!(!rig.storage.may_have_lost_tail());
    reboot(rig.dir.path());
    let rig = rig.restart(false).restart(true);
    assert!(rig.storage.may_have_lost_tail());
    rig.storage.lost_tail_recorded().unwrap();
    assert!(!rig.restart(false).storage.may_have_lost_tail());
}

#[test]
fn after_a_reboot_the_log_ends_before_the_first_unsynced_damage_or_hole() {
    let spoilers: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[200..300].fill(0), |bytes| bytes.truncate(200), Vec::clear];
    for spoil in spoilers {
        let rig = partly_synced();
        edit(&rig.files("log")[2], spoil);
        reboot(rig.dir.path());
        let rig = rig.restart(false);
        let end = rig.log.offsets().end.0;
        assert!((30..60).contains(&end), "{end}");
        assert_eq!(rows(&rig.log), expected(0..end));
        fill(&rig.log, 70, 2);
        assert_eq!(rows(&rig.restart(false).log), expected(0..70));
    }
}

#[test]
fn damage_that_no_crash_explains_takes_the_log_offline_and_cuts_nothing() {
    // Before the recovery point after a reboot, and after it with none.
    for (segment, rebooted) in [(1, true), (2, false)] {
        let rig = partly_synced();
        let files = rig.files("log");
        let sound = fs::read(&files[segment]).unwrap();
        edit(&files[segment], |bytes| bytes[70] ^= 1);
        let before: Vec<_> = files.iter().map(|path| fs::read(path).unwrap()).collect();
        let dir = rig.kill();
        if rebooted {
            reboot(dir.path());
        }
        for _ in 0..2 {
            let storage = open(&[dir.path()]);
            assert!(damage_of(&storage).contains("is damaged at byte 0: a batch carries the checksum"));
            fill(&storage.get_or_create(&partition(1), true).unwrap(), 3, 0);
            storage.close().unwrap();
        }
        assert_eq!(files.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(), before);
        fs::write(&files[segment], sound).unwrap();
        assert_eq!(rows(&Rig::at(dir, small().into()).log), expected(0..90));
    }
}

#[test]
fn a_committed_last_batch_that_has_rotted_is_no_torn_write() {
    let rig = partly_synced();
    checkpoint(&rig.log);
    edit(rig.files("log").last().unwrap(), |bytes| *bytes.last_mut().unwrap() ^= 1);
    damage_of(&open(&[rig.kill().path()]));
}

#[test]
fn damage_found_while_serving_is_reported_and_outlasts_a_restart() {
    let rig = partly_synced().restart(true);
    let (sender, reports) = std::sync::mpsc::channel();
    rig.storage.on_failure(move |partitions| sender.send(partitions).unwrap());
    rig.log.verify(Offset(0), 1 << 20).unwrap();
    edit(&rig.files("log")[0], |bytes| bytes[300] ^= 1);
    assert!(rig.log.verify(Offset(0), 1 << 20).is_err());
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), [[partition(0)]]);
    assert!(matches!(produce(&rig.log, plain(), 90..91, 1), Err(LogError::Damaged { .. })));
    rig.storage.close().unwrap();
    damage_of(&open(&[rig.dir.path()]));

    // The last resort that the manual gives: the rest of that segment is given up.
    let LogError::Damaged { path, position, .. } = rig.log.check().unwrap_err() else { panic!("no damage") };
    edit(&path, |bytes| bytes.truncate(position as usize));
    assert_eq!(rows(&Rig::at(rig.kill(), small().into()).log), expected((0..9).chain(21..90)));
}

#[test]
fn a_wrong_index_neither_hides_records_nor_condemns_the_log() {
    let rig = partly_synced().restart(true);
    let index = &rig.files("index")[0];
    let sound = fs::read(index).unwrap();
    for position in [[0, 0, 0, 9], sound[sound.len() - 4..].try_into().unwrap()] {
        edit(index, |bytes| bytes[4..8].copy_from_slice(&position));
        for from in (0..30).step_by(3) {
            assert_eq!(rows_of(&bytes_from(&rig.log, Offset(from))), expected(from..90));
        }
    }
}

#[test]
fn a_missing_segment_or_partition_counts_as_a_loss_and_a_deleted_one_does_not() {
    let stopped = || {
        let rig = partly_synced();
        rig.storage.close().unwrap();
        (rig.files("log").pop().unwrap(), rig.kill())
    };
    let (last_segment, dir) = stopped();
    fs::remove_file(last_segment).unwrap();
    assert!(open(&[dir.path()]).may_have_lost_tail());

    let (_, dir) = stopped();
    fs::remove_dir_all(dir.path().join("t-0")).unwrap();
    assert!(open(&[dir.path()]).may_have_lost_tail());

    let rig = partly_synced();
    rig.storage.delete(&partition(0)).unwrap();
    assert!(!open(&[rig.kill().path()]).may_have_lost_tail());
}
