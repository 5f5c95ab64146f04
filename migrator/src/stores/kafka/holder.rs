//! The requests of a bridge's holder, which is a static member of the group.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DescribeGroupsRequest, GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
    OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::Request;
use ottla_bridge::Offsets;
use ottla_bridge::holder::{Call, Heard, INSTANCE_ID};
use ottla_wire::ids::{Offset, Topic};
use ottla_wire::offsets_topic::MemberRecord;
use ottla_wire::offsets_topic::consumer_protocol::PROTOCOL_TYPE;

use super::groups::text;
use super::{Broker, Kafka, KafkaError};

/// Kafka 2.4, the first that removes members by name.
const LEAVE: RangeInclusive<i16> = 3..=3;

/// A join or a sync waits for the other members, and so would all that is behind it on a shared connection.
#[derive(Default)]
pub struct RoundConnection(Option<Broker>);

async fn send<R: Request>(broker: &Broker, request: R, version: i16) -> Result<R::Response, KafkaError> {
    broker.call(&request, broker.version::<R>(version..=version)?).await
}

impl Kafka {
    /// The address of a broker that is too old for a holder.
    pub async fn lacking_static_members(&self) -> Option<String> {
        let addresses = self.view.lock().addresses();
        for address in addresses {
            let broker = self.broker(&address, 0).await;
            if broker.is_ok_and(|broker| broker.version::<LeaveGroupRequest>(LEAVE).is_err()) {
                return Some(address);
            }
        }
        None
    }

    /// One attempt, as the holder must hear of each failure.
    pub async fn call_as_holder(
        &self,
        group: &str,
        call: &Call,
        assignors: &[String],
        round: &mut RoundConnection,
    ) -> Result<Heard, KafkaError> {
        let attempt = async {
            let open = round.0.take();
            if !matches!(call, Call::Join { .. } | Call::Sync { .. }) {
                return ask(&self.coordinator(group).await?, group, call, assignors).await;
            }
            let broker = match open {
                Some(open) => open,
                None => Broker::open(self.coordinator(group).await?.address(), &self.options).await?,
            };
            let heard = ask(&broker, group, call, assignors).await?;
            round.0 = matches!(call, Call::Join { .. }).then_some(broker);
            Ok(heard)
        };
        attempt.await.inspect_err(|error| {
            if error.is_transient() {
                self.coordinators.lock().remove(group);
            }
        })
    }

    /// Takes the holder out of the group, if it is in it. The members then choose a leader of their own.
    pub async fn remove_holder(&self, group: &str) -> Result<(), KafkaError> {
        let holder = &[MemberRecord { instance_id: Some(INSTANCE_ID.into()), ..MemberRecord::default() }];
        self.at_coordinator(group, |broker| async move { remove(&broker, group, holder).await }).await
    }

    /// All of the group's offsets, and which of them an open transaction may yet change.
    pub async fn bridged_offsets(&self, group: &str) -> Result<Offsets, KafkaError> {
        self.at_coordinator(group, |broker| async move {
            let version = broker.version::<OffsetFetchRequest>(2..=7)?;
            let request = OffsetFetchRequest::default().with_group_id(GroupId(text(group))).with_topics(None);
            let answer = broker.call(&request.with_require_stable(version >= 7), version).await?;
            KafkaError::check("OffsetFetch", answer.error_code)?;
            let mut offsets = Offsets::default();
            for topic in answer.topics {
                let Ok(name) = Topic::new(&topic.name) else { continue };
                for found in topic.partitions {
                    let id = name.partition(found.partition_index);
                    if found.error_code == ResponseError::UnstableOffsetCommit.code() {
                        offsets.undecided.insert(id);
                    } else {
                        KafkaError::check("OffsetFetch", found.error_code)?;
                        offsets
                            .committed
                            .extend(Offset::from_wire(found.committed_offset).map(|it| (id, it)));
                    }
                }
            }
            Ok(offsets)
        })
        .await
    }
}

async fn ask(broker: &Broker, group: &str, call: &Call, assignors: &[String]) -> Result<Heard, KafkaError> {
    let (id, instance) = (GroupId(text(group)), Some(text(INSTANCE_ID)));
    match call {
        Call::Join { member_id, session, subscription } => {
            let offer = |name: &String| {
                JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(subscription.clone())
            };
            let timeout = session.as_millis().try_into().unwrap_or(i32::MAX);
            let request = JoinGroupRequest::default()
                .with_group_id(id)
                .with_member_id(text(member_id))
                .with_group_instance_id(instance)
                .with_session_timeout_ms(timeout)
                .with_rebalance_timeout_ms(timeout)
                .with_protocol_type(text(PROTOCOL_TYPE))
                .with_protocols(assignors.iter().map(offer).collect());
            // From v9 a holder that takes another's place would be told that it leads a round, and there is none.
            let answer = send(broker, request, 5).await?;
            KafkaError::check("JoinGroup", answer.error_code)?;
            let members = answer.members.into_iter().map(|member| MemberRecord {
                id: member.member_id.to_string(),
                instance_id: member.group_instance_id.map(|id| id.to_string()),
                subscription: member.metadata,
                ..MemberRecord::default()
            });
            Ok(Heard::Joined {
                member_id: answer.member_id.to_string(),
                generation: answer.generation_id,
                leader: answer.leader.to_string(),
                members: members.collect(),
            })
        }
        Call::Sync { seat, assignments } => {
            let assignments = assignments.iter().map(|(member, blob)| {
                SyncGroupRequestAssignment::default()
                    .with_member_id(text(member))
                    .with_assignment(blob.clone())
            });
            let request = SyncGroupRequest::default()
                .with_group_id(id)
                .with_generation_id(seat.generation)
                .with_member_id(text(&seat.member_id))
                .with_group_instance_id(instance)
                .with_assignments(assignments.collect());
            let answer = send(broker, request, 3).await?;
            KafkaError::check("SyncGroup", answer.error_code).map(|()| Heard::Synced(answer.assignment))
        }
        Call::Heartbeat(seat) => {
            let request = HeartbeatRequest::default()
                .with_group_id(id)
                .with_generation_id(seat.generation)
                .with_member_id(text(&seat.member_id))
                .with_group_instance_id(instance);
            KafkaError::check("Heartbeat", send(broker, request, 3).await?.error_code).map(|()| Heard::Done)
        }
        Call::Describe => {
            let request = DescribeGroupsRequest::default().with_groups(vec![id]);
            let found = send(broker, request, 4).await?.groups.pop().unwrap_or_default();
            KafkaError::check("DescribeGroups", found.error_code)?;
            let members = found.members.into_iter().map(|member| MemberRecord {
                id: member.member_id.to_string(),
                instance_id: member.group_instance_id.map(|id| id.to_string()),
                subscription: member.member_metadata,
                assignment: member.member_assignment,
                ..MemberRecord::default()
            });
            Ok(Heard::Described { is_stable: &*found.group_state == "Stable", members: members.collect() })
        }
        Call::Evict(members) => remove(broker, group, members).await.map(|()| Heard::Done),
    }
}

/// A member that has gone already is no error.
async fn remove(broker: &Broker, group: &str, members: &[MemberRecord]) -> Result<(), KafkaError> {
    let named = members.iter().map(|member| {
        let instance = member.instance_id.as_deref().map(text);
        MemberIdentity::default().with_member_id(text(&member.id)).with_group_instance_id(instance)
    });
    let request =
        LeaveGroupRequest::default().with_group_id(GroupId(text(group))).with_members(named.collect());
    let answer = broker.call(&request, broker.version::<LeaveGroupRequest>(LEAVE)?).await?;
    let gone = [ResponseError::UnknownMemberId, ResponseError::FencedInstanceId].map(|error| error.code());
    let codes = answer.members.iter().map(|member| member.error_code).chain([answer.error_code]);
    codes.filter(|code| !gone.contains(code)).try_for_each(|code| KafkaError::check("LeaveGroup", code))
}
