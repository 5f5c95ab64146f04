//! The questions that come before records: where a leader's epochs end, and what its logs still hold.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest};
use ottla_client::{ClientError, Connection};
use ottla_wire::ids::{LeaderEpoch, Offset};

use super::{Asked, Fetcher, nest};
use crate::cluster::versions;
use crate::replica::follower::Answer;
use crate::replica::reads::{EARLIEST, LATEST};

impl Fetcher {
    pub(super) async fn reconcile(
        &mut self,
        connection: &Connection,
        asked: Vec<Asked<LeaderEpoch>>,
    ) -> Result<(), ClientError> {
        let Some(version) =
            versions::offset_for_leader_epoch(self.context.version).filter(|_| !asked.is_empty())
        else {
            return Ok(());
        };
        let topics = nest(&asked, |asked| {
            OffsetForLeaderPartition::default()
                .with_partition(asked.partition.id.partition)
                .with_current_leader_epoch(asked.epoch.0)
                .with_leader_epoch(asked.about.0)
        });
        let topics = topics.map(|(topic, all)| {
            OffsetForLeaderTopic::default().with_topic(topic.to_wire()).with_partitions(all)
        });
        let request =
            OffsetForLeaderEpochRequest::default().with_replica_id(self.me()).with_topics(topics.collect());
        let response = connection.call(&request, version).await?;
        let answers = response.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|p| (topic.topic.as_str(), p.partition, p.error_code, (p.leader_epoch, p.end_offset)))
        });
        let answered = pair(asked, answers).map(|(asked, answer)| {
            // Version 0 does not say which epoch it found.
            let read = |(epoch, end)| {
                Some((LeaderEpoch::from_wire(epoch).unwrap_or(asked.about), Offset::from_wire(end)?))
            };
            let answer = answer.map(read).map(Answer::EpochEnd);
            (asked, answer)
        });
        self.apply(answered);
        Ok(())
    }

    pub(super) async fn find_ranges(
        &mut self,
        connection: &Connection,
        asked: Vec<Asked<()>>,
    ) -> Result<(), ClientError> {
        if asked.is_empty() {
            return Ok(());
        }
        let request = |timestamp| {
            let topics = nest(&asked, |asked| {
                ListOffsetsPartition::default()
                    .with_partition_index(asked.partition.id.partition)
                    .with_current_leader_epoch(asked.epoch.0)
                    .with_timestamp(timestamp)
            });
            let topics = topics.map(|(topic, all)| {
                ListOffsetsTopic::default().with_name(topic.to_wire()).with_partitions(all)
            });
            ListOffsetsRequest::default().with_replica_id(self.me()).with_topics(topics.collect())
        };
        let version = versions::list_offsets(self.context.version);
        let (earliest, latest) = (request(EARLIEST), request(LATEST));
        let (starts, ends) =
            tokio::try_join!(connection.call(&earliest, version), connection.call(&latest, version))?;
        let [starts, ends] = [&starts, &ends].map(|response| {
            response.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|p| {
                    let offset = Offset::from_wire(p.old_style_offsets.first().copied().unwrap_or(p.offset));
                    (topic.name.as_str(), p.partition_index, p.error_code, offset)
                })
            })
        });
        let (asked, starts): (Vec<_>, Vec<_>) = pair(asked, starts).unzip();
        let answered = pair(asked, ends).zip(starts).map(|((asked, end), start)| {
            let range = start.and_then(|start| start.zip(end?).ok_or(ResponseError::OffsetNotAvailable));
            (asked, range.map(|(start, end)| Answer::Range { start, end }))
        });
        self.apply(answered);
        Ok(())
    }

    fn apply<T>(&mut self, answered: impl Iterator<Item = (Asked<T>, Result<Answer, ResponseError>)>) {
        for (Asked { partition, epoch, .. }, answer) in answered {
            let outcome = answer.map(|answer| partition.answered(epoch, answer));
            self.note(&partition.id, outcome.map_err(|code| code.to_string()));
        }
    }
}

/// Matches answers (topic, partition, error code, value) to questions. One that is missing failed.
fn pair<'a, T, A>(
    asked: Vec<Asked<T>>,
    answers: impl Iterator<Item = (&'a str, i32, i16, A)>,
) -> impl Iterator<Item = (Asked<T>, Result<A, ResponseError>)> {
    let mut by_topic: HashMap<&str, HashMap<i32, Result<A, ResponseError>>> = HashMap::new();
    for (topic, partition, code, value) in answers {
        by_topic
            .entry(topic)
            .or_default()
            .insert(partition, ResponseError::try_from_code(code).map_or(Ok(value), Err));
    }
    asked.into_iter().map(move |asked| {
        let id = &asked.partition.id;
        let answer =
            by_topic.get_mut(id.topic.as_str()).and_then(|partitions| partitions.remove(&id.partition));
        (asked, answer.unwrap_or(Err(ResponseError::UnknownServerError)))
    })
}
