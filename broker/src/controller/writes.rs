//! From the machine's writes to znodes, pipelined, and each fenced by the controller's epoch.

use std::collections::BTreeSet;

use ottla_wire::ids::Topic;
use ottla_zk_schema::admin::{self, Reassignment};
use ottla_zk_schema::configs::Entity;
use ottla_zk_schema::ottla::brokers as ours;
use ottla_zk_schema::session::{self, Error};
use ottla_zk_schema::{ZnodePath, topics};

use super::machine::{Event, Stored, Write};
use super::term::Term;
use crate::cluster::znodes::{self, ZnodeError};

/// Whether reading the znode back will tell what to do next. Anything else ends the term.
fn is_conflict(error: &Error) -> bool {
    matches!(error, Error::BadVersion(_) | Error::Exists(_) | Error::NoNode(_) | Error::OutcomeUnknown(_))
}

impl Term<'_> {
    /// Writes until the machine has nothing more to store.
    pub(super) async fn settle(&mut self) -> Result<(), Error> {
        loop {
            let writes = self.machine.writes();
            if writes.is_empty() {
                return Ok(());
            }
            self.write(writes).await?;
        }
    }

    async fn write(&mut self, writes: Vec<Write>) -> Result<(), Error> {
        let version = self.candidate.version;
        let mut parents: BTreeSet<ZnodePath> = BTreeSet::new();
        let (mut planned, mut requests) = (Vec::new(), Vec::new());
        for write in writes {
            requests.push(match &write {
                Write::State(id, state, None) => {
                    parents.extend([topics::partitions(&id.topic), topics::partition(id)]);
                    session::Write::create(topics::state(id), state.encode(version))
                }
                Write::State(id, state, expected) => session::Write::Set {
                    path: topics::state(id),
                    data: state.encode(version),
                    version: *expected,
                },
                Write::Assignment(topic, stored) => {
                    let data = stored.value.encode(version);
                    session::Write::Set {
                        path: topics::assignment(topic),
                        data,
                        version: Some(stored.version),
                    }
                }
                Write::ClearMark(broker, expected) => {
                    // A lost reply ends the term, so the mark is gone before the broker hears anything.
                    let clear =
                        session::Write::Delete { path: ours::lost_tail(*broker), version: Some(*expected) };
                    match self.session.write(&clear, Some(&self.fence)).await {
                        Ok(_) | Err(Error::NoNode(_) | Error::BadVersion(_)) => continue,
                        Err(error) => return Err(error),
                    }
                }
                Write::RemoveTopic(topic) => {
                    self.remove_topic(topic).await?;
                    continue;
                }
            });
            planned.push(write);
        }
        let skipped = parents.len();
        let requests: Vec<_> = parents
            .into_iter()
            .map(|path| session::Write::create(path, Vec::new()))
            .chain(requests)
            .collect();
        let outcomes = self.session.write_all(&requests, Some(&self.fence)).await.into_iter().skip(skipped);

        let (mut unsure_states, mut unsure_topics) = (Vec::new(), BTreeSet::new());
        for (write, outcome) in planned.into_iter().zip(outcomes) {
            match (write, outcome.map(|written| written.version().unwrap_or_default())) {
                (_, Err(error)) if !is_conflict(&error) => return Err(error),
                (Write::State(id, value, expected), Ok(version)) => {
                    if expected.is_some() {
                        log_change(&id, self.machine.state(&id).map(|before| &before.value), &value);
                    }
                    self.machine.observe(Event::StateWritten(id, Stored { value, version }));
                }
                (Write::State(id, ..), Err(error)) => {
                    unsure_topics.extend(matches!(error, Error::NoNode(_)).then(|| id.topic.clone()));
                    unsure_states.push(id);
                }
                (Write::Assignment(topic, stored), Ok(version)) => {
                    self.machine.observe(Event::Topic(topic, Some(Stored { version, ..stored })));
                }
                (Write::Assignment(topic, _), Err(_)) => unsure_topics.extend([topic]),
                (Write::ClearMark(..) | Write::RemoveTopic(_), _) => {}
            }
        }
        if !unsure_states.is_empty() || !unsure_topics.is_empty() {
            self.session.sync().await?;
            self.read_topics(unsure_topics.into_iter().collect()).await?;
            self.read_states(unsure_states).await?;
        }
        Ok(())
    }

    /// The request goes last: it tells a successor to finish, and keeps the name from being reused.
    async fn remove_topic(&mut self, topic: &Topic) -> Result<(), Error> {
        for top in
            [Entity::Topic(topic.clone()).path(), topics::assignment(topic), admin::delete_topic(topic)]
        {
            self.session.delete_tree(&top, Some(&self.fence)).await?;
        }
        tracing::info!("topic {topic} is deleted");
        self.machine.observe(Event::Topic(topic.clone(), None));
        Ok(())
    }

    pub(super) async fn delete_all(&mut self, paths: Vec<ZnodePath>) -> Result<(), Error> {
        let deletes: Vec<_> =
            paths.into_iter().map(|path| session::Write::Delete { path, version: None }).collect();
        let outcomes = self.session.write_all(&deletes, Some(&self.fence)).await;
        outcomes
            .into_iter()
            .find_map(|outcome| outcome.err().filter(|e| !matches!(e, Error::NoNode(_))))
            .map_or(Ok(()), Err)
    }

    /// Takes moves that are over, or were refused or replaced, out of `/admin/reassign_partitions`.
    pub(super) async fn clear_finished_moves(&mut self) -> Result<(), ZnodeError> {
        let is_over = |id: &_, target: &Vec<_>| {
            self.machine
                .placement(id)
                .is_none_or(|placement| !placement.is_moving() || placement.target() != *target)
        };
        if !self.requested_moves.iter().any(|(id, target)| is_over(id, target)) {
            return Ok(());
        }
        let path = admin::reassign_partitions();
        let Some((mut request, stat)) = znodes::read(self.session, &path, Reassignment::decode).await? else {
            return Ok(());
        };
        request.partitions.retain(|entry| {
            let id = entry.topic.partition(entry.partition);
            self.requested_moves.get(&id) != Some(&entry.replicas) || !is_over(&id, &entry.replicas)
        });
        let version = Some(stat.version);
        let write = if request.partitions.is_empty() {
            session::Write::Delete { path, version }
        } else {
            session::Write::Set { path, data: request.encode(self.candidate.version), version }
        };
        match self.session.write(&write, Some(&self.fence)).await {
            Ok(_) => self.requested_moves.retain(|id, target| !is_over(id, target)),
            // Its watch has fired, so there will be another round.
            Err(Error::BadVersion(_) | Error::NoNode(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Ordinary moves of leadership would flood the log, so only the grave ones are told by default.
fn log_change(
    id: &ottla_wire::ids::TopicPartition,
    before: Option<&topics::PartitionState>,
    after: &topics::PartitionState,
) {
    let isr: Vec<i32> = after.isr.iter().map(|broker| broker.0).collect();
    match after.leader {
        None if isr.is_empty() => tracing::warn!(
            "partition {id} has no leader: its last in-sync replica may have lost records, so it waits for a \
             replica known to have every committed one, or else for all replicas; an unclean election ends the wait"
        ),
        None => tracing::warn!("partition {id} has no leader until one of brokers {isr:?} is back"),
        Some(leader)
            if before.is_some_and(|before| {
                !before.isr.is_empty() && !before.isr.iter().chain(&before.eligible).any(|id| *id == leader)
            }) =>
        {
            tracing::warn!(
                "partition {id}: broker {leader} leads by an unclean election, which may lose records"
            );
        }
        Some(leader) => {
            tracing::debug!("partition {id}: leader {leader}, epoch {}, ISR {isr:?}", after.leader_epoch)
        }
    }
}
