//! Requests that differ from the lowest version that Kafka serves only by fields with a default.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use ottla_server::Closed;

use crate::link::{Call, Fault, Link, Reply};

/// DescribeConfigs' source of a value that is set nowhere.
const DEFAULT_CONFIG: i8 = 5;

/// `version` is the client's own where the broker still serves that.
pub async fn translate(link: &mut Link<'_>, key: ApiKey, call: &Call, version: i16) -> Result<Reply, Closed> {
    let is_lifted = version > call.version;
    match key {
        ApiKey::JoinGroup => {
            let mut request: JoinGroupRequest = call.decode()?;
            if call.version == 0 {
                request.rebalance_timeout_ms = request.session_timeout_ms;
            }
            call.reply(&link.call(call, &request, version).await?)
        }
        ApiKey::DescribeConfigs => {
            let mut answer = link.call(call, &call.decode::<DescribeConfigsRequest>()?, version).await?;
            for setting in
                answer.results.iter_mut().flat_map(|result| &mut result.configs).filter(|_| is_lifted)
            {
                setting.is_default = std::mem::replace(&mut setting.config_source, -1) == DEFAULT_CONFIG;
            }
            call.reply(&answer)
        }
        ApiKey::ListOffsets => unchanged::<ListOffsetsRequest>(link, call, version).await,
        ApiKey::OffsetForLeaderEpoch => unchanged::<OffsetForLeaderEpochRequest>(link, call, version).await,
        ApiKey::CreateTopics => unchanged::<CreateTopicsRequest>(link, call, version).await,
        ApiKey::DeleteTopics => unchanged::<DeleteTopicsRequest>(link, call, version).await,
        ApiKey::WriteTxnMarkers => unchanged::<WriteTxnMarkersRequest>(link, call, version).await,
        ApiKey::DescribeAcls => unchanged::<DescribeAclsRequest>(link, call, version).await,
        ApiKey::CreateAcls => unchanged::<CreateAclsRequest>(link, call, version).await,
        ApiKey::DeleteAcls => unchanged::<DeleteAclsRequest>(link, call, version).await,
        ApiKey::AlterReplicaLogDirs => unchanged::<AlterReplicaLogDirsRequest>(link, call, version).await,
        ApiKey::DescribeLogDirs => unchanged::<DescribeLogDirsRequest>(link, call, version).await,
        ApiKey::CreateDelegationToken => unchanged::<CreateDelegationTokenRequest>(link, call, version).await,
        ApiKey::RenewDelegationToken => unchanged::<RenewDelegationTokenRequest>(link, call, version).await,
        ApiKey::ExpireDelegationToken => unchanged::<ExpireDelegationTokenRequest>(link, call, version).await,
        ApiKey::DescribeDelegationToken => {
            unchanged::<DescribeDelegationTokenRequest>(link, call, version).await
        }
        key => Err(Fault::Unsupported { key: key as i16, version: call.version }.into()),
    }
}

async fn unchanged<R: Request>(link: &mut Link<'_>, call: &Call, version: i16) -> Result<Reply, Closed> {
    let answer = link.call(call, &call.decode::<R>()?, version).await?;
    call.reply(&answer)
}
