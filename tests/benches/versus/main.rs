//! Ottla beside Apache Kafka and beside a bare program, in one run. docs/performance.md has the method.
//!
//! Arguments choose sections by name, and `alone` leaves Kafka out. The report goes to `target/bench`.

mod cluster;
mod copy;
mod floor;
mod gauge;
mod growth;
mod load;
mod report;
mod single;

use ottla_tests::{Kafka, Program};
use report::Report;

type Section = fn(&mut Report, &[Program]);

const SECTIONS: [(&str, Section); 11] = [
    ("produce", single::produce),
    ("fetch", single::fetch),
    ("old", single::old_clients),
    ("latency", single::latency),
    ("commits", single::commits),
    ("start", single::start),
    ("tools", single::kafkas_tools),
    ("replicated", cluster::replicated),
    ("controller", cluster::controller),
    ("copy", copy::run),
    ("growth", growth::run),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [mode, port, file] = &arguments[..]
        && mode == floor::MODE
    {
        return floor::serve(port, file);
    }
    let (alone, chosen): (Vec<_>, Vec<_>) = arguments.iter().partition(|it| *it == "alone");
    let names = SECTIONS.map(|(name, _)| name);
    assert!(chosen.iter().all(|it| names.contains(&it.as_str())), "the sections are {names:?}");
    let programs = [Program::Ottla, Program::Kafka(Kafka::V3_9), Program::Kafka(Kafka::V4)];
    let programs = &programs[..if alone.is_empty() { 3 } else { 1 }];

    ottla_tests::run_jvms_at_full_speed();
    let mut report = Report::default();
    for (_, section) in
        SECTIONS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        section(&mut report, programs);
        report.save();
    }
}
