//! Every request that is served. What is advertised and what is dispatched come from this one list.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use super::{Call, Hangup, Reply, api_versions, fetch, produce};

/// Each module has `VERSIONS`, and `handle(&Call, request)`, which gives the response.
macro_rules! requests {
    ($($key:ident => $($module:ident)::+,)*) => {
        pub const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            (ApiKey::Produce, produce::VERSIONS),
            (ApiKey::Fetch, fetch::VERSIONS),
            (ApiKey::ApiVersions, api_versions::VERSIONS),
            $((ApiKey::$key, super::$($module::)+VERSIONS),)*
        ];

        pub async fn dispatch(call: &Call<'_>) -> Result<Reply, Hangup> {
            // Boxed, or every connection would carry the largest handler's state.
            match call.key {
                ApiKey::Fetch => Box::pin(fetch::handle(call, call.decode()?)).await,
                ApiKey::ApiVersions => api_versions::handle(call),
                $(ApiKey::$key => call.reply(&Box::pin(super::$($module::)+handle(call, call.decode()?)).await),)*
                key => Err(Hangup::Unsupported { key: key as i16, version: call.version }),
            }
        }
    };
}

requests! {
    ListOffsets => list_offsets,
    Metadata => metadata,
    OffsetForLeaderEpoch => offset_for_leader_epoch,
    InitProducerId => init_producer_id,

    FindCoordinator => group::find_coordinator,
    JoinGroup => group::join_group,
    SyncGroup => group::sync_group,
    Heartbeat => group::heartbeat,
    LeaveGroup => group::leave_group,
    OffsetCommit => group::offset_commit,
    OffsetFetch => group::offset_fetch,
    OffsetDelete => group::offset_delete,
    ListGroups => group::list_groups,
    DescribeGroups => group::describe_groups,
    DeleteGroups => group::delete_groups,

    LeaderAndIsr => leader_and_isr,
    StopReplica => stop_replica,
    UpdateMetadata => update_metadata,
    ControlledShutdown => controlled_shutdown,
    AlterPartition => alter_partition,
    AllocateProducerIds => allocate_producer_ids,
    ElectLeaders => elect_leaders,
    AlterPartitionReassignments => alter_partition_reassignments,
    ListPartitionReassignments => list_partition_reassignments,

    CreateTopics => admin::create_topics,
    DeleteTopics => admin::delete_topics,
    CreatePartitions => admin::create_partitions,
    DeleteRecords => admin::delete_records,
    DescribeConfigs => admin::describe_configs,
    AlterConfigs => admin::alter_configs,
    IncrementalAlterConfigs => admin::incremental_alter_configs,
    DescribeCluster => admin::describe_cluster,
    DescribeClientQuotas => admin::describe_client_quotas,
    DescribeLogDirs => admin::describe_log_dirs,

    SaslHandshake => security::sasl_handshake,
    SaslAuthenticate => security::sasl_authenticate,
    DescribeAcls => security::describe_acls,
    CreateAcls => security::create_acls,
    DeleteAcls => security::delete_acls,
    DescribeUserScramCredentials => security::describe_user_scram_credentials,
    AlterUserScramCredentials => security::alter_user_scram_credentials,
}

pub fn serves(key: ApiKey, version: i16) -> bool {
    SERVED.iter().any(|(served, versions)| *served == key && versions.contains(&version))
}
