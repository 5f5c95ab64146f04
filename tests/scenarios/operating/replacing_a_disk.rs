use ottla_tests::{Cluster, Kafka, Load, Program, Scratch, ZooKeeper, ZooKeeperRelease, until};
use serde_json::json;

use super::reassigning::{MIB, copies, fill, plan, reassign, size};
use crate::storage::files_in;

#[test]
fn a_disk_is_emptied_onto_another_through_a_crash_and_one_that_died_is_filled_from_other_brokers() {
    for kafka in Kafka::V4.tools() {
        let settings = [("min.insync.replicas", "2"), ("zookeeper.session.timeout.ms", "4000")];
        let mut cluster =
            Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 3, &settings);
        cluster.create_topic("live", 3, 3, &[("segment.bytes", "2000")]);
        // With one replica, nothing could make up for what a move had lost.
        cluster.create_topic("big", 1, 1, &[("segment.bytes", "1000000"), ("min.insync.replicas", "1")]);
        fill(cluster.broker(1), "big", 6);
        let (load, written) = (Load::start(&cluster.endpoints(), "live", 3), size(cluster.broker(1), "big"));
        let await_in_sync = |cluster: &Cluster| {
            let znodes = cluster.zookeeper.znodes();
            let isr = |p| {
                znodes.json(&format!("/brokers/topics/live/partitions/{p}/state")).unwrap()["isr"].clone()
            };
            until("full ISRs", || (0..3).all(|p| isr(p).as_array().unwrap().len() == 3));
        };

        let (old, disk) = (cluster.broker(1).data_folder(), Scratch::new("disk"));
        let new = disk.join("data").display().to_string();
        cluster.broker(1).set("log.dirs", format!("{},{new}", old.display()));
        cluster.broker(1).stop();
        cluster.broker(1).restart();
        await_in_sync(&cluster);
        let place = |topic, partition, replicas: &[i32]| {
            let dirs: Vec<_> = replicas.iter().map(|id| if *id == 1 { &*new } else { "any" }).collect();
            json!({"topic": topic, "partition": partition, "replicas": replicas, "log_dirs": dirs})
        };
        let wanted = plan([
            place("big", 0, &[1]),
            place("live", 0, &[1, 2, 3]),
            place("live", 1, &[2, 3, 1]),
            place("live", 2, &[3, 1, 2]),
        ]);
        let execute = |rate| {
            format!(
                "--execute --additional --replica-alter-log-dirs-throttle {rate} --reassignment-json-file"
            )
        };
        reassign(kafka, &cluster, &execute(1000), &wanted);
        let has_begun = |cluster: &Cluster| {
            copies(&cluster.brokers[0], "big", true).iter().any(|(dir, size)| *dir == new && *size > 0)
        };
        until("the copy to begin", || has_begun(&cluster));
        cluster.broker(1).restart();
        until("the copy to begin again", || has_begun(&cluster));
        await_in_sync(&cluster);
        load.await_progress();
        assert!(copies(&cluster.brokers[0], "big", true)[0].1 < MIB, "the throttle still holds");

        reassign(kafka, &cluster, &execute(50_000_000), &wanted);
        until("the old disk to hold no log", || {
            !files_in(std::slice::from_ref(&old)).any(|path| path.is_dir())
        });
        let verified = reassign(kafka, &cluster, "--verify --reassignment-json-file", &wanted);
        assert_eq!(verified.matches("completed successfully").count(), 4, "{verified}");
        cluster.broker(1).set("log.dirs", &new);
        cluster.broker(1).stop();
        cluster.broker(1).restart();
        assert_eq!(copies(cluster.broker(1), "big", false), [(new.clone(), written)]);
        await_in_sync(&cluster);

        cluster.broker(2).stop();
        std::fs::remove_dir_all(cluster.broker(2).data_folder()).unwrap();
        cluster.broker(2).restart();
        await_in_sync(&cluster);
        // Only the two disks that were replaced are left to serve.
        cluster.broker(3).stop();
        cluster.brokers.iter().take(2).for_each(|broker| assert!(size(broker, "live") > 0));
        load.await_progress();
        cluster.broker(3).restart();
        load.finish();
    }
}
