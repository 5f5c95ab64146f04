//! A broker's life, and the controller's work, on real processes.

mod controller;
mod life;
mod replication;

use ottla_tests::{Cluster, Program, ZooKeeper, ZooKeeperRelease, eventually};
use serde_json::Value;

fn three_brokers(zookeeper: ZooKeeperRelease, settings: &[(&str, &str)]) -> Cluster {
    Cluster::start(ZooKeeper::start(zookeeper), Program::Ottla, 3, settings)
}

fn numbers(list: &Value) -> Vec<i32> {
    list.as_array().unwrap().iter().map(|number| number.as_i64().unwrap() as i32).collect()
}

/// Waits for partition 0's state znode to name this leader, and this ISR in any order.
#[track_caller]
fn await_state(cluster: &Cluster, topic: &str, leader: i32, isr: &[i32]) -> Value {
    let znodes = cluster.zookeeper.znodes();
    eventually(&format!("{topic} to be led by {leader} with the ISR {isr:?}"), || {
        let state = znodes.json(&format!("/brokers/topics/{topic}/partitions/0/state"))?;
        let mut found = numbers(&state["isr"]);
        found.sort();
        (state["leader"] == leader && found == isr).then_some(state)
    })
}

fn controller_of(cluster: &Cluster) -> i32 {
    let znodes = cluster.zookeeper.znodes();
    eventually("a controller", || znodes.json("/controller")?["brokerid"].as_i64()) as i32
}
