//! A real producer, and what became of the records that it was given.

use std::ops::Range;

use crate::driver::{self, Driver};
use crate::{Process, until};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

impl Record {
    /// Key and value are the number in decimal, and the numbers are dealt over the partitions.
    pub fn numbered(number: u64, partitions: u64) -> Self {
        let digits = Some(number.to_string().into_bytes());
        Self { partition: (number % partitions) as i32, key: digits.clone(), value: digits }
    }

    /// The number of a record made by [`Self::numbered`].
    pub fn number(&self) -> u64 {
        let digits = self.value.as_deref().and_then(|value| str::from_utf8(value).ok());
        digits.and_then(|digits| digits.parse().ok()).expect("a numbered record")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acked {
    pub record: Record,
    /// The Scala producer and pykafka do not tell.
    pub offset: Option<i64>,
}

#[derive(Debug)]
pub struct Producer {
    driver: Driver,
    sent: Vec<Record>,
    acked: Vec<Acked>,
    failed: Vec<(Record, String)>,
}

impl Producer {
    pub(crate) fn new(driver: Driver) -> Self {
        Self { driver, sent: Vec::new(), acked: Vec::new(), failed: Vec::new() }
    }

    /// Hands records to the client, without waiting for the broker.
    #[track_caller]
    pub fn send(&mut self, records: impl IntoIterator<Item = Record>) {
        let mut line = String::from("send");
        for record in records {
            let (key, value) =
                (driver::encode(record.key.as_deref()), driver::encode(record.value.as_deref()));
            line += &format!(" {}:{}:{key}:{value}", self.sent.len(), record.partition);
            self.sent.push(record);
        }
        if line != "send" {
            self.driver.say(&line);
        }
    }

    #[track_caller]
    pub fn send_numbered(&mut self, numbers: Range<u64>, partitions: u64) {
        self.send(numbers.map(|number| Record::numbered(number, partitions)));
    }

    /// Waits until every record is acknowledged or has failed.
    #[track_caller]
    pub fn settle(&mut self) {
        until("the producer's answers", || {
            self.read();
            let settled = self.acked.len() + self.failed.len() == self.sent.len();
            assert!(settled || !self.driver.has_ended(), "the producer ended early");
            settled
        });
    }

    /// Waits until every record is acknowledged, and panics if one fails.
    #[track_caller]
    pub fn flush(&mut self) {
        self.settle();
        assert!(self.failed.is_empty(), "{} records failed, first {:?}", self.failed.len(), self.failed[0]);
    }

    /// In the order of their acknowledgements so far.
    pub fn acked(&mut self) -> &[Acked] {
        self.read();
        &self.acked
    }

    /// Each with the client's reason. A failed record may still have been written.
    pub fn failed(&mut self) -> &[(Record, String)] {
        self.read();
        &self.failed
    }

    /// Closes the client cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        let lines = self.driver.stop();
        self.note(lines);
    }

    /// For signals.
    pub fn process(&mut self) -> &mut Process {
        &mut self.driver.process
    }

    fn read(&mut self) {
        let lines = self.driver.lines();
        self.note(lines);
    }

    fn note(&mut self, lines: Vec<String>) {
        for line in lines {
            let record = |id: &str| self.sent[id.parse::<usize>().expect("an id")].clone();
            match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["ready"] => {}
                ["acked", id, offset] => {
                    let offset = offset.parse().ok().filter(|offset| *offset >= 0);
                    self.acked.push(Acked { record: record(id), offset });
                }
                ["failed", id, reason] => self.failed.push((record(id), reason.into())),
                _ => panic!("the producer said {line:?}"),
            }
        }
    }
}
