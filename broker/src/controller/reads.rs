//! From znodes to the machine's events.
//!
//! A payload that cannot be read is logged and its subject left as it is, so that one bad znode does
//! not stop the cluster.

use std::mem::take;

use ottla_wire::ids::{BrokerEpoch, BrokerId, Topic, TopicPartition};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::brokers::{self, Registration};
use ottla_zk_schema::ottla::brokers as ours;
use ottla_zk_schema::session::{Error, Stat, Write};
use ottla_zk_schema::topics::{self, Assignment, PartitionState};

use super::machine::{Event, Policy, Registered, Stored};
use super::term::{Subject, Term};
use crate::cluster::znodes::{self, ZnodeError};
use crate::cluster::{BrokerInfo, versions};

/// Watches set in one pipelined batch.
const BATCH: usize = 1000;

pub(super) fn readable<T>(read: Result<T, ZnodeError>) -> Option<T> {
    read.inspect_err(|error| tracing::error!("the controller is passing over {error}")).ok()
}

fn stored<T>((value, stat): (T, Stat)) -> Stored<T> {
    Stored { value, version: stat.version }
}

impl Term<'_> {
    pub(super) async fn read_stale(&mut self) -> Result<(), ZnodeError> {
        loop {
            let stale = &mut self.stale;
            if take(&mut stale.brokers) {
                self.read_brokers().await?;
            } else if take(&mut stale.topic_names) {
                self.read_topic_names().await?;
            } else if !stale.topics.is_empty() {
                let batch = std::iter::from_fn(|| stale.topics.pop_first()).take(BATCH).collect();
                self.watch_topics(batch).await?;
            } else if !stale.states.is_empty() {
                let mut batch = Vec::from_iter(take(&mut stale.states));
                batch.iter().for_each(|id| _ = self.watched_states.remove(id));
                batch.retain(|id| self.machine.assignment(&id.topic).is_some());
                self.read_states(batch).await?;
            } else if !stale.mailboxes.is_empty() {
                let batch = Vec::from_iter(take(&mut stale.mailboxes));
                self.read_mailboxes(batch).await?;
            } else {
                return Ok(());
            }
        }
    }

    async fn watch_children(&mut self, subject: Subject, path: &ZnodePath) -> Result<Vec<String>, Error> {
        let (names, watch) = self.session.watch_children(path).await?;
        self.watch(subject, watch);
        Ok(names.unwrap_or_default())
    }

    /// Each broker's znode is read anew, since one may have come back between two listings.
    async fn read_brokers(&mut self) -> Result<(), Error> {
        let names = self.watch_children(Subject::Brokers, &brokers::ids()).await?;
        let ids: Vec<BrokerId> =
            names.iter().filter_map(|name| BrokerId::from_wire(name.parse().ok()?)).collect();
        let paths: Vec<_> = ids.iter().copied().map(brokers::registration).collect();
        let registrations = znodes::read_all(self.session, &paths, Registration::decode).await?;
        // After the registrations, because a broker writes its mark before it registers.
        let marks =
            self.session.stat_all(&ids.iter().copied().map(ours::lost_tail).collect::<Vec<_>>()).await;
        let mut registered = Vec::new();
        for ((id, registration), mark) in ids.into_iter().zip(registrations).zip(marks) {
            let lost_tail = mark?.map(|stat| stat.version);
            registered.extend(readable(registration).flatten().map(|(registration, stat)| Registered {
                info: BrokerInfo { id, endpoints: registration.endpoints, rack: registration.rack },
                epoch: BrokerEpoch(stat.czxid),
                lost_tail,
            }));
        }
        tracing::info!(
            "live brokers: {:?}",
            registered.iter().map(|broker| broker.info.id.0).collect::<Vec<_>>()
        );
        self.machine.observe(Event::Brokers(registered));
        Ok(())
    }

    async fn read_topic_names(&mut self) -> Result<(), Error> {
        for name in self.watch_children(Subject::TopicNames, &topics::all()).await? {
            match Topic::new(&name) {
                Ok(topic) if self.watched_topics.insert(topic.clone()) => {
                    self.stale.insert(Subject::Topic(topic))
                }
                Ok(_) => {}
                Err(cause) => tracing::error!("the controller is passing over topic {name:?}: {cause}"),
            }
        }
        Ok(())
    }

    async fn watch_topics(&mut self, batch: Vec<Topic>) -> Result<(), Error> {
        let paths: Vec<_> = batch.iter().map(topics::assignment).collect();
        // A watch on a deleted topic would stay for ever. The one on the list tells if it comes back.
        self.session.sync().await?;
        let mut present = Vec::new();
        for ((topic, path), stat) in batch.iter().zip(&paths).zip(self.session.stat_all(&paths).await) {
            match stat? {
                Some(_) => present.push((topic, path)),
                None => _ = self.watched_topics.remove(topic),
            }
        }
        let (present, paths): (Vec<_>, Vec<_>) = present.into_iter().unzip();
        for (topic, watch) in present.into_iter().zip(self.session.watch_all(paths).await?) {
            self.watch(Subject::Topic(topic.clone()), watch);
        }
        self.read_topics(batch).await
    }

    /// Reads topic znodes, with the settings and states of what is new in them.
    pub(super) async fn read_topics(&mut self, batch: Vec<Topic>) -> Result<(), Error> {
        let paths: Vec<_> = batch.iter().map(topics::assignment).collect();
        let found = znodes::read_all(self.session, &paths, Assignment::decode).await?;
        let (mut new_topics, mut new_partitions) = (Vec::new(), Vec::new());
        for (topic, found) in batch.into_iter().zip(found) {
            let Some(found) = readable(found) else { continue };
            let Some(assignment) = found.map(stored) else {
                self.machine.observe(Event::Topic(topic, None));
                continue;
            };
            let Some(assignment) = self.with_id(&topic, assignment).await? else { continue };
            let known = self.machine.assignment(&topic);
            let numbers = assignment.value.partitions.keys();
            let added =
                numbers.filter(|number| known.is_none_or(|known| !known.partitions.contains_key(number)));
            new_partitions.extend(added.map(|number| topic.partition(*number)));
            new_topics.extend(known.is_none().then(|| topic.clone()));
            self.machine.observe(Event::Topic(topic, Some(assignment)));
        }
        let (settings, session) = (&self.candidate.topic_settings, self.session);
        tokio::try_join!(settings.load(session, new_topics.clone()), self.read_states(new_partitions))?;
        self.observe_policies(new_topics);
        Ok(())
    }

    /// Old tools write topics with no id, and drop the id when they add partitions. `None` if the
    /// znode has changed again, in which case its watch has fired.
    async fn with_id(
        &mut self,
        topic: &Topic,
        mut found: Stored<Assignment>,
    ) -> Result<Option<Stored<Assignment>>, Error> {
        if found.value.topic_id.is_some() || !versions::has_topic_ids(self.candidate.version) {
            return Ok(Some(found));
        }
        let known =
            self.machine.assignment(topic).filter(|_| found.version.0 > 0).and_then(|known| known.topic_id);
        found.value.topic_id = Some(known.unwrap_or_else(crate::cluster::topics::new_id));
        let data = found.value.encode(self.candidate.version);
        let write = Write::Set { path: topics::assignment(topic), data, version: Some(found.version) };
        match self.session.write(&write, Some(&self.fence)).await {
            Ok(_) => Ok(Some(Stored { version: found.version.next(), ..found })),
            Err(Error::BadVersion(_) | Error::NoNode(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn observe_policies(&mut self, topics: Vec<Topic>) {
        for topic in topics {
            let Some(settings) = self.candidate.topic_settings.of(&topic) else { continue };
            let policy = Policy {
                unclean_election: settings.unclean_election,
                min_insync: settings.min_insync_replicas,
            };
            self.machine.observe(Event::Policy(topic, policy));
        }
    }

    async fn watch_states(&mut self, partitions: &[TopicPartition]) -> Result<(), Error> {
        let fresh: Vec<_> =
            partitions.iter().filter(|id| self.watched_states.insert((*id).clone())).collect();
        for batch in fresh.chunks(BATCH) {
            let paths: Vec<_> = batch.iter().map(|id| topics::state(id)).collect();
            for (id, watch) in batch.iter().zip(self.session.watch_all(&paths).await?) {
                self.watch(Subject::State((*id).clone()), watch);
            }
        }
        Ok(())
    }

    pub(super) async fn read_states(&mut self, partitions: Vec<TopicPartition>) -> Result<(), Error> {
        if !versions::controller_hears_of_isr_changes(self.candidate.version) {
            self.watch_states(&partitions).await?;
        }
        let paths: Vec<_> = partitions.iter().map(topics::state).collect();
        for (id, found) in
            partitions.into_iter().zip(znodes::read_all(self.session, &paths, PartitionState::decode).await?)
        {
            match readable(found) {
                Some(found) => self.machine.observe(Event::State(id, found.map(stored))),
                None => self.machine.observe(Event::StateUnreadable(id)),
            }
        }
        Ok(())
    }
}
