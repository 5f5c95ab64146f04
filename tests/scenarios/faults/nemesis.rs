//! The faults. Each is dealt, held for a while, and undone; the cluster gets no time to heal in between.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use ottla_tests::until;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Resource, getrlimit};

use super::clients::limit_open_files;
use super::network::Node;
use super::stage::{BROKERS, SESSION, Stage, segments};
use crate::storage::requests::fetch_request;

pub const TOPIC: &str = "events";
pub const PARTITIONS: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillBroker,
    KillAllBrokers,
    /// kill -9, with every unsynced byte lost and a new boot id.
    PowerLoss,
    PauseBroker,
    RollBrokers,
    /// From ZooKeeper and the other brokers. Clients still reach it.
    Isolate,
    CutFromZooKeeper,
    /// Its requests arrive, and ZooKeeper's replies do not.
    LoseZooKeeperReplies,
    CutFromPeers,
    CutOneLink,
    /// Its clients still reach it, while the other servers choose a new leader.
    IsolateZooKeeperLeader,
    /// It answers reads from what it had, until it notices.
    CutOffZooKeeperFollower,
    KillZooKeeperLeader,
    PauseZooKeeperLeader,
    LoseZooKeeperQuorum,
    RollZooKeeper,
    /// Its checkpoints stand still while it loses its place and has to truncate, until it is killed.
    StallDisk,
    /// It can open no file and take no connection.
    DescriptorShortage,
    /// Old consumers ask for far more than their sockets hold, and read none of it.
    StallReaders,
}

use Fault::*;

pub const FAULTS: [Fault; 19] = [
    KillBroker,
    KillAllBrokers,
    PowerLoss,
    PauseBroker,
    RollBrokers,
    Isolate,
    CutFromZooKeeper,
    LoseZooKeeperReplies,
    CutFromPeers,
    CutOneLink,
    IsolateZooKeeperLeader,
    CutOffZooKeeperFollower,
    KillZooKeeperLeader,
    PauseZooKeeperLeader,
    LoseZooKeeperQuorum,
    RollZooKeeper,
    StallDisk,
    DescriptorShortage,
    StallReaders,
];

pub fn deal(fault: Fault, stage: &mut Stage, random: &mut fastrand::Rng) {
    let id = stage.controller().filter(|_| random.bool()).unwrap_or(random.i32(1..=3));
    let (victim, others) = (Node::Broker(id), [id % 3 + 1, (id + 1) % 3 + 1].map(Node::Broker));
    // From well inside the session timeout to well past it.
    let time = SESSION.mul_f64(0.25 + 1.75 * random.f64());
    eprintln!("{fault:?}, broker {id}, {time:.1?}");
    let zookeeper_leader =
        (0..3).find(|&index| stage.cluster.zookeeper.mode(index).as_deref() == Some("leader")).unwrap_or(0);
    if fault == PowerLoss {
        // The promise holds while fewer than min.insync.replicas have lost writes at one time.
        stage.await_health();
    }
    let Stage { cluster, network, .. } = stage;
    match fault {
        KillBroker | PowerLoss => {
            cluster.broker(id).kill();
            if fault == PowerLoss {
                lose_unsynced_bytes(cluster.broker(id));
            }
            sleep(time / 2);
            cluster.broker(id).restart();
        }
        KillAllBrokers => {
            cluster.brokers.iter_mut().for_each(|broker| broker.kill());
            cluster.brokers.iter_mut().for_each(|broker| broker.launch());
            cluster.brokers.iter_mut().for_each(|broker| broker.wait_ready());
        }
        PauseBroker => {
            cluster.broker(id).process().pause();
            sleep(time);
            cluster.broker(id).process().resume();
        }
        RollBrokers => {
            for id in BROKERS {
                assert!(cluster.broker(id).stop().success(), "broker {id} did not stop cleanly");
                cluster.broker(id).restart();
            }
        }
        Isolate => {
            [others[0], others[1], Node::ZooKeeper].into_iter().for_each(|other| network.cut(victim, other))
        }
        CutFromZooKeeper => network.cut(victim, Node::ZooKeeper),
        LoseZooKeeperReplies => {
            network.cut_one_way(Node::ZooKeeper, victim);
            // So that it has something to write.
            network.cut(victim, others[0]);
        }
        CutFromPeers => others.into_iter().for_each(|other| network.cut(victim, other)),
        CutOneLink => network.cut(victim, others[0]),
        IsolateZooKeeperLeader => {
            let others = [1, 2].map(|step| (zookeeper_leader + step) % 3);
            others.iter().for_each(|&other| network.cut(Node::Server(zookeeper_leader), Node::Server(other)));
            until("another server to lead", || {
                others.iter().any(|&other| cluster.zookeeper.mode(other).as_deref() == Some("leader"))
            });
        }
        CutOffZooKeeperFollower => {
            network.cut(Node::Server(zookeeper_leader), Node::Server((zookeeper_leader + 1) % 3))
        }
        KillZooKeeperLeader => {
            cluster.zookeeper.await_logs();
            cluster.zookeeper.restart(zookeeper_leader);
        }
        PauseZooKeeperLeader => {
            cluster.zookeeper.process(zookeeper_leader).pause();
            sleep(time);
            cluster.zookeeper.process(zookeeper_leader).resume();
        }
        LoseZooKeeperQuorum => {
            cluster.zookeeper.await_logs();
            let down = [zookeeper_leader, (zookeeper_leader + 1) % 3];
            down.iter().for_each(|&index| cluster.zookeeper.process(index).kill());
            sleep(time);
            down.iter().for_each(|&index| cluster.zookeeper.launch(index));
            down.iter().for_each(|&index| cluster.zookeeper.wait_ready(index));
        }
        RollZooKeeper => {
            for index in 0..3 {
                cluster.zookeeper.await_logs();
                cluster.zookeeper.process(index).terminate();
                cluster.zookeeper.restart(index);
            }
        }
        StallDisk => {
            let pipe = cluster.broker(id).data_folder().join("replication-offset-checkpoint.tmp");
            until("a moment between checkpoints", || mkfifoat(CWD, &pipe, Mode::RWXU).is_ok());
            [others[0], others[1], Node::ZooKeeper].into_iter().for_each(|other| network.cut(victim, other));
            sleep(time);
            network.heal();
            sleep(time);
            cluster.broker(id).kill();
            fs::remove_file(pipe).unwrap();
            cluster.broker(id).restart();
        }
        DescriptorShortage => {
            limit_open_files(cluster, id, 3);
            sleep(time);
            limit_open_files(cluster, id, getrlimit(Resource::Nofile).maximum.unwrap());
        }
        StallReaders => {
            let stall = |partition: u64| {
                let (mut wire, mut request) =
                    (cluster.broker(id).connect(), fetch_request(TOPIC, 0, 1 << 20));
                request.topics[0].partitions[0].partition = partition as i32;
                (0..200).for_each(|_| wire.send(&request, 0).unwrap());
                wire
            };
            let _stalled: Vec<_> = (0..PARTITIONS).map(stall).collect();
            sleep(time);
        }
    }
    if (Isolate..=CutOffZooKeeperFollower).contains(&fault) {
        sleep(time);
        network.heal();
    }
    cluster.brokers.iter_mut().for_each(|broker| broker.process().assert_running());
    sleep(Duration::from_millis(random.u64(..700)));
}

/// Cuts each log back to the recovery point in its checkpoint file, which is the worst that a crash of
/// the machine can do, and takes away the sign that the machine stayed up.
fn lose_unsynced_bytes(broker: &ottla_tests::Broker) {
    let checkpoint =
        fs::read_to_string(broker.data_folder().join("recovery-point-offset-checkpoint")).unwrap_or_default();
    for line in checkpoint.lines().skip(2) {
        let (partition, synced) = line.rsplit_once(' ').unwrap();
        for path in segments(broker, &partition.replace(' ', "-")) {
            let bytes = fs::read(&path).unwrap();
            let headers = ottla_wire::records::batches(&bytes).flatten().map(|batch| batch.header);
            let kept: usize = headers
                .filter(|header| header.last_offset.0 < synced.parse().unwrap())
                .map(|header| header.size)
                .sum();
            fs::write(&path, &bytes[..kept]).unwrap();
        }
    }
    let run = broker.data_folder().join("ottla-run.json");
    let mut last_run: serde_json::Value = serde_json::from_slice(&fs::read(&run).unwrap()).unwrap();
    last_run["boot_id"] = "an earlier boot".into();
    fs::write(run, last_run.to_string()).unwrap();
}
