//! OffsetCommit v1 and v2, which old consumers with `offsets.storage=kafka` send as no member of the group.
//!
//! Kafka refuses that once the group has members, as it has across a bridge. Such a commit is sent again in the seat
//! of the bridge's holder, on the client's own connection, for the partitions that the new side does not have.

use std::collections::HashMap;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, IllegalGeneration, RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use ottla_server::Closed;
use ottla_wire::ids::Topic;
use ottla_zk_schema::consumers::{self, Group};
use ottla_zk_schema::ottla::bridge::{self, Bridge, is_stand_in};
use ottla_zk_schema::session::Zookeeper;

use crate::link::{Call, Link, Reply};
use crate::shared::Shared;

/// The seat in ZooKeeper is behind for the end of each round.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(100);
const ZOOKEEPER_PATIENCE: Duration = Duration::from_secs(5);

pub async fn translate(
    link: &mut Link<'_>,
    call: &Call,
    version: i16,
    shared: &Shared,
) -> Result<Reply, Closed> {
    let mut request: OffsetCommitRequest = call.decode()?;
    let partitions = request.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.filter(|_| version > call.version).for_each(|partition| partition.commit_timestamp = -1);
    let mut answer = link.call(call, &request, version).await?;
    let is_outsider = request.generation_id_or_member_epoch < 0 && has(&answer, &[UnknownMemberId]);
    let Some(zookeeper) = shared.zookeeper.as_ref().filter(|_| is_outsider) else {
        return call.reply(&answer);
    };

    for _ in 0..TRIES {
        let Ok(Some(seated)) = tokio::time::timeout(ZOOKEEPER_PATIENCE, seated(zookeeper, &request)).await
        else {
            break;
        };
        let second = link.call(call, &seated, version).await?;
        if !has(&second, &[IllegalGeneration, RebalanceInProgress, UnknownMemberId]) {
            let codes = second.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|it| ((&topic.name, it.partition_index), it.error_code))
            });
            let codes: HashMap<_, _> = codes.collect();
            for topic in &mut answer.topics {
                for it in &mut topic.partitions {
                    it.error_code = *codes.get(&(&topic.name, it.partition_index)).unwrap_or(&it.error_code);
                }
            }
            break;
        }
        tokio::time::sleep(PAUSE).await;
    }
    call.reply(&answer)
}

fn has(answer: &OffsetCommitResponse, errors: &[ResponseError]) -> bool {
    let mut partitions = answer.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.any(|it| errors.iter().any(|error| error.code() == it.error_code))
}

/// `None` if the group has no holder, the new side has every partition, or ZooKeeper cannot tell.
async fn seated(zookeeper: &Zookeeper, request: &OffsetCommitRequest) -> Option<OffsetCommitRequest> {
    let (session, group) = (zookeeper.session().await, Group::new(&request.group_id).ok()?);
    session.sync().await.ok()?;
    // The seat first: a claim that is confirmed later reaches a member only in a later generation, which refuses this.
    let bridge =
        Bridge::decode(&session.get(&bridge::path(&request.group_id).ok()?).await.ok()??.data).ok()?;
    let mut seated = request.clone();
    seated.member_id = bridge.seat()?.member_id.clone().into();
    seated.generation_id_or_member_epoch = bridge.seat()?.generation;
    for topic in &mut seated.topics {
        let Ok(name) = Topic::new(&topic.name) else { continue };
        let paths = Vec::from_iter(
            topic.partitions.iter().map(|it| group.owner(&name.partition(it.partition_index))),
        );
        let owners: Vec<_> = session.get_all(&paths).await.into_iter().collect::<Result<_, _>>().ok()?;
        let mut is_new_sides = owners.iter().map(|owner| {
            owner
                .as_ref()
                .is_some_and(|it| it.stat.version.0 > 0 && is_stand_in(&consumers::decode_owner(&it.data)))
        });
        topic.partitions.retain(|_| is_new_sides.next() == Some(false));
    }
    seated.topics.retain(|topic| !topic.partitions.is_empty());
    Some(seated).filter(|seated| !seated.topics.is_empty())
}
