//! Every request that is served. What is advertised and what is dispatched come from this one list.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;
use ottla_server::Reply;

use super::call::{Call, Hangup};
use super::metering::Throttled;
use super::services::{
    AdminServices, ControlServices, GroupServices, MetadataServices, RecordServices, SecurityServices,
    TransactionServices,
};
use super::{api_versions, fetch, produce};

pub struct Families {
    pub records: RecordServices,
    pub metadata: MetadataServices,
    pub groups: GroupServices,
    pub transactions: TransactionServices,
    pub control: ControlServices,
    pub admin: AdminServices,
    pub security: SecurityServices,
}

/// Each module has `VERSIONS`, and `handle(&Call, request)`, which gives the response.
macro_rules! requests {
    ($($family:ident { $($key:ident => $($module:ident)::+,)* })*) => {
        pub const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
            (ApiKey::Produce, produce::VERSIONS),
            (ApiKey::Fetch, fetch::VERSIONS),
            (ApiKey::ApiVersions, api_versions::VERSIONS),
            $($((ApiKey::$key, super::$($module::)+VERSIONS),)*)*
        ];

        /// Serves any request but Produce.
        pub(super) async fn dispatch<'a>(families: &'a Families, call: Call<'a>) -> Result<Reply, Hangup> {
            // Boxed, or every connection would carry the largest handler's state.
            match call.key {
                ApiKey::Fetch => {
                    let call = call.served_from(&families.records);
                    Box::pin(fetch::handle(&call, call.decode()?)).await
                }
                ApiKey::ApiVersions => api_versions::handle(&call, SERVED, call.charge(None)).map(Reply::from),
                $($(ApiKey::$key => {
                    let call = call.served_from(&families.$family);
                    let response = Box::pin(super::$($module::)+handle(&call, call.decode()?)).await;
                    call.reply(&response.throttled(call.charge(None))).map(Reply::from)
                })*)*
                key => Err(Hangup::Unsupported { key: key as i16, version: call.version }),
            }
        }
    };
}

requests! {
    records {
        ListOffsets => list_offsets,
        OffsetForLeaderEpoch => offset_for_leader_epoch,
        DeleteRecords => admin::delete_records,
        DescribeLogDirs => admin::describe_log_dirs,
        AlterReplicaLogDirs => admin::alter_replica_log_dirs,
    }
    metadata {
        Metadata => metadata,
        DescribeCluster => admin::describe_cluster,
    }
    groups {
        FindCoordinator => group::find_coordinator,
        JoinGroup => group::join_group,
        SyncGroup => group::sync_group,
        Heartbeat => group::heartbeat,
        LeaveGroup => group::leave_group,
        OffsetCommit => group::offset_commit,
        TxnOffsetCommit => group::txn_offset_commit,
        OffsetFetch => group::offset_fetch,
        OffsetDelete => group::offset_delete,
        ListGroups => group::list_groups,
        DescribeGroups => group::describe_groups,
        DeleteGroups => group::delete_groups,
    }
    transactions {
        InitProducerId => transaction::init_producer_id,
        AddPartitionsToTxn => transaction::add_partitions_to_txn,
        AddOffsetsToTxn => transaction::add_offsets_to_txn,
        EndTxn => transaction::end_txn,
        WriteTxnMarkers => transaction::write_txn_markers,
        DescribeProducers => transaction::describe_producers,
        DescribeTransactions => transaction::describe_transactions,
        ListTransactions => transaction::list_transactions,
    }
    control {
        LeaderAndIsr => leader_and_isr,
        StopReplica => stop_replica,
        UpdateMetadata => update_metadata,
        ControlledShutdown => controlled_shutdown,
        AlterPartition => alter_partition,
        AllocateProducerIds => allocate_producer_ids,
        ElectLeaders => elect_leaders,
        AlterPartitionReassignments => alter_partition_reassignments,
        ListPartitionReassignments => list_partition_reassignments,
    }
    admin {
        CreateTopics => admin::create_topics,
        DeleteTopics => admin::delete_topics,
        CreatePartitions => admin::create_partitions,
        DescribeConfigs => admin::describe_configs,
        AlterConfigs => admin::alter_configs,
        IncrementalAlterConfigs => admin::incremental_alter_configs,
        DescribeClientQuotas => admin::describe_client_quotas,
        AlterClientQuotas => admin::alter_client_quotas,
    }
    security {
        SaslHandshake => security::sasl_handshake,
        SaslAuthenticate => security::sasl_authenticate,
        DescribeAcls => security::describe_acls,
        CreateAcls => security::create_acls,
        DeleteAcls => security::delete_acls,
        DescribeUserScramCredentials => security::describe_user_scram_credentials,
        AlterUserScramCredentials => security::alter_user_scram_credentials,
    }
}

pub fn serves(key: ApiKey, version: i16) -> bool {
    SERVED.iter().any(|(served, versions)| *served == key && versions.contains(&version))
}
