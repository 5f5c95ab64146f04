//! The follower's side of a throttle: which partitions sit a fetch out.

use std::time::Duration;

use ottla_wire::ids::Offset;
use tokio::time::Instant;

use super::{Asked, Fetcher};

/// One followed partition's standing with the throttle.
pub(super) struct Pace {
    /// `None` while it keeps up. A member of the ISR always does, as the high watermark never passes it.
    held_from: Option<Instant>,
    last_turn: Option<Instant>,
}

impl Pace {
    pub fn new(is_in_sync: bool) -> Self {
        Self { held_from: (!is_in_sync).then(Instant::now), last_turn: None }
    }

    /// Commits wait for a follower for `max_lag` after it has last caught up, so it is not held back before then.
    pub fn answered(&mut self, is_behind: bool, max_lag: Duration) {
        self.held_from = is_behind.then(|| self.held_from.unwrap_or_else(|| Instant::now() + max_lag));
    }

    pub fn may_be_held(&self) -> bool {
        self.held_from.is_some_and(|from| from <= Instant::now())
    }
}

impl Fetcher {
    /// Takes out the throttled partitions that the rate has no room for, and gives the time to look at them again.
    pub(super) fn hold_back(&mut self, fetches: &mut Vec<Asked<Offset>>) -> Option<Instant> {
        let pace = |asked: &Asked<Offset>| self.followed.get(&asked.partition.id).map(|it| &it.pace);
        let is_throttled = |asked: &mut Asked<Offset>| {
            self.throttles.lists_follower(&asked.partition) && pace(asked).is_some_and(Pace::may_be_held)
        };
        let mut throttled: Vec<_> = fetches.extract_if(.., is_throttled).collect();
        throttled.sort_by_cached_key(|asked| pace(asked).and_then(|pace| pace.last_turn));
        let (mut balance, mut holds_any) = (self.throttles.follower.balance(), false);
        for asked in throttled {
            let id = &asked.partition.id;
            let Some(followed) = self.followed.get_mut(id) else { continue };
            if balance > 0.0 {
                balance -= f64::from(self.context.settings.fetch_partition_bytes);
                followed.pace.last_turn = Some(Instant::now());
                fetches.push(asked);
            } else {
                (followed.fetching, holds_any) = (None, true);
                self.session.forget(id.clone());
                self.touched.insert(id.clone());
            }
        }
        holds_any.then(|| Instant::now() + self.throttles.follower.hold())
    }
}
