use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

struct Disks {
    dirs: [TempDir; 2],
}

impl Disks {
    fn new() -> Self {
        Self { dirs: [(); 2].map(|()| tempfile::tempdir().unwrap()) }
    }

    fn open(&self, settings: &TopicSettings) -> (Arc<Storage>, Arc<Log>) {
        let storage = open(&[self.dirs[0].path(), self.dirs[1].path()]);
        let log = storage.get_or_create(&partition(0), true).unwrap();
        log.configure(settings.clone().into(), ClusterVersion::CURRENT);
        (storage, log)
    }

    /// The folders on one disk, with no random part.
    fn folders(&self, disk: usize) -> Vec<String> {
        let mut names = files::names_in(self.dirs[disk].path()).unwrap();
        names.retain(|name| name.starts_with("t-"));
        names
            .iter()
            .map(|name| {
                name.split_once('.').map_or(name.clone(), |(start, rest)| format!("{start}{}", &rest[32..]))
            })
            .collect()
    }

    fn await_only_on(&self, disk: usize) {
        eventually("the move", || self.folders(disk) == ["t-0"] && self.folders(1 - disk).is_empty());
    }
}

#[test]
fn a_log_that_is_written_truncated_compacted_and_trimmed_as_it_moves_to_and_fro_keeps_its_records() {
    let (disks, settings) =
        (Disks::new(), TopicSettings { retention_bytes: Some(40_000), compact: true, ..small() });
    let (storage, log) = disks.open(&settings);
    let id = uuid::Uuid::new_v4();
    log.set_topic_id(id).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for turn in 1..=12 {
        storage.move_throttle().set((turn % 2 == 0).then_some(500_000));
        storage.move_log(&partition(0), disks.dirs[turn as usize % 2].path()).unwrap();
        for step in (0..).take_while(|step| *step < 20 || !storage.moves().is_empty()) {
            let end = log.offsets().end.0;
            match random.u8(..20) {
                0 => drop(log.truncate_to(Offset((end - 25).max(log.offsets().start.0))).unwrap()),
                1 => log.trim(Timestamp(0), NEVER).unwrap(),
                2 => drop(compact(&log, 0)),
                3 => log.flush().unwrap(),
                _ => fill(&log, end + 12, turn),
            }
            std::thread::sleep(Duration::from_millis(step.min(5)));
        }
        assert!(log.state.lock().dir.starts_with(disks.dirs[turn as usize % 2].path()), "turn {turn}");
        assert_eq!(rows(&log), expected(log.offsets().start.0..log.offsets().end.0));
    }
    disks.await_only_on(0);
    let (before, epoch) = (rows(&log), log.latest_epoch());
    drop((storage, log));
    let (_storage, log) = disks.open(&settings);
    assert_eq!((rows(&log).ends_with(&before), log.latest_epoch(), log.topic_id()), (true, epoch, Some(id)));
}

#[test]
fn a_log_that_is_written_can_be_asked_about_at_the_moment_that_it_arrives() {
    let disks = Disks::new();
    let (storage, log) = disks.open(&TopicSettings::default());
    let is_over = Arc::new(AtomicBool::new(false));
    let repeat = |work: Box<dyn Fn() + Send>| {
        let is_over = is_over.clone();
        std::thread::spawn(move || (0..).take_while(|_| !is_over.load(Ordering::SeqCst)).for_each(|_| work()))
    };
    let (asked, written) = (storage.clone(), log.clone());
    let threads = [
        repeat(Box::new(move || drop(asked.moves()))),
        repeat(Box::new(move || fill(&written, written.offsets().end.0 + 3, 0))),
    ];
    for turn in 1..=20 {
        storage.move_log(&partition(0), disks.dirs[turn % 2].path()).unwrap();
        // This takes no lock, so that a deadlock fails the test and does not hang it.
        disks.await_only_on(turn % 2);
    }
    is_over.store(true, Ordering::SeqCst);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(rows(&log), expected(0..log.offsets().end.0));
}

#[test]
fn a_move_outlasts_a_crash_and_so_do_the_logs_marks_and_the_age_of_its_segments() {
    let disks = Disks::new();
    let (storage, log) = disks.open(&small());
    fill(&log, 300, 0);
    log.advance_start(Offset(7)).unwrap();
    checkpoint(&log);
    let age = |disk: usize| {
        fs::metadata(&files_in(&disks.dirs[disk].path().join("t-0"), "log")[0]).unwrap().modified().unwrap()
    };
    let written = age(0);
    storage.lost_tail_recorded().unwrap();
    storage.move_throttle().set(Some(1000));
    storage.move_log(&partition(0), disks.dirs[1].path()).unwrap();
    eventually("a start", || storage.moves()[0].bytes_copied > 0);
    drop((storage, log));
    assert_eq!(disks.folders(1), ["t-0-future"]);

    let (storage, log) = disks.open(&small());
    storage.resume_moves();
    disks.await_only_on(1);
    drop((storage, log));
    let (storage, log) = disks.open(&small());
    assert_eq!((log.offsets().start, log.offsets().high_watermark), (Offset(7), Offset(300)));
    assert_eq!((rows(&log), age(1), storage.may_have_lost_tail()), (expected(6..300), written, false));
}

#[test]
fn a_crash_between_the_two_renamings_keeps_the_new_folder() {
    let (disks, ahead) = (Disks::new(), Rig::new(small()));
    let (storage, log) = disks.open(&small());
    fill(&log, 30, 0);
    drop(storage);
    fill(&ahead.log, 33, 0);
    let (ahead, new) = (ahead.kill(), disks.dirs[1].path().join("t-0"));
    fs::rename(ahead.path().join("t-0"), &new).unwrap();
    fs::write(new.join("ottla-arrival.json"), "").unwrap();
    let survey = Survey::of(&disks.dirs.each_ref().map(|dir| dir.path().into()));
    assert!(survey.check(None, None).is_ok() && survey.half_moved.is_some());

    let (_storage, log) = disks.open(&small());
    disks.await_only_on(1);
    assert_eq!((rows(&log), new.join("ottla-arrival.json").exists()), (expected(0..33), false));
}

#[test]
fn a_move_is_cancelled_by_asking_for_the_old_place_or_by_a_deletion_and_a_new_log_goes_where_it_was_asked_for()
 {
    let disks = Disks::new();
    let (storage, log) = disks.open(&small());
    fill(&log, 30, 0);
    storage.move_throttle().set(Some(0));
    let ask = |disk: usize| storage.move_log(&partition(0), disks.dirs[disk].path());
    ask(1).and(ask(0)).unwrap();
    disks.await_only_on(0);
    ask(1).unwrap();
    storage.delete(&partition(0)).unwrap();
    eventually("both folders to go", || disks.folders(0).is_empty() && disks.folders(1).is_empty());

    assert!(matches!(ask(1), Err(MoveError::NoReplica)));
    storage.get_or_create(&partition(0), true).unwrap();
    assert_eq!(disks.folders(1), ["t-0"]);
}

#[test]
fn a_copy_that_fails_leaves_the_log_in_service_where_it_was() {
    let disks = Disks::new();
    let (storage, log) = disks.open(&small());
    fill(&log, 30, 0);
    storage.move_throttle().set(Some(0));
    storage.move_log(&partition(0), disks.dirs[1].path()).unwrap();
    let future =
        files::names_in(disks.dirs[1].path()).unwrap().into_iter().find(|name| name.ends_with("-future"));
    let first = disks.dirs[1].path().join(future.unwrap()).join("00000000000000000000.log.cleaned");
    std::os::unix::fs::symlink("/dev/full", first).unwrap();
    storage.move_throttle().set(None);
    disks.await_only_on(0);
    fill(&log, 33, 0);
    assert!(rows(&log) == expected(0..33) && storage.moves().is_empty() && storage.offline().is_empty());
}
