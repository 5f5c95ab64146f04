//! Rolling from the last release to this code, and back.

use ottla_tests::{Kafka, Load, Program, Tool, ZooKeeper, ZooKeeperRelease, broker_command, run, until};

use super::steps::*;
use crate::storage::metrics::http;

#[test]
#[ignore = "it builds the last release; run by `make soak`"]
fn a_cluster_rolls_from_the_last_release_and_back() {
    for tools in Kafka::V4.tools() {
        let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
        let (mut cluster, ports) =
            cluster_of_three(zookeeper, |broker| broker.set_program(Program::Released));
        create_topic(tools, &cluster, TOPIC);
        let load = Load::start(&cluster.endpoints(), TOPIC, PARTITIONS);
        for program in [Program::Ottla, Program::Released] {
            let controller = cluster.zookeeper.znodes().json("/controller").unwrap()["brokerid"].clone();
            let mut order: Vec<_> = cluster.brokers.iter_mut().zip(&ports).collect();
            order.sort_by_key(|(broker, _)| controller == broker.id());
            for (broker, port) in order {
                // The new program answers for a broker of either release.
                until("leave to stop", || {
                    run(broker_command().arg("--safe-to-stop").arg(broker.config_file()), "").code == Some(0)
                });
                assert!(broker.stop().success());
                broker.set_program(program);
                broker.restart();
                await_route(port, "in-sync");
                assert_eq!(
                    http(port, "GET /metrics").contains("ottla_build_info"),
                    program == Program::Ottla
                );
                load.await_progress();
            }
            let at = format!("--bootstrap-server {}", cluster.bootstrap());
            if program == Program::Ottla {
                let limit =
                    "--entity-type brokers --entity-default --alter --add-config max.connections=5000";
                tools.tool(Tool::Configs, &format!("{at} {limit}")).success();
            }
            let election = Tool::Class("org.apache.kafka.tools.LeaderElectionCommand");
            tools.tool(election, &format!("{at} --election-type preferred --all-topic-partitions")).success();
        }
        load.finish();
    }
}
