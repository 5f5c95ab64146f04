//! Charging a connection's requests to its client's quotas.
//!
//! As in Kafka, a client that is over a quota is answered at once and told how long to wait, and its
//! connection is not read from meanwhile. So a client that ignores the throttle time is slowed as well.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::messages::{self, ApiKey};
use ottla_server::traffic;
use parking_lot::Mutex;

use super::access::Operation;
use super::call::Call;
use crate::quota::{Account, Measure, Quotas, Resource};

/// What one connection keeps.
#[derive(Default)]
pub(super) struct Metering {
    account: Mutex<Option<Arc<Account>>>,
    /// Work that has not been charged yet, on the runtime's threads and beside them.
    pub busy_nanos: AtomicU64,
    /// What the request in hand has been told to wait.
    throttle_ms: AtomicU64,
}

impl Metering {
    pub fn mute(&self, quotas: &Arc<Quotas>) -> Option<BoxFuture<'static, ()>> {
        let millis = self.throttle_ms.swap(0, Ordering::Relaxed);
        let (account, quotas) =
            (millis > 0).then(|| self.account.lock().clone().zip(Some(quotas.clone())))??;
        account.usage.add(Measure::ThrottledMillis, millis);
        Some(async move { quotas.wait_out(&account, Duration::from_millis(millis)).await }.boxed())
    }

    /// Runs a request. Its waits are no work, so only the time inside each poll counts.
    pub async fn timed<T>(
        &self,
        account: Option<Arc<Account>>,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> T {
        if account.is_none_or(|account| account.meter(Resource::RequestTime).is_none()) {
            let done = work.await;
            self.busy_nanos.store(0, Ordering::Relaxed);
            return done;
        }
        std::future::poll_fn(|context| {
            let start = Instant::now();
            let polled = work.as_mut().poll(context);
            self.busy_nanos.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
            polled
        })
        .await
    }
}

impl Call<'_> {
    /// Counts the request, unless it is one broker's to another: no quota may hold up replication or a controller.
    pub fn metered(mut self, quotas: &Quotas) -> Self {
        use ApiKey::*;
        let is_a_brokers = match self.key {
            LeaderAndIsr | StopReplica | UpdateMetadata | ControlledShutdown | AlterPartition
            | AllocateProducerIds | WriteTxnMarkers => true,
            AddPartitionsToTxn => self.version >= 4,
            // A follower's fetch is told by its body.
            Produce | Fetch => false,
            _ => traffic::is_broker(&self.client_id),
        };
        if is_a_brokers && self.allows_on_cluster(Operation::ClusterAction) {
            return self;
        }
        let mut kept = self.peer.state.metering.account.lock();
        kept.take_if(|account| !quotas.is_current(account, &self.client_id));
        let account =
            kept.get_or_insert_with(|| quotas.account(&self.peer.principal, &self.client_id).into());
        self.account = Some(account.clone());
        self
    }
}

impl<S> Call<'_, S> {
    /// Charges the request, with the bytes that it moved, and gives the throttle time for its answer.
    /// The time of its last poll is not known yet, and goes with the next request.
    pub fn charge(&self, moved: Option<(Resource, usize)>) -> i32 {
        let (Some(account), metering) = (&self.account, &self.peer.state.metering) else { return 0 };
        account.usage.add(Measure::Requests, 1);
        let for_bytes = moved.map_or(Duration::ZERO, |(resource, bytes)| {
            let measure =
                if resource == Resource::Fetch { Measure::FetchedBytes } else { Measure::ProducedBytes };
            account.usage.add(measure, bytes as u64);
            account.charge(resource, bytes as f64)
        });
        let busy = Duration::from_nanos(metering.busy_nanos.swap(0, Ordering::Relaxed));
        // Kafka's bound, by which one slow request cannot cost a consumer its session.
        let for_time =
            account.charge(Resource::RequestTime, busy.as_secs_f64() * 100.0).min(Duration::from_secs(1));
        let millis = i32::try_from(for_bytes.max(for_time).as_millis()).unwrap_or(i32::MAX);
        metering.throttle_ms.store(millis.unsigned_abs().into(), Ordering::Relaxed);
        millis
    }
}

/// A response, which may have a place for the throttle time.
pub(super) trait Throttled: Sized {
    fn throttled(self, _millis: i32) -> Self {
        self
    }
}

macro_rules! responses {
    (with: $($with:ident)*; without: $($without:ident)*) => {
        $(impl Throttled for messages::$with {
            fn throttled(self, millis: i32) -> Self {
                self.with_throttle_time_ms(millis)
            }
        })*
        $(impl Throttled for messages::$without {})*
    };
}

responses! {
    with: AllocateProducerIdsResponse AlterClientQuotasResponse AlterConfigsResponse
        AlterPartitionReassignmentsResponse AlterPartitionResponse AlterReplicaLogDirsResponse
        AlterUserScramCredentialsResponse CreateAclsResponse CreatePartitionsResponse CreateTopicsResponse
        DeleteAclsResponse DeleteGroupsResponse DeleteRecordsResponse DeleteTopicsResponse DescribeAclsResponse
        DescribeClientQuotasResponse DescribeClusterResponse DescribeConfigsResponse DescribeGroupsResponse
        DescribeLogDirsResponse DescribeUserScramCredentialsResponse ElectLeadersResponse FindCoordinatorResponse
        HeartbeatResponse IncrementalAlterConfigsResponse InitProducerIdResponse JoinGroupResponse
        LeaveGroupResponse ListGroupsResponse ListOffsetsResponse ListPartitionReassignmentsResponse
        MetadataResponse OffsetCommitResponse OffsetDeleteResponse OffsetFetchResponse
        OffsetForLeaderEpochResponse SyncGroupResponse AddOffsetsToTxnResponse AddPartitionsToTxnResponse
        DescribeProducersResponse DescribeTransactionsResponse EndTxnResponse ListTransactionsResponse
        TxnOffsetCommitResponse;
    without: ControlledShutdownResponse LeaderAndIsrResponse SaslAuthenticateResponse SaslHandshakeResponse
        StopReplicaResponse UpdateMetadataResponse WriteTxnMarkersResponse
}
