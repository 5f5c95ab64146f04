//! One controller's term: the shell that feeds the machine and carries out its rounds.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ottla_wire::ids::{BrokerId, ControllerEpoch, Topic, TopicPartition};
use ottla_zk_schema::session::{Fence, Session, Watch};
use tokio::sync::mpsc;

use super::Candidate;
use super::channel::{Answer, Channel};
use super::machine::Controller;
use super::mailboxes::Mailbox;
use crate::cluster::Stamp;
use crate::cluster::znodes::ZnodeError;

/// A part of the tree that the controller watches.
pub(super) enum Subject {
    Brokers,
    TopicNames,
    Topic(Topic),
    State(TopicPartition),
    Mailbox(Mailbox),
}

/// The subjects that must be read again, in the order of reading.
#[derive(Default)]
pub(super) struct Stale {
    pub brokers: bool,
    pub topic_names: bool,
    pub topics: BTreeSet<Topic>,
    pub states: BTreeSet<TopicPartition>,
    pub mailboxes: BTreeSet<Mailbox>,
}

impl Stale {
    pub fn insert(&mut self, subject: Subject) {
        match subject {
            Subject::Brokers => self.brokers = true,
            Subject::TopicNames => self.topic_names = true,
            Subject::Topic(topic) => _ = self.topics.insert(topic),
            Subject::State(id) => _ = self.states.insert(id),
            Subject::Mailbox(mailbox) => _ = self.mailboxes.insert(mailbox),
        }
    }
}

pub(super) struct Term<'a> {
    pub candidate: &'a Candidate,
    pub session: &'a Session,
    pub fence: Fence,
    pub machine: Controller,
    /// Each subject that is in use is either here or in `watches`.
    pub stale: Stale,
    pub watched_topics: BTreeSet<Topic>,
    pub watched_states: BTreeSet<TopicPartition>,
    /// The moves in `/admin/reassign_partitions` that have been started.
    pub requested_moves: BTreeMap<TopicPartition, Vec<BrokerId>>,
    watches: FuturesUnordered<BoxFuture<'static, Subject>>,
    epoch: ControllerEpoch,
    channels: BTreeMap<BrokerId, Channel>,
}

impl<'a> Term<'a> {
    pub fn new(candidate: &'a Candidate, session: &'a Session, epoch: ControllerEpoch, fence: Fence) -> Self {
        Self {
            candidate,
            session,
            fence,
            machine: Controller::new(epoch),
            stale: Stale {
                brokers: true,
                topic_names: true,
                mailboxes: Mailbox::ALL.into(),
                ..Stale::default()
            },
            watched_topics: BTreeSet::new(),
            watched_states: BTreeSet::new(),
            requested_moves: BTreeMap::new(),
            watches: FuturesUnordered::new(),
            epoch,
            channels: BTreeMap::new(),
        }
    }

    pub fn watch(&mut self, subject: Subject, watch: Watch) {
        self.watches.push(watch.map(|()| subject).boxed());
    }

    /// Runs until ZooKeeper fails it or another controller has taken over.
    pub async fn run(mut self) -> ZnodeError {
        let mut commands = self.candidate.handle.open();
        let mut setting_changes = self.candidate.topic_settings.changes();
        // At most one answer for each message, and those wait in the channels.
        let (answered, mut answers) = mpsc::unbounded_channel::<Answer>();
        let rebalance_every = self.candidate.settings.rebalance_interval;
        let mut rebalance =
            rebalance_every.map(|every| tokio::time::interval_at(tokio::time::Instant::now() + every, every));
        let mut reply: Option<super::commands::Reply> = None;
        loop {
            if let Err(error) = self.round(&answered).await {
                return error;
            }
            if let Some(reply) = reply.take() {
                reply(&self.machine);
            }
            tokio::select! {
                Some(subject) = self.watches.next() => self.stale.insert(subject),
                Some(command) = commands.recv() => {
                    // The command may be about a topic or a broker that is only just there.
                    if let Err(error) = self.catch_up().await {
                        return error;
                    }
                    reply = Some(command(&mut self.machine));
                }
                Some(answer) = answers.recv() => {
                    if self.machine.brokers().any(|broker| broker.epoch == answer.from) {
                        answer.events.into_iter().for_each(|event| self.machine.observe(event));
                    }
                }
                Some(()) = setting_changes.next() => {
                    let topics: Vec<Topic> = self.machine.topics().cloned().collect();
                    self.observe_policies(topics);
                }
                Some(_) = async { Some(rebalance.as_mut()?.tick().await) } => {
                    for id in self.machine.imbalanced(self.candidate.settings.imbalance_percent) {
                        // A first replica that is down or behind gets its turn another time.
                        let _ = self.machine.elect(&id, false);
                    }
                }
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), ZnodeError> {
        while let Some(Some(subject)) = self.watches.next().now_or_never() {
            self.stale.insert(subject);
        }
        self.read_stale().await
    }

    async fn round(&mut self, answered: &mpsc::UnboundedSender<Answer>) -> Result<(), ZnodeError> {
        self.catch_up().await?;
        self.settle().await?;
        self.send(answered);
        self.clear_finished_moves().await
    }

    fn send(&mut self, answered: &mpsc::UnboundedSender<Answer>) {
        let mut before = std::mem::take(&mut self.channels);
        for broker in self.machine.brokers() {
            let kept = before.remove(&broker.info.id).filter(|channel| channel.epoch == broker.epoch);
            let channel = kept.unwrap_or_else(|| {
                let controller = self.candidate.membership.me.id;
                let stamp =
                    Stamp { controller, controller_epoch: self.epoch, broker_epoch: Some(broker.epoch) };
                Channel::open(self.candidate, broker, stamp, answered.clone())
            });
            self.channels.insert(broker.info.id, channel);
        }
        for (broker, message) in self.machine.messages() {
            if let Some(channel) = self.channels.get(&broker) {
                channel.send(message);
            }
        }
    }
}
