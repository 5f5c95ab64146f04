//! What producers were told of each transaction, beside what the committed logs and their readers say of it.

use std::collections::BTreeMap;

use ottla_wire::ids::ProducerId;

use crate::checks::Violation;
use crate::log::{Log, Payload};
use crate::network::{Host, Token};
use crate::world::PARTITIONS;

#[derive(Debug, Default)]
pub struct Transaction {
    /// Its producer began it after a successor had been given a later epoch.
    pub is_a_zombies: bool,
    pub asked_to_commit: bool,
    pub told_committed: bool,
    committed: [Option<bool>; PARTITIONS],
}

#[derive(Default)]
pub struct Outcomes {
    pub all: Vec<Transaction>,
    open: [BTreeMap<ProducerId, Vec<usize>>; PARTITIONS],
    read_to: [usize; PARTITIONS],
    /// The last request that has arrived on each channel.
    newest: BTreeMap<(Host, usize, i32), Token>,
}

impl Outcomes {
    /// A request that was given up goes with its connection, and so does not arrive after its successor.
    pub fn is_overtaken(&mut self, channel: (Host, usize, i32), token: Token) -> bool {
        let newest = self.newest.entry(channel).or_default();
        *newest = token.max(*newest);
        token < *newest
    }

    pub fn follow(&mut self, partition: usize, payload: &Payload) -> Result<(), Violation> {
        match *payload {
            Payload::InTransaction(producer, number) => {
                self.open[partition].entry(producer.id).or_default().push(number)
            }
            Payload::Marker(producer, marker) => {
                for number in self.open[partition].remove(&producer.id).unwrap_or_default() {
                    let it = &mut self.all[number];
                    if it.committed.contains(&Some(!marker.committed)) {
                        return Err(Violation::Torn(number));
                    }
                    if marker.committed && (!it.asked_to_commit || it.is_a_zombies) {
                        return Err(Violation::WronglyCommitted(number));
                    }
                    it.committed[partition] = Some(marker.committed);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads on as a `read_committed` consumer of this replica would.
    pub fn read(&mut self, partition: usize, log: &Log) -> Result<(), Violation> {
        for at in self.read_to[partition]..log.last_stable() {
            if let Payload::InTransaction(producer, number) = log.records[at].payload
                && self.all[number].committed[partition] != Some(!log.is_aborted(producer.id, at))
            {
                return Err(Violation::Misread(number));
            }
            self.read_to[partition] = at + 1;
        }
        Ok(())
    }

    pub fn count(&self, committed: bool) -> usize {
        self.all.iter().filter(|it| it.committed == [Some(committed); PARTITIONS]).count()
    }

    /// None hangs, and each is all or nothing.
    pub fn are_settled(&self) -> bool {
        let is_whole = |it: &Transaction| {
            it.committed == [Some(true); PARTITIONS]
                || !it.told_committed && !it.committed.contains(&Some(true))
        };
        self.open.iter().all(BTreeMap::is_empty) && self.all.iter().all(is_whole)
    }
}
