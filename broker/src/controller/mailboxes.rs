//! The znodes in which brokers and tools leave word for the controller.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use ottla_wire::ids::{Topic, TopicPartition};
use ottla_zk_schema::admin::{self, Reassignment};
use ottla_zk_schema::session::{Error, Session, Watch, Znode};
use ottla_zk_schema::topics::{self, PartitionList};
use ottla_zk_schema::{ZnodePath, disk_events};

use super::machine::Event;
use super::reads::readable;
use super::term::{Subject, Term};
use crate::cluster::znodes::{self, Decode};

/// They are acted on in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mailbox {
    IsrChanges,
    DiskEvents,
    /// For a cluster whose release has no place for them.
    OwnDiskEvents,
    Deletions,
    Reassignments,
    PreferredElection,
}

/// A mailbox has either children or a request of its own.
#[derive(Default)]
struct Contents {
    names: Vec<String>,
    request: Option<Znode>,
}

impl Mailbox {
    pub const ALL: [Self; 6] = [
        Self::IsrChanges,
        Self::DiskEvents,
        Self::OwnDiskEvents,
        Self::Deletions,
        Self::Reassignments,
        Self::PreferredElection,
    ];

    fn path(self) -> ZnodePath {
        match self {
            Self::IsrChanges => topics::isr_changes(),
            Self::DiskEvents => disk_events::all(),
            Self::OwnDiskEvents => disk_events::ours(),
            Self::Deletions => admin::delete_topics(),
            Self::Reassignments => admin::reassign_partitions(),
            Self::PreferredElection => admin::preferred_replica_election(),
        }
    }

    async fn open(self, session: &Session) -> Result<(Contents, Watch), Error> {
        if matches!(self, Self::Reassignments | Self::PreferredElection) {
            // There is seldom a request, and then this takes one round trip where `watch_data` takes two.
            let (stat, watch) = session.watch_stat(&self.path()).await?;
            let request = if stat.is_some() { session.get(&self.path()).await? } else { None };
            return Ok((Contents { request, ..Contents::default() }, watch));
        }
        let (names, watch) = session.watch_children(&self.path()).await?;
        Ok((Contents { names: names.unwrap_or_default(), ..Contents::default() }, watch))
    }
}

impl Term<'_> {
    /// They are opened together, as a new controller tells the brokers nothing until it has seen them all.
    pub(super) async fn read_mailboxes(&mut self, mailboxes: Vec<Mailbox>) -> Result<(), Error> {
        let opened = try_join_all(mailboxes.iter().map(|mailbox| mailbox.open(self.session))).await?;
        for (mailbox, (Contents { names, request }, watch)) in mailboxes.into_iter().zip(opened) {
            self.watch(Subject::Mailbox(mailbox), watch);
            match mailbox {
                Mailbox::IsrChanges => {
                    let (paths, lists) = self.read_notices(mailbox, &names, PartitionList::decode).await?;
                    let changed: BTreeSet<TopicPartition> =
                        lists.into_iter().flat_map(|list| list.partitions).collect();
                    self.read_states(changed.into_iter().collect()).await?;
                    self.delete_all(paths).await?;
                }
                Mailbox::DiskEvents | Mailbox::OwnDiskEvents => {
                    let (paths, failed) = self.read_notices(mailbox, &names, disk_events::decode).await?;
                    failed.into_iter().for_each(|broker| self.machine.observe(Event::DiskEvent(broker)));
                    self.delete_all(paths).await?;
                }
                Mailbox::Deletions => self.start_deletions(names).await?,
                Mailbox::Reassignments => self.start_reassignments(request).await?,
                Mailbox::PreferredElection => self.elect_preferred(request).await?,
            }
        }
        Ok(())
    }

    async fn read_notices<T>(
        &mut self,
        mailbox: Mailbox,
        names: &[String],
        decode: Decode<T>,
    ) -> Result<(Vec<ZnodePath>, Vec<T>), Error> {
        let parent = mailbox.path();
        let paths: Vec<_> = names.iter().filter_map(|name| parent.child(name).ok()).collect();
        let notices = znodes::read_all(self.session, &paths, decode).await?;
        Ok((paths, notices.into_iter().filter_map(|notice| Some(readable(notice)??.0)).collect()))
    }

    async fn start_deletions(&mut self, names: Vec<String>) -> Result<(), Error> {
        let mut void = Vec::new();
        for name in names {
            let topic = Topic::new(&name).ok();
            if let Some(unknown) = topic.clone().filter(|topic| self.machine.assignment(topic).is_none()) {
                // It may be so new that its watch has yet to be served.
                self.read_topics(vec![unknown]).await?;
            }
            match topic.filter(|topic| self.machine.assignment(topic).is_some()) {
                Some(topic) if self.candidate.settings.delete_topics => {
                    self.machine.observe(Event::DeleteTopic(topic));
                    continue;
                }
                Some(topic) => tracing::warn!("topic {topic} is kept, because delete.topic.enable is false"),
                None => {}
            }
            void.extend(admin::delete_topics().child(&name));
        }
        self.delete_all(void).await
    }

    /// Decodes a request that a tool has left, and removes it if it makes no sense.
    async fn decode_request<T>(
        &mut self,
        path: ZnodePath,
        znode: Option<Znode>,
        decode: Decode<T>,
    ) -> Result<Option<T>, Error> {
        let Some(request) = readable(znodes::decoded(&path, znode, decode)) else {
            return self.delete_all(vec![path]).await.map(|()| None);
        };
        Ok(request.map(|(request, _)| request))
    }

    async fn start_reassignments(&mut self, znode: Option<Znode>) -> Result<(), Error> {
        let request = self.decode_request(admin::reassign_partitions(), znode, Reassignment::decode).await?;
        let started = std::mem::take(&mut self.requested_moves);
        let Some(request) = request else { return Ok(()) };
        if request.partitions.is_empty() {
            return self.delete_all(vec![admin::reassign_partitions()]).await;
        }
        for entry in request.partitions {
            let id = entry.topic.partition(entry.partition);
            if started.get(&id) != Some(&entry.replicas)
                && let Err(error) = self.machine.reassign(&id, Some(entry.replicas.clone()))
            {
                tracing::warn!("partition {id} is not moved to {:?}: {error}", entry.replicas);
            }
            self.requested_moves.insert(id, entry.replicas);
        }
        Ok(())
    }

    async fn elect_preferred(&mut self, znode: Option<Znode>) -> Result<(), Error> {
        let path = admin::preferred_replica_election();
        let Some(request) = self.decode_request(path.clone(), znode, PartitionList::decode).await? else {
            return Ok(());
        };
        for id in request.partitions {
            if let Err(error) = self.machine.elect(&id, false) {
                tracing::info!("no preferred election for partition {id}: {error}");
            }
        }
        // The request goes only once the elections are stored, so that a successor can finish them.
        self.settle().await?;
        self.delete_all(vec![path]).await
    }
}
