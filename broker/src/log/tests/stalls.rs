//! A disk that stands still, played by a pipe: opening it waits until its other end is opened.

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

fn stall_at(path: &Path) {
    files::remove(path).unwrap();
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
}

#[test]
fn a_deletion_waits_for_no_sync_and_the_name_is_free_once_that_is_over() {
    let rig = Rig::new(small());
    fill(&rig.log, 9, 0);
    let (pipe, other_end) =
        (rig.dir.path().join("t-0/leader-epoch-checkpoint.tmp"), rig.dir.path().join("pipe"));
    stall_at(&pipe);
    fs::hard_link(&pipe, &other_end).unwrap();
    std::thread::scope(|scope| {
        // The pipe is full, so the sync stands in its write.
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NONBLOCK;
        let held = rustix::fs::open(&other_end, flags, Mode::empty()).unwrap();
        while rustix::io::write(&held, &[0; 4096]).is_ok() {}
        let syncing = scope.spawn(|| rig.log.flush());
        let is_the_pipe =
            |entry: fs::DirEntry| fs::read_link(entry.path()).is_ok_and(|target| target == pipe);
        eventually("the sync", || fs::read_dir("/proc/self/fd").unwrap().flatten().any(is_the_pipe));

        rig.storage.delete(&partition(0)).unwrap();
        assert!(!rig.dir.path().join("t-0").exists());
        assert!(rig.storage.get_or_create(&partition(0), true).unwrap_err().is_passing());
        fill(&rig.storage.get_or_create(&partition(1), true).unwrap(), 3, 0);
        drop(held);
        assert!(syncing.join().unwrap().is_err());
    });
    fill(&rig.storage.get_or_create(&partition(0), true).unwrap(), 3, 0);
    assert_eq!(rig.storage.offline(), []);
}

#[test]
fn a_truncation_that_waits_for_the_disk_holds_no_lock_on_the_state() {
    let rig = Rig::new(small());
    rig.log.folder().unwrap().agenda.stop();
    (0..60).for_each(|at| _ = produce(&rig.log, by(7, at as i32), at..at + 1, 0).unwrap());
    // The producers are restored from it.
    let snapshot = rig.files("snapshot").remove(0);
    let (kept, target) =
        (fs::read(&snapshot).unwrap(), Offset(rig.log.state.lock().snapshots.first().unwrap().0 + 1));
    stall_at(&snapshot);
    std::thread::scope(|scope| {
        let truncating = scope.spawn(|| rig.log.truncate_to(target));
        let mut pipe = fs::File::options().write(true).open(&snapshot).unwrap();

        assert!(rig.log.state.try_lock_for(Duration::from_secs(30)).is_some());
        assert!(matches!(rig.log.read(Offset(0), END, 100, Oversize::Whole), Err(LogError::Closed)));
        rig.log
            .configure(TopicSettings { max_message_bytes: 777, ..small() }.into(), ClusterVersion::CURRENT);

        files::replace(&snapshot, &kept).unwrap();
        std::io::Write::write_all(&mut pipe, &kept).unwrap();
        drop(pipe);
        assert_eq!(truncating.join().unwrap().unwrap(), target);
    });
    assert_eq!((rows(&rig.log), rig.log.settings().max_message_bytes), (expected(0..target.0), 777));
}
