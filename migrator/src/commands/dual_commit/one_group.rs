//! One group's task.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ottla_wire::ids::{Offset, TopicPartition, java_hash};
use ottla_zk_schema::ottla::migration::Paths;
use ottla_zk_schema::session::{Error, Session, Zookeeper};
use tokio::time::Instant;

use super::inbox::Inbox;
use super::{MAX_WATCHES, RETRY_PAUSE, Shared};
use crate::commands::alarms::Alarms;
use crate::commands::locks::{Lock, NoRoom};
use crate::reconcile::{Finding, Goal, Kind, Phase, Plan, Rules, Side, plan};
use crate::report::Event;
use crate::stores::files::SavedFrom;
use crate::stores::zookeeper::{Layout, WatchError, Watcher};
use crate::stores::{GroupKey, Look, Snapshot, StoreError, Target};

/// Each group is also read whole this often, in case a prompt was missed.
const SWEEP: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A record can be read from the topic before the coordinator serves it, or belong to a transaction that is
/// still open or was aborted. It is asked for this many times.
const LOOKS: u8 = 12;

/// Ends, with the group's key, when a group that was only matched has gone from ZooKeeper. Every step but waiting
/// is boxed, as a task is always as large as its largest.
pub(super) async fn run(shared: Arc<Shared>, target: Target, inbox: Arc<Inbox>) -> GroupKey {
    let mut alarms = Alarms::new(&target.name, shared.context.output);
    let (paths, layout) = match Paths::new(&target.name)
        .and_then(|paths| Ok((paths, Layout::new(&target.name, &target.declared)?)))
    {
        Ok(found) => found,
        Err(cause) => {
            alarms.update(&[Finding::new(Kind::NoSuchGroup, cause)], |_| true);
            return std::future::pending().await;
        }
    };
    if target.clash.is_none() {
        shared.inboxes.lock().insert(target.kafka_name().into(), inbox.clone());
    }
    let is_fed = shared.feed.serves(&target.name, &inbox).await;
    let mut dual_commit =
        DualCommit { shared: &shared, target: &target, inbox: &inbox, is_fed, alarms, saved: false };
    loop {
        let (stores, own) = (&shared.context.stores, target.settings.zookeeper_path.as_ref());
        let room = async {
            let zookeeper = stores.zookeeper_at(own).await.map_err(NoRoom::Connect)?;
            Ok((zookeeper, shared.locks.reserve(&stores.settings_at(own), paths.lock()).await?))
        };
        let (finding, pause) = match Box::pin(room).await {
            Ok((zookeeper, lock)) => match dual_commit.keep(&zookeeper, &lock, &paths, &layout).await {
                End::Gone => break,
                End::TooManyWatches => {
                    (Finding::new(Kind::OverLimit, format!("it watches {MAX_WATCHES} znodes already")), SWEEP)
                }
            },
            Err(full @ NoRoom::Full) => (Finding::new(Kind::OverLimit, full), SWEEP),
            Err(error) => (Finding::new(Kind::Unreadable, error), LONGEST_RETRY),
        };
        dual_commit.alarms.update(&[finding], |_| false);
        tokio::time::sleep(pause).await;
    }
    if let Entry::Occupied(entry) = shared.inboxes.lock().entry(target.kafka_name().into())
        && Arc::ptr_eq(entry.get(), &inbox)
    {
        entry.remove();
    }
    if is_fed {
        shared.feed.remove(&target.name);
    }
    target.key()
}

/// Why a group's lock was given up.
enum End {
    Gone,
    TooManyWatches,
}

struct DualCommit<'a> {
    shared: &'a Shared,
    target: &'a Target,
    inbox: &'a Inbox,
    /// If not, it watches its own znodes.
    is_fed: bool,
    alarms: Alarms,
    /// Whether this run's undo file has the group.
    saved: bool,
}

/// What is owed between passes.
#[derive(Default)]
struct Backlog {
    everything: bool,
    /// Partitions that a pass could not bring into step.
    pending: BTreeSet<TopicPartition>,
    /// Commits seen in the topic and not yet from the coordinator, with the looks that each has had.
    expected: BTreeMap<TopicPartition, (Option<Offset>, u8)>,
    /// Kafka's offsets as the last pass left them.
    seen: HashMap<TopicPartition, Offset>,
    /// When the oldest prompt came that is yet to be acted on.
    since: Option<Instant>,
    /// Whether the last pass ended with an error.
    troubled: bool,
    /// As of the last pass.
    phase: Option<Phase>,
}

impl DualCommit<'_> {
    /// Holds the group through every loss of a session.
    async fn keep(&mut self, zookeeper: &Zookeeper, lock: &Lock, paths: &Paths, layout: &Layout) -> End {
        loop {
            let (session, holder) = (Box::pin(zookeeper.session()).await, Box::pin(lock.session()).await);
            let hold = async {
                Box::pin(self.take(lock, &holder, &session)).await?;
                let end = self.hold(&session, paths, layout).await?;
                Box::pin(lock.release(&holder)).await.map(|()| end)
            };
            let result = tokio::select! {
                () = session.ended() => Err(Error::SessionEnded),
                () = holder.ended() => Err(Error::SessionEnded),
                result = hold => result,
            };
            match result {
                Ok(end) => return end,
                Err(Error::SessionEnded) => {}
                Err(error) => {
                    self.alarms.update(&[StoreError::from(error).finding()], |_| false);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn take(&self, lock: &Lock, holder: &Session, session: &Session) -> Result<(), Error> {
        let (turn, mut stood_by) = (self.shared.turn(self.inbox, false).await, false);
        let standing_by = || {
            drop(turn);
            stood_by = true;
            self.alarms.tell(&Event::Standby("mirroring"));
        };
        Box::pin(lock.take(holder, session, standing_by)).await?;
        if stood_by {
            // The other instance has acted on it.
            self.inbox.take();
        }
        Ok(())
    }

    async fn hold(&mut self, session: &Session, paths: &Paths, layout: &Layout) -> Result<End, Error> {
        let (_held, inbox) = (self.shared.held.clone(), self.inbox);
        if self.is_fed {
            self.serve(session).await;
            return Ok(End::Gone);
        }
        let budget = self.shared.watches.clone();
        let watched = async {
            let watcher = Watcher::start(session.clone(), layout.clone(), paths.record(), budget).await?;
            tokio::select! {
                failure = forward(watcher, inbox) => failure.map(|never| match never {}),
                () = self.serve(session) => Ok(()),
            }
        };
        match Box::pin(watched).await {
            Ok(()) => Ok(End::Gone),
            Err(WatchError::TooMany) => Ok(End::TooManyWatches),
            Err(WatchError::Session(error)) => Err(error),
        }
    }

    async fn serve(&mut self, session: &Session) {
        let inbox = self.inbox;
        let mut backlog = Backlog { everything: true, ..Backlog::default() };
        // Sweeps are spread, so that they do not all come at once.
        let mut sweep =
            Instant::now() + SWEEP + SWEEP / 256 * (java_hash(&self.target.name).cast_unsigned() % 256);
        let (mut retry, mut pause) = (Some(Instant::now()), FIRST_RETRY);
        loop {
            let _ = tokio::time::timeout_at(retry.unwrap_or(sweep).min(sweep), inbox.arrival()).await;
            let (mut mail, now) = (inbox.take(), Instant::now());
            if now >= sweep {
                (backlog.everything, sweep) = (true, now + SWEEP);
            }
            // Before the first pass nothing is known to be old news.
            let mut has_commit = backlog.phase.is_none() && !mail.commits.is_empty();
            // Consumers commit the same offsets over and over, and our own commits come back too.
            let selected = |id: &TopicPartition| {
                self.target.settings.topics.as_ref().is_none_or(|all| all.contains(&id.topic))
            };
            mail.commits.retain(|id, offset| {
                backlog.phase == Some(Phase::Dual) && selected(id) && backlog.seen.get(id) != offset.as_ref()
            });
            backlog.everything |= mail.everything;
            has_commit |= !mail.znodes.is_empty() || !mail.commits.is_empty();
            let prompted =
                mail.everything || mail.members || !mail.znodes.is_empty() || !mail.commits.is_empty();
            if !prompted && retry.map_or(!backlog.everything, |retry| now < retry) {
                continue;
            }
            if !mail.commits.is_empty() {
                pause = FIRST_RETRY;
            }
            backlog.since = backlog.since.or(mail.since);
            backlog.pending.extend(mail.znodes);
            backlog.expected.extend(mail.commits.into_iter().map(|(id, offset)| (id, (offset, 0))));

            // Whether a group is to be taken on can be told only from all of it.
            let whole = backlog.everything || backlog.phase.is_none_or(|phase| phase == Phase::Zookeeper);
            let _turn = if whole { self.shared.turn(inbox, has_commit).await } else { None };
            match Box::pin(self.pass(session, &mut backlog, whole)).await {
                Ok(false) => return,
                Ok(true) => {}
                Err(error) => {
                    backlog.troubled = true;
                    self.alarms.update(&[error.finding()], |_| false);
                }
            }
            let owing = backlog.everything || backlog.troubled || !backlog.expected.is_empty();
            backlog.since.take_if(|_| !owing);
            retry = owing.then(|| Instant::now() + pause);
            pause = if owing { LONGEST_RETRY.min(pause * 2) } else { FIRST_RETRY };
        }
    }

    /// Says whether the group is still there.
    async fn pass(
        &mut self,
        session: &Session,
        backlog: &mut Backlog,
        whole: bool,
    ) -> Result<bool, StoreError> {
        let stores = &self.shared.context.stores;
        let scope: BTreeSet<_> = backlog.pending.iter().chain(backlog.expected.keys()).cloned().collect();
        let also: Vec<_> = scope.iter().filter(|_| whole).cloned().collect();
        let look =
            Look { only: Some(&scope).filter(|_| !whole), also: &also, sparing: true, ..Look::default() };
        let mut snapshot = stores.observe(session, self.target, look).await?;
        let group = &snapshot.group;
        if !whole && backlog.phase != Some(group.phase) {
            backlog.everything = true;
            return Ok(true);
        }
        if !group.has_znodes && !group.named && group.phase == Phase::Zookeeper && snapshot.is_unrecorded() {
            return Ok(false);
        }

        let mut plan =
            plan(group, Goal::DualCommit, &Rules { prefer: self.target.settings.prefer, ..Rules::default() });
        let held_back = plan.findings.iter().any(|finding| finding.kind == Kind::BothLive);
        let written = self.write(&mut snapshot, &mut plan, whole).await?;
        let copied = &self.shared.copied;
        for (to, count) in
            [(&copied.to_kafka, plan.kafka.len()), (&copied.to_zookeeper, plan.zookeeper.len())]
        {
            to.offsets.fetch_add(count as u64, Ordering::Relaxed);
            if let Some(since) = backlog.since.take_if(|_| count > 0) {
                to.delay.observe(since.elapsed());
            }
        }
        let phase = plan.phase.filter(|_| written).unwrap_or(snapshot.group.phase);
        if backlog.phase.replace(phase) != Some(phase) {
            self.alarms.tell(&match phase {
                Phase::Dual => Event::InStep,
                Phase::Zookeeper if held_back => Event::Watching("old and new consumers are both running"),
                Phase::Zookeeper => Event::Watching("it has no offsets in ZooKeeper yet"),
                Phase::Bridged => {
                    Event::Watching("it is bridged, so its coordinator keeps the stores in step")
                }
                _ => Event::Watching("it is cut over, so ZooKeeper is only watched for stragglers"),
            });
        }

        for (id, partition) in &snapshot.group.partitions {
            let committed = plan.kafka.get(id).and_then(|commit| commit.as_ref().map(|commit| commit.offset));
            match committed.or(partition.offset(Side::Kafka)) {
                Some(offset) => backlog.seen.insert(id.clone(), offset),
                None => backlog.seen.remove(id),
            };
        }
        backlog.expected.retain(|id, (offset, looks)| {
            *looks += 1;
            backlog.seen.get(id) != offset.as_ref() && *looks < LOOKS
        });
        let named =
            plan.findings.iter().filter(|finding| finding.is_error()).filter_map(|f| f.partition.clone());
        backlog.pending = if held_back { scope } else { named.collect() };
        backlog.everything = whole && held_back && phase == Phase::Dual || !written;
        backlog.troubled = plan.has_errors();
        // A znode that belongs to no partition is come upon only by reading everything.
        self.alarms.update(&plan.findings, |kind| {
            whole || !matches!(kind, Kind::BadZnode | Kind::Misplaced | Kind::BeforeStart)
        });
        Ok(true)
    }

    /// Says whether the plan was carried out.
    async fn write(
        &mut self,
        snapshot: &mut Snapshot,
        plan: &mut Plan,
        whole: bool,
    ) -> Result<bool, StoreError> {
        let context = &self.shared.context;
        let is_dual = plan.phase.unwrap_or(snapshot.group.phase) == Phase::Dual;
        if let Some(undo) = context.undo.as_ref().filter(|_| whole && is_dual && !self.saved) {
            if let Err(error) = undo
                .save(SavedFrom { group: &snapshot.group, declared: &snapshot.declared }, plan, true, &[])
                .await
            {
                *plan = Plan { findings: vec![Finding::new(Kind::WriteFailed, error)], ..Plan::default() };
                return Ok(false);
            }
            self.saved = true;
        }
        if !plan.is_empty() {
            context.stores.apply(self.target, snapshot, plan).await?;
        }
        if let Some(phase) = plan.phase {
            snapshot.set_phase(phase).await?;
        }
        Ok(true)
    }
}

async fn forward(mut watcher: Watcher, inbox: &Inbox) -> Result<Infallible, WatchError> {
    loop {
        watcher.next().await?.into_iter().for_each(|change| inbox.tell(change));
    }
}
