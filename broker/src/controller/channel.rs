//! The controller's line to one life of one broker: messages go in order, each until it is answered.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_client::{ClientError, Connection, ConnectionOptions};
use ottla_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, Topic, TopicPartition};
use ottla_wire::version::ClusterVersion;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Candidate;
use super::machine::{Event, LogEnd, Message, Registered};
use crate::cluster::{
    BrokerInfo, ControllerRequest, DialError, Dialer, PartitionInfo, Stamp, Stop, codec, versions,
};
use crate::replica::{ANY_REPLICA, LATEST};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Answer {
    pub from: BrokerEpoch,
    pub events: Vec<Event>,
}

/// Dropping it drops what has not been sent.
pub(super) struct Channel {
    pub epoch: BrokerEpoch,
    /// Grows only while a registered broker does not answer, by one message for each change.
    queue: mpsc::UnboundedSender<Message>,
    _task: AbortOnDropHandle<()>,
}

impl Channel {
    pub fn open(
        candidate: &Candidate,
        broker: &Registered,
        stamp: Stamp,
        answers: mpsc::UnboundedSender<Answer>,
    ) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let options = ConnectionOptions::new(&format!("controller-{}", stamp.controller));
        let mut line = Line {
            broker: broker.info.clone(),
            dialer: candidate.dialer.clone(),
            options: ConnectionOptions { timeout: candidate.settings.socket_timeout, ..options },
            version: candidate.version,
            stamp,
            connection: None,
        };
        let from = broker.epoch;
        let task = tokio::spawn(async move {
            while let Some(message) = queued.recv().await {
                let events = line.deliver(&message).await;
                if !events.is_empty() && answers.send(Answer { from, events }).is_err() {
                    return;
                }
            }
        });
        Self { epoch: from, queue, _task: AbortOnDropHandle::new(task) }
    }

    pub fn send(&self, message: Message) {
        // The task outlives the queue unless the term is over.
        let _ = self.queue.send(message);
    }
}

struct Line {
    broker: BrokerInfo,
    dialer: Dialer,
    options: ConnectionOptions,
    version: ClusterVersion,
    stamp: Stamp,
    connection: Option<Connection>,
}

impl Line {
    async fn deliver(&mut self, message: &Message) -> Vec<Event> {
        let mut failures = 0u32;
        loop {
            match self.attempt(message).await {
                Ok(events) => return events,
                // The first may be only a connection that had lain idle for too long.
                Err(error) if failures == 1 => {
                    tracing::warn!(
                        "the controller cannot reach broker {}, and keeps trying: {error}",
                        self.broker.id
                    );
                }
                Err(_) => {}
            }
            self.connection = None;
            tokio::time::sleep(RETRY_PAUSE * failures.min(5)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn attempt(&mut self, message: &Message) -> Result<Vec<Event>, DialError> {
        let connection = match self.connection.clone() {
            Some(connection) => connection,
            None => {
                let dialled = self.dialer.dial_as_controller(&self.broker, self.options.clone()).await?;
                self.connection.insert(dialled).clone()
            }
        };
        Ok(match message {
            Message::Request(ControllerRequest::LeaderAndIsr { partitions, leaders }) => {
                self.assign(&connection, partitions, leaders).await?
            }
            Message::Request(ControllerRequest::UpdateMetadata { brokers, partitions, deleted }) => {
                let version = versions::update_metadata(self.version);
                let request = codec::update_metadata(self.stamp, brokers, partitions, deleted, version);
                self.note_refusal(connection.call(&request, version).await?.error_code);
                Vec::new()
            }
            Message::Request(ControllerRequest::StopReplica(stops)) => self.stop(&connection, stops).await?,
            Message::AskLogEnds(partitions) => self.ask_log_ends(&connection, partitions).await?,
        })
    }

    /// A refusal means that this controller, or that life of the broker, is over. ZooKeeper will say so.
    fn note_refusal(&self, code: i16) {
        if let Some(error) = ResponseError::try_from_code(code) {
            tracing::warn!("broker {} refused the controller's request: {error}", self.broker.id);
        }
    }

    async fn assign(
        &self,
        connection: &Connection,
        partitions: &[PartitionInfo],
        leaders: &[BrokerInfo],
    ) -> Result<Vec<Event>, ClientError> {
        let version = versions::leader_and_isr(self.version);
        let request = codec::leader_and_isr(self.stamp, partitions, leaders, self.dialer.listener(), version);
        let response = connection.call(&request, version).await?;
        self.note_refusal(response.error_code);
        let flat = response.partition_errors.iter().map(|entry| (None, entry));
        let by_id = response
            .topics
            .iter()
            .flat_map(|t| t.partition_errors.iter().map(|entry| (Some(t.topic_id), entry)));
        let failed = flat
            .chain(by_id)
            .filter(|(_, entry)| entry.error_code == ResponseError::KafkaStorageError.code());
        let events = failed.filter_map(|(topic_id, entry)| {
            let topic = match topic_id {
                Some(_) => partitions.iter().find(|info| info.topic_id == topic_id)?.id.topic.clone(),
                None => Topic::new(&entry.topic_name).ok()?,
            };
            Some(Event::ReplicaFailed(self.broker.id, topic.partition(entry.partition_index)))
        });
        Ok(events.collect())
    }

    async fn stop(&self, connection: &Connection, stops: &[Stop]) -> Result<Vec<Event>, ClientError> {
        let version = versions::stop_replica(self.version);
        let mut events = Vec::new();
        for alike in stops.chunk_by(|a, b| a.delete == b.delete) {
            let response = connection.call(&codec::stop_replica(self.stamp, alike, version), version).await?;
            self.note_refusal(response.error_code);
            let done =
                response.partition_errors.iter().filter(|entry| entry.error_code == 0 && alike[0].delete);
            let ids = done.filter_map(|entry| {
                Some(Topic::new(&entry.topic_name).ok()?.partition(entry.partition_index))
            });
            events.extend(ids.map(|id| Event::ReplicaDeleted(self.broker.id, id)));
        }
        Ok(events)
    }

    async fn ask_log_ends(
        &self,
        connection: &Connection,
        partitions: &[(TopicPartition, LeaderEpoch)],
    ) -> Result<Vec<Event>, ClientError> {
        let version = versions::list_offsets(self.version);
        let asked = partitions.iter().map(|(id, _)| {
            (
                id.topic.clone(),
                ListOffsetsPartition::default().with_partition_index(id.partition).with_timestamp(LATEST),
            )
        });
        let topics = codec::by_topic(asked).into_iter().map(|(topic, partitions)| {
            ListOffsetsTopic::default().with_name(topic.to_wire()).with_partitions(partitions)
        });
        let request =
            ListOffsetsRequest::default().with_replica_id(ANY_REPLICA.into()).with_topics(topics.collect());
        let response = connection.call(&request, version).await?;

        let epochs: std::collections::HashMap<_, _> =
            partitions.iter().map(|(id, epoch)| ((id.topic.as_str(), id.partition), (id, *epoch))).collect();
        let broker: BrokerId = self.broker.id;
        let answers = response
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |p| (topic.name.as_str(), p)));
        let events = answers.filter_map(|(topic, answer)| {
            let (id, epoch) = *epochs.get(&(topic, answer.partition_index))?;
            let offset =
                Offset::from_wire(answer.old_style_offsets.first().copied().unwrap_or(answer.offset));
            Some(match offset.filter(|_| answer.error_code == 0) {
                Some(offset) => {
                    let end = LogEnd { last_epoch: LeaderEpoch::from_wire(answer.leader_epoch), offset };
                    Event::LogEnd(broker, id.clone(), epoch, end)
                }
                None => Event::ReplicaFailed(broker, id.clone()),
            })
        });
        Ok(events.collect())
    }
}
