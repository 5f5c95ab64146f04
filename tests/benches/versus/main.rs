//! Ottla beside Apache Kafka and beside a bare program, in one run. docs/performance.md has the method.
//!
//! Arguments choose sections by name, and `alone` leaves Kafka out. The report goes to `target/bench`.

mod cluster;
mod copy;
mod floor;
mod gateway;
mod gauge;
mod growth;
mod hold;
mod limits;
mod load;
mod report;
mod rounds;
mod single;
mod transactions;

use ottla_tests::{Kafka, Program};
use report::Report;
use single::Side;

/// These share one broker of each kind, so that a JVM stays warm. The last one restarts them.
const ON_ONE_BROKER: [(&str, Section<Side>); 7] = [
    ("produce", single::produce),
    ("fetch", single::fetch),
    ("old", single::old_clients),
    ("latency", single::latency),
    ("commits", single::commits),
    ("tools", single::kafkas_tools),
    ("start", single::start),
];

const ON_THEIR_OWN: [(&str, Section<Program>); 8] = [
    ("replicated", cluster::replicated),
    ("transactions", transactions::run),
    ("controller", cluster::controller),
    ("limits", limits::run),
    ("copy", copy::run),
    ("hold", hold::run_idle),
    ("growth", growth::run),
    ("gateway", gateway::run),
];

type Section<T> = fn(&mut Report, &mut [T]);

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    match &arguments[..] {
        [mode, port, file] if mode == floor::MODE => return floor::serve(port, file),
        [mode, port, target] if mode == gateway::RELAY_MODE => return gateway::relay(port, target),
        _ => {}
    }
    let (alone, chosen): (Vec<_>, Vec<_>) = arguments.iter().partition(|it| *it == "alone");
    let names = [&ON_ONE_BROKER.map(|(name, _)| name)[..], &ON_THEIR_OWN.map(|(name, _)| name)].concat();
    assert!(chosen.iter().all(|it| names.contains(&it.as_str())), "the sections are {names:?}");
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|it| *it == name);
    let mut programs = vec![Program::Ottla];
    programs.extend([Kafka::V3_9, Kafka::V4].map(Program::Kafka).into_iter().filter(|_| alone.is_empty()));

    ottla_tests::run_jvms_at_full_speed();
    let (mut report, mut sides) = (Report::default(), None);
    for (_, section) in ON_ONE_BROKER.into_iter().filter(|(name, _)| is_chosen(name)) {
        section(&mut report, sides.get_or_insert_with(|| Side::all(&programs)));
        report.save();
    }
    drop(sides);
    for (_, section) in ON_THEIR_OWN.into_iter().filter(|(name, _)| is_chosen(name)) {
        section(&mut report, &mut programs);
        report.save();
    }
}
