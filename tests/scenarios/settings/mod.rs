//! Kafka's settings mean here what they mean to Kafka, and `--check` tells the truth about them.

pub mod certificates;
mod files;
mod older_certificates;
mod stored;

use ottla_tests::{Broker, Finished, broker_command, run};

fn ottla(broker: &Broker, arguments: &[&str]) -> Finished {
    run(broker_command().arg(broker.config_file()).args(arguments), "")
}

/// `--check` and the start both end with this status, and say these things.
#[track_caller]
fn assert_refused(broker: &Broker, code: i32, phrases: &[&str]) {
    for Finished { code: found, stdout, stderr } in [ottla(broker, &["--check"]), ottla(broker, &[])] {
        let said = stdout + &stderr;
        assert_eq!(found, Some(code), "{said}");
        phrases.iter().for_each(|phrase| assert!(said.contains(phrase), "{phrase}: {said}"));
    }
}
