//! `discard`.

use ottla_tests::{Client, Program};
use ottla_wire::ids::ZnodeVersion;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Chroot, Error, Settings, Zookeeper};

use super::fixture::{Fixture, assert_has, storm_commit};

pub fn a_discarded_group_is_not_copied_and_comes_back_whole(fixture: &Fixture) {
    fixture.set("junk", &[10, 20, 30]);
    fixture.znodes.set("/consumers/junk/offsets/gone/0", "7");
    fixture.znodes.set("/consumers/junk/offsets/t/9", "garbage");
    assert_eq!(fixture.json(1, "discard --group junk").findings(), ["not-idle"]);
    fixture.run(0, "discard --group junk --idle-for 0s --dry-run");

    let part = fixture.json(0, "discard --group junk --idle-for 0s --topic gone");
    assert_eq!(fixture.znodes.children("/consumers/junk/offsets"), ["t"]);
    let orphans = fixture.json(0, "discard --group junk --idle-for 0s --orphans");
    assert_eq!(fixture.znodes.children("/consumers/junk/offsets/t"), ["0", "1", "2"]);
    let whole = fixture.json(0, "discard --group junk --idle-for 0s");
    assert_eq!((fixture.znodes.get("/consumers/junk"), fixture.in_kafka("junk")), (None, [-1; 3]));
    assert_eq!(fixture.json(1, "discard --group junk").findings(), ["no-such-group"]);

    for report in [part, whole, orphans] {
        fixture.run(0, &format!("import {}", report.undo_file()));
    }
    assert_eq!((fixture.in_zookeeper("junk"), fixture.in_kafka("junk")), ([10, 20, 30], [-1; 3]));
    let others =
        ["gone/0", "t/9"].map(|path| fixture.znodes.get(&format!("/consumers/junk/offsets/{path}")).unwrap());
    assert_eq!(others, ["7", "garbage"]);
}

#[test]
fn a_group_in_use_is_refused_and_the_others_go() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    for group in ["old", "new", "dual", "moved"] {
        fixture.set(group, &[1, 2, 3]);
    }
    fixture.znodes.set("/consumers/old/ids/old_a", "");
    fixture.znodes.set("/consumers/old/offsets/gone/0", "7");
    fixture.znodes.set("/consumers/empty/owners/t", "");
    fixture.run(0, "cutover --group moved --quiet-period 0s");
    let mut consumer = Client::Librdkafka.at(&fixture.cluster.endpoints()).consumer("new", "t");
    consumer.wait_for_partitions(3);
    let mut dual_commit = fixture.dual_commit("--group dual");
    dual_commit.wait_for("mirroring");

    let report = fixture.json(1, "discard --all-groups --idle-for 0s");
    assert_eq!(report.findings(), ["wrong-phase", "left-alone", "new-consumers", "old-consumers"]);
    assert_eq!(fixture.znodes.children("/consumers"), ["dual", "moved", "new", "old"]);
    fixture.run(1, "discard --group old --idle-for 0s --topic t --topic gone");
    fixture.run(0, "discard --group old --idle-for 0s --topic gone");
    assert_eq!(fixture.znodes.children("/consumers/old/offsets"), ["t"]);
    fixture.run(0, &format!("import {}", report.undo_file()));
    assert_eq!(fixture.znodes.children("/consumers/empty/owners"), ["t"]);

    assert!(dual_commit.process.terminate().success());
    assert_eq!(fixture.json(0, "discard --group du* --idle-for 0s").group("dual")["new_phase"], "zookeeper");
}

#[test]
fn znodes_that_are_not_the_groups_own_are_never_discarded() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.znodes.set("/consumers/spout/partition_0", storm_commit("clicks", 0, 5));
    assert_has(&fixture.run(1, "discard --group spout --idle-for 0s").stdout, "error two-sources");
    let before = fixture.znodes.children("/");
    fixture.run(1, "discard --all-groups --storm-root / --idle-for 0s");
    assert_eq!(fixture.znodes.children("/"), before);
    fixture.run(0, "discard --group spout --storm-root /consumers --idle-for 0s");
    assert_eq!(fixture.znodes.get("/consumers/spout"), None);
}

/// The moment between the reading and the delete is too short to hit from outside the program.
#[test]
fn a_commit_or_a_member_since_the_reading_keeps_every_znode() {
    let (fixture, runtime) = (Fixture::start(Program::Ottla, &[]), tokio::runtime::Runtime::new().unwrap());
    let settings = Settings::new(&fixture.cluster.zookeeper.connect_string(), Chroot::MustExist);
    let zookeeper = runtime.block_on(Zookeeper::connect(settings)).unwrap();
    let session = runtime.block_on(zookeeper.session());
    let delete = |below: [&str; 2]| {
        let paths = below.map(|path| ZnodePath::parse(&format!("/consumers/g/{path}")).unwrap());
        runtime.block_on(session.delete_together(&paths.each_ref().map(|path| (path, ZnodeVersion(0)))))
    };
    fixture.set("g", &[1, 2]);
    fixture.znodes.set("/consumers/g/offsets/t/1", "3");
    fixture.znodes.set("/consumers/g/ids/g_a", "");
    assert!(matches!(delete(["offsets/t/0", "offsets/t/1"]), Err(Error::BadVersion(_))));
    assert!(matches!(delete(["offsets/t/0", "ids"]), Err(Error::NotEmpty(_))));
    assert_eq!(fixture.in_zookeeper("g"), [1, 3, -1]);
}
