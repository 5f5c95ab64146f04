//! What the requests that make, grow and delete topics have in common.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use ottla_wire::ids::BrokerId;
use tokio::time::Instant;

use crate::api::Call;
use crate::api::outcome::{Outcome, refusal};
use crate::api::services::AdminServices;
use crate::cluster::View;
use crate::controller::ControllerHandle;

/// An assignment of more would not fit its znode, so none is worked out.
const MAX_PARTITIONS: i32 = 100_000;

pub(in crate::api) fn check_controller(controller: &ControllerHandle) -> Outcome<()> {
    if controller.is_active() { Ok(()) } else { Err(ResponseError::NotController.into()) }
}

pub(super) fn check_partition_count(count: i32) -> Outcome<()> {
    if (1..=MAX_PARTITIONS).contains(&count) {
        return Ok(());
    }
    Err(refusal(
        ResponseError::InvalidPartitions,
        format_args!("a topic has 1 to {MAX_PARTITIONS} partitions, not {count}"),
    ))
}

/// One partition's replicas, as a client listed them.
pub(super) fn replica_list(
    ids: &[kafka_protocol::messages::BrokerId],
    wanted: usize,
) -> Outcome<Vec<BrokerId>> {
    let replicas: Vec<_> = ids.iter().map(|id| BrokerId(id.0)).collect();
    let why = match replicas.len() {
        0 => "a partition has no replicas",
        _ if replicas.iter().any(|id| id.0 < 0) => "a broker id is negative",
        count if replicas.iter().collect::<BTreeSet<_>>().len() < count => "a partition names a broker twice",
        count if count != wanted => "all partitions must have the same number of replicas",
        _ => return Ok(replicas),
    };
    Err(refusal(ResponseError::InvalidReplicaAssignment, why))
}

pub(super) fn has_leaders(view: &View, topic: &str, mut partitions: std::ops::Range<i32>) -> bool {
    partitions.all(|number| view.partition(topic, number).is_some_and(|info| info.leader.is_some()))
}

/// Waits until this broker shows each change that was made. One that it does not show in time goes
/// on regardless, and is reported as timed out; so is every change if the request allows no time.
pub(super) async fn await_shown<T>(
    call: &Call<'_, AdminServices>,
    timeout_ms: i32,
    outcomes: &mut [Outcome<T>],
    shown: impl Fn(&View, &T) -> bool,
) {
    let deadline = crate::api::call::deadline(timeout_ms);
    for outcome in outcomes {
        let Ok(change) = outcome else { continue };
        let patience = deadline.saturating_duration_since(Instant::now());
        if timeout_ms <= 0 || !call.services.metadata.wait_for(patience, |view| shown(view, change)).await {
            *outcome = Err(ResponseError::RequestTimedOut.into());
        }
    }
}
