//! What brokers should be told at the end of a round.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{BrokerId, LeaderEpoch, TopicPartition, ZnodeVersion};

use super::{Controller, Registered};
use crate::cluster::{BrokerInfo, ControllerRequest, PartitionInfo, Stop};

/// Each broker must get its messages in order, and again until it answers or registers anew.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Request(ControllerRequest),
    /// Answer with `Event::LogEnd`, giving the epoch back.
    AskLogEnds(Vec<(TopicPartition, LeaderEpoch)>),
}

/// What has changed in this round.
#[derive(Debug, Default)]
pub(super) struct News {
    /// The set of brokers.
    pub brokers: bool,
    pub needs_everything: BTreeSet<BrokerId>,
    pub shutting_down: BTreeSet<BrokerId>,
    /// Partitions in a new epoch, for their replicas.
    pub in_new_epoch: BTreeSet<TopicPartition>,
    /// Partitions that clients should see differently, for every broker.
    pub described: BTreeSet<TopicPartition>,
    pub deleted: BTreeSet<TopicPartition>,
    pub doomed: BTreeSet<(TopicPartition, BrokerId)>,
    pub asked: BTreeMap<BrokerId, Vec<(TopicPartition, LeaderEpoch)>>,
}

impl Controller {
    pub fn brokers(&self) -> impl Iterator<Item = &Registered> {
        self.brokers.values().map(|broker| &broker.registered)
    }

    /// Ends the round.
    pub fn messages(&mut self) -> Vec<(BrokerId, Message)> {
        let mut news = std::mem::take(&mut self.news);
        let describe = |ids: &mut dyn Iterator<Item = TopicPartition>| -> Vec<PartitionInfo> {
            ids.filter_map(|id| self.describe(id)).collect()
        };
        let in_new_epoch = describe(&mut news.in_new_epoch.iter().cloned());
        let described = describe(&mut news.described.iter().cloned());
        let wants_all = !news.needs_everything.is_empty() || !news.shutting_down.is_empty();
        let everything = if wants_all { describe(&mut self.partitions()) } else { Vec::new() };

        let mut messages = Vec::new();
        for id in self.brokers.keys().copied() {
            let mut send = |request| messages.push((id, Message::Request(request)));
            let is_newcomer = news.needs_everything.contains(&id);
            // Kafka's brokers follow only a leader that they know to be alive, so that news is first.
            if is_newcomer {
                send(self.metadata(
                    everything.clone(),
                    self.being_deleted().chain(news.deleted.clone()).collect(),
                ));
            } else if news.brokers {
                send(self.metadata(Vec::new(), Vec::new()));
            }
            let (stopped, hosted): (Vec<_>, Vec<_>) = if is_newcomer { &everything } else { &in_new_epoch }
                .iter()
                .filter(|info| info.replicas.contains(&id) && self.state(&info.id).is_some())
                .partition(|info| self.is_shutting_down(id) && info.leader != Some(id));
            if is_newcomer || !hosted.is_empty() {
                send(self.leader_and_isr(hosted.into_iter().cloned().collect()));
            }
            let stops = self.stops(
                id,
                &news,
                if news.shutting_down.contains(&id) { everything.iter().collect() } else { stopped },
            );
            if !stops.is_empty() {
                send(ControllerRequest::StopReplica(stops));
            }
            if !is_newcomer && (!described.is_empty() || !news.deleted.is_empty()) {
                send(self.metadata(described.clone(), news.deleted.iter().cloned().collect()));
            }
            messages.extend(news.asked.remove(&id).map(|asked| (id, Message::AskLogEnds(asked))));
        }
        for id in &news.in_new_epoch {
            if let Some(partition) = self.partition_mut(id) {
                partition.is_new = false;
            }
        }
        messages
    }

    /// `unwanted` holds partitions that a broker on its way out should not follow.
    fn stops(&self, broker: BrokerId, news: &News, unwanted: Vec<&PartitionInfo>) -> Vec<Stop> {
        let followed = unwanted
            .into_iter()
            .filter(|info| info.replicas.contains(&broker) && info.leader != Some(broker));
        let mut stops: Vec<Stop> = followed
            .map(|info| Stop { id: info.id.clone(), leader_epoch: Some(info.leader_epoch), delete: false })
            .collect();
        let doomed: Vec<_> = if news.needs_everything.contains(&broker) {
            self.doomed.iter().collect()
        } else {
            news.doomed.iter().filter_map(|key| self.doomed.get_key_value(key)).collect()
        };
        let own = doomed.into_iter().filter(|((_, holder), _)| *holder == broker);
        stops.extend(own.map(|((id, _), epoch)| Stop { id: id.clone(), leader_epoch: *epoch, delete: true }));
        stops
    }

    fn being_deleted(&self) -> impl Iterator<Item = TopicPartition> {
        let topics = self.topics.iter().filter(|(_, state)| state.deleting);
        topics.flat_map(|(topic, state)| state.partitions.keys().map(|number| topic.partition(*number)))
    }

    fn metadata(&self, partitions: Vec<PartitionInfo>, deleted: Vec<TopicPartition>) -> ControllerRequest {
        ControllerRequest::UpdateMetadata {
            brokers: self.brokers().map(|b| b.info.clone()).collect(),
            partitions,
            deleted,
        }
    }

    fn leader_and_isr(&self, partitions: Vec<PartitionInfo>) -> ControllerRequest {
        let ids: BTreeSet<BrokerId> = partitions.iter().filter_map(|info| info.leader).collect();
        let leaders: Vec<BrokerInfo> =
            self.brokers().map(|b| &b.info).filter(|b| ids.contains(&b.id)).cloned().collect();
        ControllerRequest::LeaderAndIsr { partitions, leaders }
    }

    /// A partition that has never had a live replica is described with no leader.
    fn describe(&self, id: TopicPartition) -> Option<PartitionInfo> {
        let (_, partition) = self.find(&id).ok()?;
        let placement = self.placement(&id)?;
        let state = partition.state.as_ref();
        Some(PartitionInfo {
            topic_id: self.assignment(&id.topic)?.topic_id,
            leader: partition.leader(),
            leader_epoch: partition.leader_epoch().unwrap_or_default(),
            isr: state.map(|state| state.value.isr.clone()).unwrap_or_default(),
            version: state.map_or(ZnodeVersion(0), |state| state.version),
            controller_epoch: state.map_or(self.epoch, |state| state.value.controller_epoch),
            offline: placement
                .replicas
                .iter()
                .copied()
                .filter(|broker| !self.is_live(*broker, &id))
                .collect(),
            replicas: placement.replicas,
            adding: placement.adding,
            removing: placement.removing,
            is_new: partition.is_new,
            id,
        })
    }
}
