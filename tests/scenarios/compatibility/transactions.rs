//! A client that wants transactions is told at once that there are none.

use std::process::Command;

use ottla_tests::{Cluster, Kafka, Program, Tool, run};

#[test]
fn transactional_producers_give_up_and_say_why() {
    let cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[]);
    let bootstrap = cluster.bootstrap();
    // With these timeouts, a client that retried would outlast the harness's patience.
    let java = format!(
        "--topic t --num-records 1 --record-size 1 --throughput -1 --transactional-id x \
         --transaction-duration-ms 100 --producer-props bootstrap.servers={bootstrap} max.block.ms=1000000"
    );
    let kcat = ["-P", "-b", &bootstrap, "-t", "t", "-m", "1000", "-X", "transactional.id=x"];
    for finished in
        [Kafka::V3_9.tool(Tool::ProducerPerformance, &java), run(Command::new("kcat").args(kcat), "hello\n")]
    {
        assert_ne!(finished.code, Some(0));
        assert!(finished.stderr.contains("does not support transactions"), "{}", finished.stderr);
    }
}
