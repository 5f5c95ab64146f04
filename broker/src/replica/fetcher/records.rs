//! One Fetch from a leader, and appending what it brings.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use ottla_client::Connection;
use ottla_wire::ids::{Offset, Topic};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Asked, Fetcher, Followed, Unreachable, disk_work, nest};
use crate::cluster::versions;
use crate::replica::follower::Answer;
use crate::replica::partition::Replicated;

/// A fetch waits this long for the syncs of the one before it. Slower partitions sit it out.
const SYNC_PATIENCE: Duration = Duration::from_millis(100);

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
        let mut busy = Vec::new();
        for (index, (id, data)) in answers.enumerate() {
            let Some(Followed { partition, fetching: Some(epoch), pace, .. }) = self.followed.get_mut(&id)
            else {
                continue;
            };
            let (partition, epoch) = (partition.clone(), *epoch);
            let outcome = match ResponseError::try_from_code(data.error_code) {
                None => {
                    let records = data.records.clone().unwrap_or_default();
                    if !records.is_empty() {
                        self.turn = first + index + 1;
                    }
                    let start = Offset::from_wire(data.log_start_offset);
                    let replicated = partition.replicate(epoch, &records, Offset(data.high_watermark), start);
                    if self.throttles.lists_follower(&partition) {
                        let (held, in_sync) =
                            if pace.may_be_held() { (records.len(), 0) } else { (0, records.len()) };
                        self.throttles.follower.charge(held, in_sync);
                    }
                    let is_behind = partition.log.offsets().end < Offset(data.high_watermark);
                    pace.answered(is_behind, self.context.settings.max_lag);
                    match replicated {
                        Ok(Replicated::NeedsRestart) => {
                            busy.push((id.clone(), disk_work(move || partition.restart_with(&records))));
                            self.touched.insert(id);
                            continue;
                        }
                        // The next fetch acknowledges these records. A sync that fails takes its log offline.
                        Ok(Replicated::Done) if partition.log.flush_is_due() => {
                            busy.push((id.clone(), disk_work(move || partition.log.flush())));
                        }
                        _ => {}
                    }
                    replicated.map(drop).map_err(|error| error.to_string())
                }
                Some(ResponseError::OffsetOutOfRange) => {
                    partition.answered(epoch, Answer::OutOfRange);
                    Ok(())
                }
                Some(code) => Err(code.to_string()),
            };
            self.note(&id, outcome);
            self.touched.insert(id);
        }
        let deadline = Instant::now() + SYNC_PATIENCE;
        for (id, mut work) in busy {
            match timeout_at(deadline, &mut work).await {
                Ok(outcome) => self.note(&id, outcome.unwrap_or_else(|error| Err(error.to_string()))),
                Err(_) => _ = self.followed.entry(id).and_modify(|followed| followed.disk_work = Some(work)),
            }
        }
        Ok(())
    }
}
