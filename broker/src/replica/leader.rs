//! A leader's decisions: where the high watermark is, and who belongs in the ISR. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset, ZnodeVersion};

use crate::cluster::PartitionInfo;

const SUSPICIOUS_REPEATS: u32 = 5;

/// Time since some fixed start. It never goes back.
pub type Uptime = Duration;

/// A write to the state znode, conditional on `version`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrChange {
    pub leader_epoch: LeaderEpoch,
    pub version: ZnodeVersion,
    pub isr: Vec<BrokerId>,
    /// The size of ISR that this leader needs in order to commit.
    pub quorum: usize,
}

#[derive(Clone, Debug, Default)]
struct Progress {
    /// Unknown until its first fetch in this epoch.
    end: Option<Offset>,
    /// Its log's start, which fetches tell from v5 on.
    start: Option<Offset>,
    /// The last moment at which it had all that the leader had.
    caught_up: Option<Uptime>,
    /// When it last fetched, and where the leader's log ended then.
    last_fetch: Option<(Uptime, Offset)>,
    /// Fetches in a row that asked for the same records.
    repeats: u32,
    /// Its last fetch was throttled, so the next is bound to ask for the same.
    was_held: bool,
    /// The high watermark that it was last sent.
    told: Option<Offset>,
}

#[derive(Clone, Debug)]
pub struct Leader {
    me: BrokerId,
    epoch: LeaderEpoch,
    /// The log's end on taking over. Anything before it may have been committed by an earlier leader.
    epoch_start: Offset,
    /// What ZooKeeper held at `version`.
    isr: Vec<BrokerId>,
    version: ZnodeVersion,
    /// An ISR that ZooKeeper may or may not hold. Its members count as well as those of `isr`.
    proposed: Option<Vec<BrokerId>>,
    /// Boxed, as the map's first node has room for eleven.
    followers: BTreeMap<BrokerId, Box<Progress>>,
    max_lag: Duration,
}

impl Leader {
    pub fn new(me: BrokerId, info: &PartitionInfo, log_end: Offset, max_lag: Duration, now: Uptime) -> Self {
        let mut leader = Self {
            me,
            epoch: info.leader_epoch,
            epoch_start: log_end,
            isr: info.isr.clone(),
            version: info.version,
            proposed: None,
            followers: BTreeMap::new(),
            max_lag,
        };
        leader.restate(info, now);
        leader
    }

    /// Takes in a LeaderAndIsr for the epoch that is already being led, and says whether it held any news.
    pub fn restate(&mut self, info: &PartitionInfo, now: Uptime) -> bool {
        let (version, count) = (self.version, self.followers.len());
        self.stored(info.leader_epoch, info.version, &info.isr);
        self.followers.retain(|id, _| info.replicas.contains(id));
        let kept = self.followers.len();
        for id in info.replicas.iter().filter(|id| **id != self.me) {
            // A member of the ISR gets a full period in which to show up.
            let caught_up = self.isr.contains(id).then_some(now);
            self.followers.entry(*id).or_insert_with(|| Progress { caught_up, ..Progress::default() }.into());
        }
        self.version != version || kept != count || kept != self.followers.len()
    }

    /// Takes in what the state znode was found to hold. If the controller has moved to a later epoch,
    /// the proposal stays open, and so counts, until its LeaderAndIsr comes.
    pub fn stored(&mut self, epoch: LeaderEpoch, version: ZnodeVersion, isr: &[BrokerId]) {
        if epoch == self.epoch && version > self.version {
            (self.version, self.isr, self.proposed) = (version, isr.to_vec(), None);
        }
    }

    pub fn is_proposing(&self, change: &IsrChange) -> bool {
        (change.leader_epoch, change.version) == (self.epoch, self.version) && self.proposed.is_some()
    }

    pub fn isr(&self) -> &[BrokerId] {
        &self.isr
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    pub fn has_follower(&self, id: BrokerId) -> bool {
        self.followers.contains_key(&id)
    }

    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() <= self.followers.len()
    }

    /// Whether the ISR that ZooKeeper holds is large enough for records to be committed.
    pub fn has_quorum(&self, min_insync: usize) -> bool {
        self.isr.len() >= self.quorum(min_insync)
    }

    fn quorum(&self, min_insync: usize) -> usize {
        min_insync.min(self.followers.len() + 1)
    }

    /// The offset below which everything is committed, if that can be told.
    pub fn committed(&self, log_end: Offset, min_insync: usize, now: Uptime) -> Option<Offset> {
        let awaited = self.followers.iter().filter(|(id, progress)| self.counts(id, progress, now));
        let mut ends = awaited.map(|(_, progress)| progress.end);
        ends.try_fold(log_end, |least, end| Some(least.min(end?))).filter(|_| self.has_quorum(min_insync))
    }

    fn counts(&self, id: &BrokerId, progress: &Progress, now: Uptime) -> bool {
        self.isr.contains(id)
            || self.proposed.as_ref().is_some_and(|proposed| proposed.contains(id))
            // One that is close behind could otherwise never reach the watermark under load.
            || self.is_recent(progress.caught_up, now)
    }

    /// Whether the high watermark waits for this follower.
    pub fn awaits(&self, follower: BrokerId, now: Uptime) -> bool {
        self.followers.get(&follower).is_some_and(|progress| self.counts(&follower, progress, now))
    }

    /// Notes that a throttle kept records from a follower's fetch.
    pub fn held(&mut self, follower: BrokerId) {
        if let Some(progress) = self.followers.get_mut(&follower) {
            progress.was_held = true;
        }
    }

    /// Notes that a follower has everything before `offset`.
    pub fn fetched(&mut self, follower: BrokerId, offset: Offset, log_end: Offset, now: Uptime) {
        let Some(progress) = self.followers.get_mut(&follower) else { return };
        let caught_up = match progress.last_fetch {
            _ if offset >= log_end => Some(now),
            Some((then, end_then)) if offset >= end_then => Some(then),
            _ => None,
        };
        progress.caught_up = progress.caught_up.max(caught_up);
        let again = progress.end == Some(offset)
            && progress.last_fetch.is_some_and(|(_, end_then)| offset < end_then);
        let is_suspicious = !std::mem::take(&mut progress.was_held) || progress.repeats == SUSPICIOUS_REPEATS;
        progress.repeats = if again { progress.repeats.saturating_add(is_suspicious.into()) } else { 0 };
        progress.end = Some(offset);
        progress.last_fetch = Some((now, log_end));
    }

    pub fn follower_starts_at(&mut self, follower: BrokerId, start: Option<Offset>) {
        if let Some(progress) = self.followers.get_mut(&follower) {
            progress.start = start;
        }
    }

    /// The lowest start among the followers that are `running`. One that has not fetched yet may have anything.
    pub fn lowest_follower_start(&self, running: &[BrokerId]) -> Option<Offset> {
        let running = self.followers.iter().filter(|(id, _)| running.contains(id));
        running.filter_map(|(_, progress)| progress.end.map_or(Some(Offset(0)), |_| progress.start)).min()
    }

    /// Notes that a follower is being sent the high watermark, and says whether that is news to it.
    pub fn tell(&mut self, follower: BrokerId, high_watermark: Offset) -> bool {
        let progress = self.followers.get_mut(&follower);
        progress.is_some_and(|progress| progress.told.replace(high_watermark) != Some(high_watermark))
    }

    /// Of the `candidates` that are in the ISR and have `offset`, the one that is furthest on. The order
    /// is that of Kafka's `RackAwareReplicaSelector`.
    pub fn preferred_replica(&self, candidates: &[BrokerId], offset: Offset) -> Option<BrokerId> {
        let in_sync = candidates.iter().filter(|id| self.isr.contains(id));
        let progress = in_sync.filter_map(|id| Some((*id, self.followers.get(id)?)));
        let able =
            progress.filter(|(_, progress)| progress.start <= Some(offset) && Some(offset) <= progress.end);
        able.max_by_key(|(id, progress)| (progress.end, progress.caught_up, *id)).map(|(id, _)| id)
    }

    /// True once for a follower that keeps asking for the same records: it may be finding them damaged.
    pub fn is_stuck(&self, follower: BrokerId) -> bool {
        self.followers.get(&follower).is_some_and(|progress| progress.repeats == SUSPICIOUS_REPEATS)
    }

    /// Proposes a follower for the ISR, once it has all that may be committed.
    pub fn expand(
        &mut self,
        follower: BrokerId,
        high_watermark: Offset,
        min_insync: usize,
    ) -> Option<IsrChange> {
        let end = self.followers.get(&follower)?.end?;
        if self.isr.contains(&follower) || end < high_watermark.max(self.epoch_start) {
            return None;
        }
        self.propose(self.isr.iter().copied().chain([follower]).collect(), min_insync)
    }

    /// Proposes an ISR without the followers that have lagged for too long.
    pub fn shrink(&mut self, log_end: Offset, min_insync: usize, now: Uptime) -> Option<IsrChange> {
        let keeps_up = |id: &BrokerId| {
            self.followers.get(id).map_or(*id == self.me, |progress| {
                progress.end == Some(log_end) || self.is_recent(progress.caught_up, now)
            })
        };
        if self.isr.iter().all(keeps_up) {
            return None;
        }
        self.propose(self.isr.iter().copied().filter(keeps_up).collect(), min_insync)
    }

    fn propose(&mut self, isr: Vec<BrokerId>, min_insync: usize) -> Option<IsrChange> {
        if self.proposed.is_some() {
            return None;
        }
        self.proposed = Some(isr.clone());
        Some(IsrChange {
            leader_epoch: self.epoch,
            version: self.version,
            isr,
            quorum: self.quorum(min_insync),
        })
    }

    fn is_recent(&self, moment: Option<Uptime>, now: Uptime) -> bool {
        moment.is_some_and(|moment| now.saturating_sub(moment) <= self.max_lag)
    }
}
