//! DescribeClientQuotas, v0 and v1.
//!
//! No quota is ever in force here, and the answer says so. `kafka-configs` asks before it describes a user.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::AdminServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(
    call: &Call<'_, AdminServices>,
    _: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let allowed = call.on_cluster(Operation::DescribeConfigs);
    DescribeClientQuotasResponse::default()
        .with_error_code(code(&allowed))
        .with_entries(allowed.ok().map(|()| Vec::new()))
}
