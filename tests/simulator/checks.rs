//! The promises, checked after every step against the one history that has been committed.

use std::collections::BTreeMap;

use ottla_wire::ids::{BrokerId, LeaderEpoch};

use crate::log::{Payload, Record};
use crate::node::Node;
use crate::transactions::Outcomes;
use crate::world::{DATA, OFFSETS, PARTITIONS, Surroundings};

#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// The current leader lacks a committed record.
    Lost {
        broker: BrokerId,
        partition: usize,
        offset: usize,
    },
    /// Below its high watermark, a replica differs from another.
    Diverged {
        broker: BrokerId,
        partition: usize,
        offset: usize,
    },
    TwoLeaders {
        partition: usize,
        epoch: LeaderEpoch,
    },
    /// The producer was told of a record that is not committed at that offset.
    FalselyAcknowledged {
        sequence: i32,
        offset: usize,
    },
    DoubledOrReordered {
        sequence: i32,
        offset: usize,
    },
    CommitForgotten {
        broker: BrokerId,
        commit: i32,
    },
    /// These name a transaction. It was committed in one partition, and aborted in another.
    Torn(usize),
    /// Its producer did not ask for that, or was a zombie.
    WronglyCommitted(usize),
    /// A `read_committed` consumer got a record of it that was open or aborted, or missed one that was committed.
    Misread(usize),
    NotHealed(String),
}

#[derive(Default)]
pub struct History {
    /// Every record that has been below some replica's high watermark.
    pub committed: [Vec<Record>; PARTITIONS],
    /// How often LeaderAndIsr has had to wait for a truncation.
    pub deferrals: u64,
    pub transactions: Outcomes,
    next_sequence: i32,
    leaders: BTreeMap<(usize, LeaderEpoch), BrokerId>,
    /// The coordinator's epoch and the number of acknowledged commits when they were last looked up.
    commits_checked: (Option<LeaderEpoch>, usize),
}

impl History {
    pub fn acknowledged(&self, sequence: i32, offset: usize) -> Result<(), Violation> {
        let holds = self.committed[DATA]
            .get(offset)
            .is_some_and(|record| record.payload == Payload::Numbered(sequence));
        if holds { Ok(()) } else { Err(Violation::FalselyAcknowledged { sequence, offset }) }
    }

    fn commit(&mut self, partition: usize, record: Record) -> Result<(), Violation> {
        if let Payload::Numbered(sequence) = record.payload
            && std::mem::replace(&mut self.next_sequence, sequence + 1) != sequence
        {
            return Err(Violation::DoubledOrReordered { sequence, offset: self.committed[partition].len() });
        }
        self.transactions.follow(partition, &record.payload)?;
        self.committed[partition].push(record);
        Ok(())
    }
}

/// Only the node that took the step can have changed.
pub fn check(node: &mut Node, commits: &[i32], around: &mut Surroundings) -> Result<(), Violation> {
    let broker = node.id;
    for (partition, replica) in node.partitions.iter_mut().enumerate() {
        let (history, log) = (&mut *around.history, &mut replica.log);
        while let Some(record) = log.records.get(log.agreed) {
            match history.committed[partition].get(log.agreed) {
                Some(committed) if committed == record => {}
                None if log.agreed < log.high_watermark => history.commit(partition, record.clone())?,
                _ => break,
            }
            log.agreed += 1;
        }
        let offset = log.agreed;
        if offset < log.high_watermark {
            return Err(Violation::Diverged { broker, partition, offset });
        }
        history.transactions.read(partition, log)?;
        let Some(epoch) = replica.leads() else { continue };
        if *history.leaders.entry((partition, epoch)).or_insert(broker) != broker {
            return Err(Violation::TwoLeaders { partition, epoch });
        }
        if around.zookeeper.states[partition].as_ref().is_none_or(|state| state.value.leader_epoch != epoch) {
            continue;
        }
        if offset < history.committed[partition].len() {
            return Err(Violation::Lost { broker, partition, offset });
        }
        let progress = (Some(epoch), commits.len());
        if partition == OFFSETS && std::mem::replace(&mut history.commits_checked, progress) != progress {
            let served = node.coordinator.as_mut().expect("the leader coordinates").offsets(around);
            if let Some(commit) = commits.iter().find(|commit| served.binary_search(commit).is_err()) {
                return Err(Violation::CommitForgotten { broker, commit: *commit });
            }
        }
    }
    Ok(())
}
