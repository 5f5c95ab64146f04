use super::*;

#[test]
fn logs_spread_over_the_folders_and_a_full_one_takes_only_its_own_offline() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let paths = [dirs[0].path(), dirs[1].path()];
    let storage = open(&paths);
    storage.lost_tail_recorded().unwrap();
    let (sender, reports) = std::sync::mpsc::channel();
    storage.on_failure(move |partitions| sender.send(partitions).unwrap());
    let logs = [0, 1, 2, 3].map(|number| storage.get_or_create(&partition(number), true).unwrap());
    let segment = paths[0].join("t-0/00000000000000000000.log");
    fs::remove_file(&segment).unwrap();
    std::os::unix::fs::symlink("/dev/full", &segment).unwrap();

    let error = produce(&logs[0], plain(), 0..1, 0).unwrap_err();
    assert!(error.to_string().contains("No space left on device"), "{error}");
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), [[partition(0), partition(2)]]);
    assert!(storage.get_or_create(&partition(2), true).is_err());
    fill(&logs[1], 3, 0);
    storage.get_or_create(&partition(4), false).unwrap();
    assert!(paths[1].join("t-4").is_dir());
    storage.close().unwrap();
    assert_eq!(paths.map(|path| path.join(".kafka_cleanshutdown").exists()), [false, true]);
    fs::remove_file(&segment).unwrap();
    assert!(open(&paths).may_have_lost_tail());
}

#[test]
fn while_a_folder_cannot_be_listed_no_empty_log_stands_in_for_one_in_it() {
    let (dir, not_a_folder) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    assert!(matches!(Storage::open(&storage_settings(&[not_a_folder.path()])), Err(OpenError::NoLogDir(_))));
    let storage = open(&[not_a_folder.path(), dir.path()]);
    assert!(storage.get_or_create(&partition(0), false).is_err());
    assert!(storage.get_or_create(&partition(0), true).is_ok());
}

#[test]
fn folders_of_another_broker_or_cluster_or_with_the_same_partition_are_refused() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let paths = [dirs[0].path(), dirs[1].path()];
    let reopen = || Storage::open(&storage_settings(&paths));
    reopen().unwrap().claim(BrokerId(1), Some("a"), Release::CURRENT).unwrap();
    assert_eq!(reopen().unwrap().identity(), (Some(BrokerId(1)), Some("a".into())));
    for (broker, cluster) in [(2, "a"), (1, "b")] {
        assert!(matches!(
            reopen().unwrap().claim(BrokerId(broker), Some(cluster), Release::CURRENT),
            Err(OpenError::Foreign { .. })
        ));
    }
    assert!(matches!(
        Storage::open(&storage_settings(&[paths[0], &paths[0].join(".")])),
        Err(OpenError::Locked(_))
    ));
    paths.iter().for_each(|path| fs::create_dir(path.join("t-0")).unwrap());
    assert!(matches!(reopen().unwrap().load(ClusterVersion::CURRENT), Err(OpenError::Twice(..))));
    fs::write(paths[1].join("meta.properties"), "\u{feff}broker.id = 2 \r\nversion=0\r\n").unwrap();
    assert!(matches!(
        reopen().unwrap().claim(BrokerId(1), None, Release::CURRENT),
        Err(OpenError::Foreign { .. })
    ));
    fs::write(paths[1].join("meta.properties"), "version=1\nnode.id=1\n").unwrap();
    assert!(matches!(reopen(), Err(OpenError::Kraft(_))));
}

#[test]
fn a_data_folder_that_has_vanished_is_not_made_again() {
    let rig = Rig::new(small());
    fs::remove_dir_all(rig.dir.path()).unwrap();
    assert!(rig.storage.get_or_create(&partition(1), true).is_err());
    assert!(rig.storage.check().is_err() && !rig.dir.path().exists());
}

#[test]
fn a_topic_made_again_inherits_nothing_even_through_a_crash() {
    let rig = Rig::new(small());
    fill(&rig.log, 60, 0);
    rig.log.advance_start(Offset(50)).unwrap();
    checkpoint(&rig.log);
    rig.storage.delete(&partition(0)).unwrap();
    assert!(matches!(produce(&rig.log, plain(), 60..61, 0), Err(LogError::Closed)));
    // A sync of the old log may be under way.
    eventually("the name to be free", || rig.storage.get_or_create(&partition(0), true).is_ok());
    fill(&rig.storage.get_or_create(&partition(0), true).unwrap(), 9, 0);
    assert_eq!(rows(&rig.restart(false).log), expected(0..9));
}

#[test]
fn the_longest_topic_name_can_be_deleted_and_a_log_set_aside_keeps_its_files() {
    let rig = Rig::new(small());
    let long = Topic::new(&"x".repeat(249)).unwrap().partition(1000);
    rig.storage.get_or_create(&long, true).unwrap();
    rig.storage.delete(&long).unwrap();
    rig.storage.set_aside(&partition(0)).unwrap();
    let names = || files::names_in(rig.dir.path()).unwrap().concat();
    eventually("the trash is emptied", || !names().contains("xxx"));
    assert!(names().contains("-stray") && rig.storage.logs().is_empty());
}

#[test]
fn the_background_threads_flush_and_checkpoint() {
    let dir = tempfile::tempdir().unwrap();
    let soon = Duration::from_millis(10);
    let settings = StorageSettings { recovery_checkpoint_interval: soon, ..storage_settings(&[dir.path()]) };
    let storage = Storage::open(&settings).unwrap();
    storage.load(ClusterVersion::CURRENT).unwrap();
    let log = storage.get_or_create(&partition(0), true).unwrap();
    log.configure(
        TopicSettings { flush_interval: Some(soon), ..TopicSettings::default() }.into(),
        ClusterVersion::CURRENT,
    );
    for end in [3, 6] {
        fill(&log, end, 0);
        for name in ["recovery-point-offset-checkpoint", "replication-offset-checkpoint"] {
            eventually(name, || {
                fs::read_to_string(dir.path().join(name))
                    .is_ok_and(|text| text == format!("0\n1\nt 0 {end}\n"))
            });
        }
    }
}
