//! What one `bridge --hold` uses on Kafka 4 while its groups are at rest.

use std::time::Duration;

use ottla_tests::{Cluster, Gateway, Kafka, Process, Program, Scratch, migrator_command, run};
use serde_json::json;

use crate::gauge::{cpu_seconds, mebibytes, poll, seconds};
use crate::report::{Column, Report};

const GROUPS: usize = 500;
const PARTITIONS: usize = 6;
const REST: Duration = Duration::from_secs(10);

pub fn run_idle(report: &mut Report, _: &mut [Program]) {
    let cluster = Cluster::single(Program::Kafka(Kafka::V4), &[]);
    cluster.create_topic("t", PARTITIONS, 1, &[]);
    let (_gateway, znodes, folder) =
        (Gateway::start(&cluster), cluster.zookeeper.znodes(), Scratch::new("holder"));
    let migrator = |arguments: &str| {
        let mut command = migrator_command();
        command.current_dir(folder.path()).args(arguments.split(' '));
        command.args([
            "--zookeeper",
            &cluster.zookeeper.connect_string(),
            "--bootstrap-server",
            &cluster.bootstrap(),
        ]);
        command
    };
    // Each group has the znodes of one old consumer that owns every partition.
    let member =
        json!({"version": 1, "subscription": {"t": 1}, "pattern": "static", "timestamp": "1"}).to_string();
    for group in 0..GROUPS {
        znodes.set(&format!("/consumers/g{group}/ids/g{group}_a"), &member);
        for partition in 0..PARTITIONS {
            znodes.set(&format!("/consumers/g{group}/owners/t/{partition}"), format!("g{group}_a-0"));
            znodes.set(&format!("/consumers/g{group}/offsets/t/{partition}"), "0");
        }
    }
    let holder =
        Process::start(&mut migrator("bridge --hold --strategy range --all-groups"), &folder.log_path());
    poll(Duration::from_millis(200), || folder.log().matches(" holding ").count() == GROUPS);
    std::thread::sleep(Duration::from_secs(5));

    let before = cpu_seconds(holder.id());
    let took = seconds(|| std::thread::sleep(REST));
    let percent = 100.0 * (cpu_seconds(holder.id()) - before) / took;
    let memory = mebibytes(holder.id(), "VmHWM").expect("a running holder");
    run(&mut migrator("status"), "").success();
    for (unit, figure, most) in [("% of a core", percent, 5.0), ("MiB at its peak", memory, 100.0)] {
        report.row("A holder of 500 idle bridges", unit).aim(Column::Ottla, most).add(Column::Ottla, figure);
    }
}
