//! A transaction whose outcome is decided, on its way into every partition.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use ottla_wire::ids::TopicPartition;

use super::messages::{Outcome, Report};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The operator is told of each so many failures: first after about half a minute.
const FAILURES_PER_REPORT: u32 = 32;

#[derive(Debug)]
pub struct Ending {
    pub unmarked: BTreeSet<TopicPartition>,
    /// One at a time, so that no marker can overtake another.
    pub attempt: Option<u64>,
    pub not_before: Duration,
    failures: u32,
}

impl Ending {
    pub fn new(partitions: BTreeSet<TopicPartition>) -> Self {
        Self { unmarked: partitions, attempt: None, not_before: Duration::ZERO, failures: 0 }
    }

    pub fn hear(&mut self, id: &str, outcomes: Vec<(TopicPartition, Outcome)>, now: Duration) -> Vec<Report> {
        let (mut reports, mut failure) = (Vec::new(), None);
        for (partition, outcome) in outcomes {
            match outcome {
                // A log in an older format has taken none of the transaction's records either.
                Ok(()) | Err(UnsupportedForMessageFormat) => _ = self.unmarked.remove(&partition),
                Err(InvalidProducerEpoch) => {
                    self.unmarked.remove(&partition);
                    reports.push(Report::Unmarkable { id: id.into(), partition });
                }
                Err(error) => failure = Some(Report::Stuck { id: id.into(), partition, error }),
            }
        }
        self.attempt = None;
        if !self.unmarked.is_empty() {
            self.back_off(now);
            reports.extend(failure.filter(|_| self.failures.is_multiple_of(FAILURES_PER_REPORT)));
        }
        reports
    }

    pub fn back_off(&mut self, now: Duration) {
        self.not_before = now + FIRST_PAUSE.saturating_mul(1 << self.failures.min(16)).min(LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
    }
}
