//! Ottla beside Apache Kafka and beside a bare program, in one run. docs/performance.md has the method.
//!
//! Arguments choose sections by name. `alone` leaves Kafka 3.9 out, `kafka4` adds Kafka 4, and `released` Ottla's
//! last release. Each run adds to the report in `target/bench`.

mod clients;
mod cluster;
mod copy;
mod dual_commit;
mod estate;
mod floor;
mod gateway;
mod gauge;
mod growth;
mod hold;
mod limits;
mod load;
mod old;
mod publish;
mod report;
mod rounds;
mod side;
mod single;
mod transactions;

use ottla_tests::{Kafka, Program};
use report::Report;
use side::Side;

/// These share one broker of each kind, so that a JVM stays warm. The last one restarts them.
const ON_ONE_BROKER: [(&str, Section<Side>); 8] = [
    ("produce", single::produce),
    ("fetch", single::fetch),
    ("old", old::each_codec),
    ("tail", old::at_the_end),
    ("latency", single::latency),
    ("commits", single::commits),
    ("clients", clients::plain),
    ("start", single::start),
];

const ON_THEIR_OWN: [(&str, &str, Section<Program>); 10] = [
    ("Broker", "tls", clients::encrypted),
    ("Broker", "replicated", cluster::replicated),
    ("Broker", "transactions", transactions::run),
    ("Broker", "controller", cluster::controller),
    ("Broker", "growth", growth::run),
    ("Broker", "limits", limits::run),
    ("Gateway", "gateway", gateway::run),
    ("Migrator", "copy", copy::run),
    ("Migrator", "dual-commit", dual_commit::run),
    ("Migrator", "hold", hold::run_idle),
];

type Section<T> = fn(&mut Report, &mut [T]);

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    match &arguments[..] {
        [mode, port, file] if mode == floor::MODE => return floor::serve(port, file),
        [mode, port, target] if mode == gateway::RELAY_MODE => return gateway::relay(port, target),
        _ => {}
    }
    let (options, chosen): (Vec<_>, Vec<_>) =
        arguments.iter().map(String::as_str).partition(|it| ["alone", "kafka4", "released"].contains(it));
    let names = [&ON_ONE_BROKER.map(|it| it.0)[..], &ON_THEIR_OWN.map(|it| it.1)].concat();
    assert!(chosen.iter().all(|it| names.contains(it)), "the sections are {names:?}");
    let is_chosen = |name: &str| chosen.is_empty() || chosen.contains(&name);
    let mut programs = vec![Program::Ottla];
    programs.extend((!options.contains(&"alone")).then_some(Program::Kafka(Kafka::V3_9)));
    programs.extend(options.contains(&"released").then_some(Program::Released));
    programs.extend(options.contains(&"kafka4").then_some(Program::Kafka(Kafka::V4)));

    gauge::uncache(&ottla_tests::broker_command());
    if programs.contains(&Program::Released) {
        gauge::uncache(&ottla_tests::released_broker_command());
    }
    ottla_tests::run_jvms_at_full_speed();
    let (mut report, mut sides) = (Report::default(), None);
    report.part = "Broker";
    for (name, section) in ON_ONE_BROKER.into_iter().filter(|it| is_chosen(it.0)) {
        let took = gauge::seconds(|| section(&mut report, sides.get_or_insert_with(|| Side::all(&programs))));
        finish(&mut report, name, took);
    }
    drop(sides);
    programs.retain(|program| *program != Program::Kafka(Kafka::V4));
    for (part, name, section) in ON_THEIR_OWN.into_iter().filter(|it| is_chosen(it.1)) {
        report.part = part;
        let took = gauge::seconds(|| section(&mut report, &mut programs));
        finish(&mut report, name, took);
    }
}

fn finish(report: &mut Report, section: &str, seconds: f64) {
    println!("{section}, in {seconds:.0} s:");
    publish::save(&report.take());
}
