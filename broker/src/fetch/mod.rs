//! Serving fetches: which partitions to read, how much of each, and how long to wait for more.

mod convert;
mod messages;
mod read;
mod session;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use convert::Conversions;
use kafka_protocol::ResponseError;
pub use messages::{Answer, Asked, Fetch, Records, SessionRequest, TopicKey};
use ottla_wire::ids::BrokerId;
use read::{Limit, Plan, Wanted};
pub use session::Session;
use session::SessionBudget;
use tokio::time::Instant;

use crate::cluster::Metadata;
use crate::config::Config;
use crate::replica::{Audience, Partition, Throttles};

pub struct Fetches {
    metadata: Metadata,
    throttles: Arc<Throttles>,
    max_bytes: usize,
    /// A follower is seen to keep up only where it is seen to fetch, so no partition rests for longer.
    longest_rest: Duration,
    rack: Option<String>,
    is_rack_aware: bool,
    sessions: SessionBudget,
    conversions: Conversions,
}

impl Fetches {
    pub fn new(config: &Config, metadata: Metadata, throttles: Arc<Throttles>) -> Self {
        Self {
            metadata,
            throttles,
            max_bytes: config.network.max_fetch_bytes,
            longest_rest: config.replication.max_lag / 4,
            rack: config.identity.rack.clone(),
            is_rack_aware: config.replication.rack_aware_reads,
            sessions: SessionBudget::default(),
            conversions: Conversions::default(),
        }
    }

    /// The session that a fetch belongs to, if any. It takes the partitions that were `asked` for.
    pub fn session(
        &self,
        request: SessionRequest,
        asked: &mut Vec<Asked>,
        current: Option<Session>,
    ) -> Result<Option<Session>, ResponseError> {
        let session = Session::of(&request, asked, current, &self.sessions)?;
        if session.is_some() {
            asked.clear();
        }
        Ok(session)
    }

    /// Reads what was `asked` for and what the session holds, and gives the answers that the reader needs
    /// to hear. `find` gives a partition's replica here, if the reader may read it.
    pub async fn serve(
        &self,
        fetch: &Fetch<'_>,
        mut asked: Vec<Asked>,
        mut session: Option<&mut Session>,
        find: impl Fn(&Asked) -> Result<Arc<Partition>, ResponseError>,
    ) -> Vec<(Asked, Answer)> {
        let throttles = fetch.follower.map(|_| &*self.throttles).filter(|it| it.leader.is_set());
        // As in Kafka, one answer has no more than a whole window of the quota. Below v3 that could cut a message.
        let by_quota =
            fetch.quota.filter(|_| fetch.version >= 3).map(|it| it.rate.over(it.rate.burst) as usize);
        let mut plan = Arc::new(Plan {
            wanted: Vec::new(),
            reader: fetch.reader,
            audience: match fetch.follower {
                Some(follower) => Audience::Follower(follower),
                None if fetch.from_any_replica => Audience::OfAnyReplica(self.neighbours(fetch)),
                None => Audience::OfLeader,
            },
            version: fetch.version,
            max_bytes: fetch.max_bytes.min(self.max_bytes).min(by_quota.unwrap_or(usize::MAX)),
            allowance: f64::INFINITY,
            cache: self.conversions.cache.clone(),
        });
        let follower = fetch.follower.map(|id| (id, self.metadata.view().brokers.contains_key(&id)));
        let alarm = session.as_ref().map_or_else(Arc::default, |session| session.alarm.clone());
        let mut deadline = fetch.deadline;
        let found = loop {
            match &mut session {
                Some(session) => asked.extend(session.take_awake(self.longest_rest)),
                None => drop(alarm.take_rung()),
            }
            let Plan { wanted, allowance, .. } = Arc::make_mut(&mut plan);
            let want = |asked: &Asked| Wanted::new(asked, find(asked), follower, throttles);
            wanted.extend(asked[wanted.len()..].iter().map(want));
            let balance = throttles.map(|it| it.leader.balance()).or(fetch.quota.map(|it| it.balance()));
            *allowance = balance.unwrap_or(f64::INFINITY);
            let found = plan.read(&alarm, &self.conversions, fetch.busy_nanos).await;
            // A consumer is told how long to wait. A follower waits here, where its other partitions can wake it.
            if found.is_final
                || found.holds_any && follower.is_none()
                || found.bytes >= fetch.min_bytes.min(plan.max_bytes)
                || Instant::now() >= deadline
            {
                break found;
            }
            let hold = throttles.filter(|_| found.holds_any).map(|it| Instant::now() + it.leader.hold());
            drop(found);
            // Whichever comes first, the next reading is the answer or leads to another wait.
            tokio::select! {
                biased;
                _ = tokio::time::timeout_at(deadline.min(hold.unwrap_or(deadline)), alarm.rings()) => {}
                () = fetch.abandoned.cancelled() => deadline = Instant::now(),
            }
        };
        for (wanted, answer) in plan.wanted.iter().zip(&found.partitions).filter(|_| follower.is_none()) {
            if let (Ok(partition), size @ 1..) = (&wanted.partition, answer.records.size()) {
                partition.fetched_bytes.fetch_add(size as u64, Ordering::Relaxed);
            }
        }
        if let Some((throttles, follower)) = throttles.zip(fetch.follower) {
            let answers = || plan.wanted.iter().zip(&found.partitions);
            let sent =
                |limit| answers().filter(|(it, _)| it.limit == limit).map(|(_, it)| it.records.size()).sum();
            throttles.leader.charge(sent(Limit::Held), sent(Limit::Counted));
            let held = answers().filter(|(_, answer)| answer.is_held);
            held.flat_map(|(wanted, _)| &wanted.partition).for_each(|it| it.follower_held(follower));
        }
        let is_news = |(asked, answer): &(Asked, Answer)| {
            session.as_mut().is_none_or(|session| session.answered(asked.slot, answer))
        };
        asked.into_iter().zip(found.partitions).filter(is_news).collect()
    }

    /// The brokers that a consumer should rather read from: those in its rack, unless this one is too.
    fn neighbours(&self, fetch: &Fetch<'_>) -> Vec<BrokerId> {
        if !self.is_rack_aware || fetch.rack.is_empty() || self.rack.as_deref() == Some(fetch.rack) {
            return Vec::new();
        }
        let view = self.metadata.view();
        let reachable = view.brokers.values().filter(|broker| broker.endpoint(fetch.listener).is_some());
        reachable
            .filter(|broker| broker.rack.as_deref() == Some(fetch.rack))
            .map(|broker| broker.id)
            .collect()
    }
}
