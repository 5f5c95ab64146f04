//! One Fetch from a leader, and appending what it brings.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use ottla_client::Connection;
use ottla_wire::ids::{Offset, Topic};
use tokio::sync::Notify;

use super::{Asked, Fetcher, Followed, Unreachable, nest};
use crate::cluster::versions;
use crate::log::Log;
use crate::replica::follower::Follower;
use crate::replica::partition::flush;

impl Fetcher {
    pub(super) async fn fetch(
        &mut self,
        connection: &Connection,
        mut asked: Vec<Asked<Offset>>,
        wait: Duration,
        added: &Notify,
    ) -> Result<(), Unreachable> {
        let (settings, version) = (&self.context.settings, versions::fetch(self.context.version));
        // From version 3 on a response has a limit as a whole, and the first partitions get it.
        let first = if version >= 3 { self.turn.checked_rem(asked.len()).unwrap_or(0) } else { 0 };
        asked.rotate_left(first);
        let topics = nest(&asked, |asked| {
            FetchPartition::default()
                .with_partition(asked.partition.id.partition)
                .with_current_leader_epoch(asked.epoch.0)
                .with_fetch_offset(asked.about.0)
                .with_log_start_offset(asked.partition.log.offsets().start.0)
                .with_partition_max_bytes(settings.fetch_partition_bytes)
        });
        let topics =
            topics.map(|(topic, all)| FetchTopic::default().with_topic(topic.to_wire()).with_partitions(all));
        let request = FetchRequest::default()
            .with_replica_id(self.me())
            .with_max_wait_ms(wait.as_millis().try_into().unwrap_or(i32::MAX))
            .with_min_bytes(settings.fetch_min_bytes)
            .with_max_bytes(settings.fetch_response_bytes)
            .with_topics(topics.collect());
        let request = if version >= 7 { self.session.enrol(request) } else { request };
        let response = tokio::select! {
            response = connection.fetch(&request, version) => response?,
            () = added.notified() => return Err(Unreachable::Interrupted),
        };
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            return Err(Unreachable::Refused(error));
        }
        self.session.answered(response.session_id);
        let answers = response.responses.iter().flat_map(|topic| {
            let name = Topic::new(&topic.topic).ok();
            topic
                .partitions
                .iter()
                .filter_map(move |data| Some((name.as_ref()?.partition(data.partition_index), data)))
        });
        let mut unsynced = Vec::new();
        for (index, (id, data)) in answers.enumerate() {
            let Some(Followed { partition, fetching: Some(epoch), .. }) = self.followed.get(&id) else {
                continue;
            };
            let (partition, epoch) = (partition.clone(), *epoch);
            let answer = ResponseError::try_from_code(data.error_code).map_or(Ok(data), Err);
            let outcome = match answer {
                Ok(data) => {
                    let records = data.records.as_deref().unwrap_or_default();
                    if !records.is_empty() {
                        self.turn = first + index + 1;
                    }
                    let start = Offset::from_wire(data.log_start_offset);
                    partition
                        .replicate(epoch, records, Offset(data.high_watermark), start)
                        .map_err(|e| e.to_string())
                }
                Err(ResponseError::OffsetOutOfRange) => {
                    let note = |follower: &mut Follower, _: &Log| {
                        follower.out_of_range();
                        None
                    };
                    partition.answer(epoch, note).map_err(|error| error.to_string())
                }
                Err(code) => Err(code.to_string()),
            };
            self.note(&id, outcome);
            self.touched.insert(id);
            unsynced.extend(partition.log.flush_is_due().then(|| flush(partition.log.clone())));
        }
        // The next fetch acknowledges these records. A sync that fails takes its log offline.
        futures::future::join_all(unsynced).await;
        Ok(())
    }
}
