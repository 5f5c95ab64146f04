//! A full disk and a corrupt segment: a log line, a hand-over, and a way back.

use std::fs;

use ottla_tests::{Client, Producer, Scratch, until};

use super::history::numbers_in;
use super::stage::{Stage, segments, stored};

fn send(producer: &mut Producer, numbers: std::ops::Range<u64>) {
    producer.send_numbered(numbers, 1);
    producer.flush();
}

fn producer(stage: &Stage) -> Producer {
    Client::Librdkafka.at(&stage.cluster.endpoints()).with("enable.idempotence", true).producer("t")
}

fn assert_all_hold(stage: &Stage, count: u64) {
    stage.await_health();
    for broker in &stage.cluster.brokers {
        until("identical replicas", || numbers_in(&stored(broker, "t-0")) == (0..count).collect::<Vec<_>>());
    }
}

#[test]
fn a_full_disk_hands_its_partitions_over_while_the_brokers_other_disk_serves() {
    let mut stage = Stage::start(1, &[("auto.leader.rebalance.enable", "false")]);
    let (second, first) = (Scratch::new("disk"), stage.cluster.broker(1).data_folder());
    stage.cluster.create_topic("t", 1, 3, &[]);
    stage.await_partition(1, "t", 0, |_, isr| isr.len() == 3);
    let mut producer = producer(&stage);
    send(&mut producer, 0..10);
    stage.cluster.broker(1).set("log.dirs", format!("{},{}", first.display(), second.path().display()));
    stage.cluster.broker(1).stop();
    stage.cluster.broker(1).restart();
    stage.cluster.create_topic("sound", 1, 1, &[]);
    stage.await_health();
    stage.cluster.zookeeper.znodes().set(
        "/admin/preferred_replica_election",
        r#"{"version":1,"partitions":[{"topic":"t","partition":0}]}"#,
    );
    stage.await_partition(2, "t", 0, |leader, _| leader == 1);

    // The next checkpoint is written to a device that is always full.
    let draft = first.join("replication-offset-checkpoint.tmp");
    until("a moment between checkpoints", || std::os::unix::fs::symlink("/dev/full", &draft).is_ok());
    send(&mut producer, 10..20);
    stage.await_log_line(1, "No space left on device");
    stage.await_partition(2, "t", 0, |leader, isr| leader > 1 && !isr.contains(&1));
    send(&mut producer, 20..30);
    send(&mut Client::Librdkafka.at(&stage.cluster.endpoints()).producer("sound"), 0..5);

    stage.cluster.broker(1).stop();
    fs::remove_file(draft).unwrap();
    stage.cluster.broker(1).restart();
    assert_all_hold(&stage, 30);
}

#[test]
fn a_broker_whose_only_disk_fails_says_so_and_leaves() {
    let mut stage = Stage::start(1, &[]);
    stage.cluster.create_topic("t", 1, 3, &[]);
    let mut producer = producer(&stage);
    send(&mut producer, 0..10);
    let folder = stage.cluster.broker(1).data_folder();
    fs::rename(&folder, folder.with_extension("unmounted")).unwrap();
    send(&mut producer, 10..20);
    assert_eq!(stage.cluster.broker(1).process().wait().code(), Some(1));
    assert!(
        stage.cluster.broker(1).log().contains(&format!("log directory {} is offline", folder.display()))
    );
    send(&mut producer, 20..30);
    // It comes back with an empty disk, and must copy everything before it counts again.
    stage.cluster.broker(1).restart();
    assert_all_hold(&stage, 30);
}

#[test]
fn a_corrupt_segment_is_named_handed_over_and_never_cut() {
    let mut stage = Stage::start(1, &[("auto.leader.rebalance.enable", "false")]);
    stage.cluster.create_topic("t", 1, 3, &[]);
    let mut producer = producer(&stage);
    send(&mut producer, 0..10);
    assert_all_hold(&stage, 10);
    let leader = stage.await_partition(1, "t", 0, |leader, _| leader > 0);
    let (behind, sound) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    stage.cluster.broker(behind).stop();
    send(&mut producer, 10..20);

    // Bytes rot on the leader. They are sent unread, so it is the returning follower that finds out.
    let path = segments(stage.cluster.broker(leader), "t-0").remove(0);
    let mut rotten = fs::read(&path).unwrap();
    *rotten.iter_mut().nth_back(2).unwrap() ^= 1;
    std::os::unix::fs::FileExt::write_all_at(
        &fs::File::options().write(true).open(&path).unwrap(),
        &rotten,
        0,
    )
    .unwrap();
    stage.cluster.broker(behind).restart();
    let line = format!("{} is damaged at byte", path.display());
    stage.await_log_line(leader, &line);
    stage.await_partition(sound, "t", 0, |now, isr| {
        now == sound && isr.contains(&behind) && !isr.contains(&leader)
    });
    send(&mut producer, 20..30);

    stage.cluster.broker(leader).stop();
    stage.cluster.broker(leader).restart();
    assert!(stage.cluster.broker(leader).log_of_last_run().contains(&line));
    assert_eq!(fs::read(&path).unwrap(), rotten);

    // What the log line advises.
    stage.cluster.broker(leader).stop();
    fs::remove_dir_all(path.parent().unwrap()).unwrap();
    stage.cluster.broker(leader).restart();
    assert_all_hold(&stage, 30);
}
