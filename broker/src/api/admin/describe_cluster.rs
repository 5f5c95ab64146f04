//! DescribeCluster, v0 and v1. From v1 a client may ask for KRaft controllers, of which there are none.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use ottla_wire::ids::BrokerId;
use ottla_zk_schema::acls::{CLUSTER, Kind};

use crate::api::Call;
use crate::api::metadata::FIRST_NEWS_PATIENCE;
use crate::api::services::MetadataServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;
/// Error codes that the protocol library does not have.
const MISMATCHED_ENDPOINT_TYPE: i16 = 114;
const UNSUPPORTED_ENDPOINT_TYPE: i16 = 115;

pub async fn handle(
    call: &Call<'_, MetadataServices>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => MISMATCHED_ENDPOINT_TYPE,
            _ => UNSUPPORTED_ENDPOINT_TYPE,
        };
        return response
            .with_error_code(error)
            .with_error_message(Some("this cluster has only brokers".into()));
    }
    call.services.metadata.wait_for(FIRST_NEWS_PATIENCE, |view| view.controller.is_some()).await;
    let view = call.services.metadata.view();
    for broker in view.brokers.values() {
        let Some(endpoint) = broker.endpoint(&call.peer.listener) else { continue };
        let entry = DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_rack(broker.rack.clone().map(Into::into));
        response.brokers.push(entry.with_host(endpoint.host.clone().into()).with_port(endpoint.port.into()));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.operations(Kind::Cluster, CLUSTER);
    }
    let controller =
        view.controller.filter(|id| response.brokers.iter().any(|broker| broker.broker_id.0 == id.0));
    response
        .with_cluster_id(call.services.cluster_id.clone().into())
        .with_controller_id(BrokerId::to_wire(controller).into())
}
