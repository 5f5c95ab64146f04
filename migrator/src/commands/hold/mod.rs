//! `bridge --hold`: puts the groups' bridges up, and runs those that no coordinator of Ottla's does.

mod holding;
mod one_group;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use futures::stream::FuturesUnordered;
use ottla_bridge::holder::ASSIGNORS;
use ottla_zk_schema::rebalance::PartitionCounts;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::bridge::{PutUp, count_partitions};
use super::locks::Locks;
use super::survey::Surveyor;
use super::{Context, Failure, change, stop_signal};
use crate::options::Holding;
use crate::reconcile::{Kind, Periods};
use crate::report::Outcome;

/// Kafka has no watch on its topics. Old consumers see a new partition at once, and the bridge this much later.
const COUNT_PAUSE: Duration = Duration::from_secs(5);
/// Each takes a connection, for the 3 s that Kafka waits before a group's first round.
const FIRST_JOINS: usize = 128;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// What the groups share.
struct Shared<'a> {
    context: &'a Context,
    put_up: &'a PutUp,
    assignors: Vec<String>,
    locks: Locks,
    /// Empty until the first reading.
    counts: watch::Sender<Arc<PartitionCounts>>,
    first_joins: Semaphore,
    started: Instant,
}

/// Gives `None` once it is stopped, or the reasons if no group can be bridged.
pub(super) async fn run(
    context: &Context,
    put_up: &PutUp,
    options: Holding,
    socket: Option<TcpListener>,
) -> Result<Option<Vec<Outcome>>, Failure> {
    let mut stopped = std::pin::pin!(stop_signal()?);
    let targets = context.targets().await?;
    let outcomes = tokio::select! {
        outcomes = change::run(context, &targets, put_up) => outcomes,
        () = &mut stopped => return Ok(None),
    };
    // A bridge that stands must be held once the stores are back.
    let is_refused = |outcome: &Outcome| {
        outcome.plan.findings.iter().any(|it| it.is_error() && it.kind != Kind::Unreadable)
    };
    if outcomes.iter().all(is_refused) {
        return Ok(Some(outcomes));
    }
    let mut assignors = Vec::from(ASSIGNORS.map(String::from));
    assignors.extend(options.assignors.into_iter().filter(|name| !ASSIGNORS.contains(&name.as_str())));
    let shared = Shared {
        context,
        put_up,
        assignors,
        locks: Locks::default(),
        counts: watch::Sender::default(),
        first_joins: Semaphore::new(FIRST_JOINS),
        started: Instant::now(),
    };
    let groups =
        targets.iter().zip(outcomes).map(|(target, outcome)| one_group::run(&shared, target, outcome));
    let page = socket.map(|socket| {
        let surveyor = Surveyor::new(context, Periods::default(), false);
        super::watch::serve(context, surveyor, socket, options.pace.interval, None)
    });
    let groups = async {
        shared.count().await;
        let keep_counting = async {
            loop {
                tokio::time::sleep(COUNT_PAUSE).await;
                shared.count().await;
            }
        };
        tokio::join!(FuturesUnordered::from_iter(groups).count(), keep_counting)
    };
    tokio::select! {
        _ = groups => {}
        Some(()) = OptionFuture::from(page) => {}
        () = stopped => {}
    }
    // It stays a member, which keeps the new side from taking every partition.
    tracing::info!("stopping; a bridge that this instance held needs another holder, or cutover or rollback");
    shared.locks.close().await;
    Ok(None)
}

impl Shared<'_> {
    /// Waits for as long as Kafka takes to answer.
    async fn count(&self) {
        let mut has_warned = false;
        loop {
            match count_partitions(self.context).await {
                Ok(counts) if **self.counts.borrow() == counts => return,
                Ok(counts) => return drop(self.counts.send_replace(counts.into())),
                Err(_) if has_warned => {}
                Err(error) => tracing::warn!("cannot list the topics: {error}; trying again"),
            }
            has_warned = true;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
