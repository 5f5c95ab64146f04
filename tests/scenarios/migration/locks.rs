//! What `dual-commit` holds in ZooKeeper.

use std::collections::BTreeMap;

use ottla_tests::{Program, until};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Chroot, Mode, Session, Settings, Write, Zookeeper};
use tokio::runtime::Runtime;

use super::fixture::{Fixture, is_soak};

fn connect(runtime: &Runtime, fixture: &Fixture) -> (Zookeeper, Session) {
    let settings = Settings::new(&fixture.cluster.zookeeper.connect_string(), Chroot::MustExist);
    let zookeeper = runtime.block_on(Zookeeper::connect(settings)).unwrap();
    let session = runtime.block_on(zookeeper.session());
    (zookeeper, session)
}

fn path(text: String) -> ZnodePath {
    ZnodePath::parse(&text).unwrap()
}

/// ZOOKEEPER-4306. A few long names take as many bytes as the many ordinary ones of the soak.
#[test]
fn zookeeper_outlives_an_instance_with_over_two_mebibytes_of_locks() {
    let (groups, letters) = if is_soak() { (50_000, 32) } else { (240, 10_000) };
    let (mut fixture, runtime) = (Fixture::start(Program::Ottla, &[]), Runtime::new().unwrap());
    let (_zookeeper, session) = connect(&runtime, &fixture);
    let names: Vec<String> = (0..groups).map(|number| format!("{number:0letters$}")).collect();
    fixture.znodes.set("/consumers", "");
    let creates: Vec<_> =
        names.iter().map(|name| Write::create(path(format!("/consumers/{name}")), Vec::new())).collect();
    assert!(runtime.block_on(session.write_all(&creates, None)).iter().all(Result::is_ok));
    fixture.set(&names[0], &[1, 2, 3]);

    let mut dual_commit = fixture.dual_commit_with("zookeeper.session.timeout.ms=60000", "--all-groups");
    let held =
        || runtime.block_on(session.stat(&path("/ottla/mirrors".into()))).unwrap().map(|it| it.children);
    until("every lock", || held() == i32::try_from(names.len()).ok());
    until("a group to be copied", || fixture.in_kafka(&names[0]) == [1, 2, 3]);
    let locks: Vec<_> = names.iter().map(|name| path(format!("/ottla/mirrors/{name}"))).collect();
    let mut bytes = BTreeMap::<_, usize>::new();
    for (lock, stat) in locks.iter().zip(runtime.block_on(session.stat_all(&locks))) {
        *bytes.entry(stat.unwrap().unwrap().owner.unwrap()).or_default() += lock.as_str().len();
    }
    assert!(
        bytes.values().sum::<usize>() > 2 << 20 && bytes.values().all(|it| *it <= 256 << 10),
        "{bytes:?}"
    );

    assert!(dual_commit.process.terminate().success());
    until("the locks to go", || held() == Some(0));
    fixture.cluster.zookeeper.restart(0);
    assert_eq!(fixture.in_zookeeper(&names[0]), [1, 2, 3]);
}

#[test]
fn groups_that_one_instance_has_no_room_for_go_to_another() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    // Eight such names fill a session.
    let name = |number: usize| format!("{number:03}{}", "x".repeat(30_000));
    (0..=256).for_each(|number| fixture.znodes.set(&format!("/consumers/{}", name(number)), ""));
    let mut first = fixture.dual_commit_with("zookeeper.session.timeout.ms=60000", "--all-groups");
    first.wait_for("its 32 sessions for locks are full");
    let said = first.said();
    let left = &said.split_once("alarm over-limit ").unwrap().1[..3];
    fixture.dual_commit(&format!("--group {left}*")).wait_for(&format!("watching {left}"));
}

/// Release 0.1.0 takes a group by making this very znode, and stands by for as long as it is there.
#[test]
fn the_lock_is_the_one_that_the_first_release_takes() {
    let (fixture, runtime) = (Fixture::start(Program::Ottla, &[]), Runtime::new().unwrap());
    let (earlier, session) = connect(&runtime, &fixture);
    let lock = path("/ottla/mirrors/g".into());
    runtime.block_on(session.create_with_parents(&lock, &[], Mode::Ephemeral)).unwrap();
    fixture.set("g", &[1, 2, 3]);
    let mut dual_commit = fixture.dual_commit("--group g");
    dual_commit.wait_for("standby g");
    assert_eq!(fixture.in_kafka("g"), [-1; 3]);
    runtime.block_on(earlier.close());
    dual_commit.wait_for("mirroring g");

    let (_later, session) = connect(&runtime, &fixture);
    let take = || runtime.block_on(session.create(&lock, &[], Mode::Ephemeral)).is_ok();
    assert!(!take());
    dual_commit.process.kill();
    until("the lock to be free", take);
}
