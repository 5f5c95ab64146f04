//! Requests about groups and their offsets.

pub mod delete_groups;
pub mod describe_groups;
pub mod find_coordinator;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod sync_group;
pub mod txn_offset_commit;

use futures::StreamExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::{LeaderEpoch, Offset, TopicPartition};
use ottla_wire::offsets_topic::MAX_TEXT_BYTES;

use super::Call;
use super::access::Operation;
use super::services::GroupServices;
use crate::group::machine::{Answer, Caller, MemberName, NewOffset, Reply, Request};

type Outcome = Result<(), ResponseError>;

/// How many of one request's groups are worked on at a time.
const GROUPS_AT_ONCE: usize = 64;

async fn for_each_group<T>(work: Vec<impl Future<Output = T>>) -> Vec<T> {
    futures::stream::iter(work).buffered(GROUPS_AT_ONCE).collect().await
}

/// Answering a repeated name again would let a small request ask for an answer of any size.
fn distinct<T>(items: Vec<T>, name: impl Fn(&T) -> &GroupId) -> impl Iterator<Item = T> {
    let mut seen = std::collections::HashSet::new();
    items.into_iter().filter(move |item| seen.insert(name(item).clone()))
}

fn member_name(id: &StrBytes, instance_id: &Option<StrBytes>) -> MemberName {
    MemberName { id: id.to_string(), instance_id: instance_id.as_ref().map(StrBytes::to_string) }
}

fn caller(id: &StrBytes, instance_id: &Option<StrBytes>, generation: i32) -> Caller {
    Caller { name: member_name(id, instance_id), generation: (generation >= 0).then_some(generation) }
}

/// The error in a reply that does not hold the answer which its request has.
fn error_of(reply: &Reply) -> ResponseError {
    reply.as_ref().err().copied().unwrap_or(ResponseError::UnknownServerError)
}

fn each(reply: Reply) -> Result<Vec<Outcome>, ResponseError> {
    match reply {
        Ok(Answer::Each(outcomes)) => Ok(outcomes),
        other => Err(error_of(&other)),
    }
}

/// One outcome for each check: its own if it failed, or else the next of `rest`.
fn merge(checks: Vec<Outcome>, rest: Vec<Outcome>) -> impl Iterator<Item = Outcome> {
    let mut rest = rest.into_iter();
    checks.into_iter().filter_map(move |check| if check.is_ok() { rest.next() } else { Some(check) })
}

impl Call<'_, GroupServices> {
    async fn ask_group(&self, group: &str, request: Request) -> Reply {
        let operation = match request {
            Request::Describe | Request::Fetch { .. } => Operation::Describe,
            Request::Delete | Request::DeleteOffsets(_) => Operation::Delete,
            _ => Operation::Read,
        };
        self.on_group(operation, group)?;
        let waits_for_others = matches!(request, Request::Join(_) | Request::Sync(_));
        tokio::select! {
            biased;
            reply = self.services.groups.ask(group, request) => reply,
            // The member stays in the round, and only its connection is let go.
            () = self.peer.hung_up.cancelled(), if waits_for_others => Err(ResponseError::RebalanceInProgress),
        }
    }

    fn existing(&self, topic: &str, partition: i32) -> Result<TopicPartition, ResponseError> {
        self.services.metadata.view().existing(topic, partition)
    }

    fn new_offset(
        &self,
        topic: &str,
        partition: i32,
        (offset, leader_epoch): (i64, i32),
        metadata: &Option<StrBytes>,
    ) -> Result<NewOffset, ResponseError> {
        let (partition, metadata) =
            (self.existing(topic, partition)?, metadata.as_deref().unwrap_or_default());
        // Kafka's limit counts Java's characters, whatever its name says.
        if metadata.len() > MAX_TEXT_BYTES
            || metadata.encode_utf16().count() > self.services.settings.max_metadata_bytes
        {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let (offset, leader_epoch) = (Offset(offset), LeaderEpoch::from_wire(leader_epoch));
        Ok(NewOffset { partition, offset, leader_epoch, metadata: metadata.into(), committed_at: None })
    }
}
