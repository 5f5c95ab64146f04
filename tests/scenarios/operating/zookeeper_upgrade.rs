//! Rolling an ensemble from ZooKeeper 3.4.6 to 3.8 under running brokers.

use ottla_tests::{Kafka, Load, ZooKeeper, ZooKeeperRelease, eventually};
use ottla_wire::ids::ZnodeVersion;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Chroot, Fence, Settings, Write, Zookeeper};

use super::steps::*;
use crate::storage::metrics::metric;

#[test]
fn an_ensemble_rolls_from_3_4_to_3_8_under_traffic() {
    Kafka::V3_9.tools().into_iter().for_each(roll);
}

fn roll(tools: Kafka) {
    let (mut cluster, ports) =
        cluster_of_three(ZooKeeper::ensemble(ZooKeeperRelease::V3_4, 3, ""), |broker| {
            broker.set("zookeeper.session.timeout.ms", 18_000);
        });
    cluster.create_topic(TOPIC, PARTITIONS as usize, 3, &[]);
    let load = Load::start(&cluster.endpoints(), TOPIC, PARTITIONS);
    let mut servers = [0, 1, 2];
    servers.sort_by_key(|index| cluster.zookeeper.mode(*index).as_deref() == Some("leader"));
    for (step, index) in servers.into_iter().enumerate() {
        cluster.zookeeper.upgrade(index, ZooKeeperRelease::V3_8, "snapshot.trust.empty=true\n");
        if step == 0 {
            create_under_a_fence(cluster.zookeeper.hosts().split(',').nth(index).unwrap());
        } else if step == 1 {
            // A new controller meets new followers under an old leader.
            let znodes = cluster.zookeeper.znodes();
            let controller =
                || eventually("a controller", || znodes.json("/controller")?["brokerid"].as_i64());
            let id = controller() as i32;
            await_route(&ports[id as usize - 1], "safe-to-stop");
            assert!(cluster.broker(id).stop().success());
            cluster.broker(id).restart();
            await_route(&ports[id as usize - 1], "in-sync");
        }
        // So many that the controller reads and writes them in bulk.
        cluster.create_topic(&format!("step-{step}"), 40, 1, &[]);
        load.await_progress();
    }
    create_topic(tools, &cluster, "afterwards");
    load.finish();
    for port in &ports {
        assert!(metric(port, r#"ottla_zookeeper_request_duration_seconds_count{kind="read"}"#) > 0);
        assert_eq!(metric(port, "ottla_zookeeper_lost_sessions_total"), 0);
    }
}

/// The one server that this session knows is new, and its leader cannot read a create in a transaction.
#[tokio::main]
async fn create_under_a_fence(host: &str) {
    let zookeeper = Zookeeper::connect(Settings::new(host, Chroot::MustExist)).await.unwrap();
    let fence = Fence { path: ZnodePath::root(), version: ZnodeVersion(0) };
    let create = Write::create(ZnodePath::parse("/fenced").unwrap(), Vec::new());
    zookeeper.session().await.write(&create, Some(&fence)).await.unwrap();
    zookeeper.close().await;
}
