//! What each user's client id has used. All are counted, and the busiest of late are shown.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// So many are shown for each measure, with all their measures.
const SHOWN: usize = 100;
/// Past this many, those that are neither connected nor shown are forgotten.
const MAX_REMEMBERED: usize = 10_000;
const MAX_NAME_BYTES: usize = 200;
/// How fast what a client did stops counting towards its place.
const HALF_LIFE: Duration = Duration::from_secs(60);
/// A client that has gone is shown for this long.
const MEMORY: Duration = Duration::from_secs(3600);
/// The client id under which the rest are added up.
const OTHERS: &str = "(others)";

#[derive(Clone, Copy)]
pub enum Measure {
    Requests,
    ProducedBytes,
    FetchedBytes,
    ThrottledMillis,
}

/// By [`Measure`].
type Each<T> = [T; 4];

#[derive(Default)]
pub struct Usage(Each<AtomicU64>);

impl Usage {
    pub fn add(&self, measure: Measure, amount: u64) {
        self.0[measure as usize].fetch_add(amount, Ordering::Relaxed);
    }
}

struct Entry {
    usage: Arc<Usage>,
    /// The totals at the last ranking, and what they had risen by.
    totals: Each<u64>,
    rise: Each<u64>,
    scores: Each<f64>,
    active: Instant,
    is_shown: bool,
}

struct Ranking {
    /// By user and client id.
    entries: HashMap<(String, String), Entry>,
    others: Each<u64>,
    ranked: Instant,
    sweep_at: usize,
}

pub struct Usages(Mutex<Ranking>);

impl Default for Usages {
    fn default() -> Self {
        let (entries, others) = Default::default();
        Self(Mutex::new(Ranking { entries, others, ranked: Instant::now(), sweep_at: MAX_REMEMBERED }))
    }
}

impl Usages {
    pub(super) fn of(&self, user: &str, client_id: &str) -> Arc<Usage> {
        let short = |name: &str| name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        let mut ranking = self.0.lock();
        if ranking.entries.len() >= ranking.sweep_at {
            ranking.rank(|entry| entry.is_shown);
            ranking.sweep_at = MAX_REMEMBERED.max(2 * ranking.entries.len());
        }
        let entry = ranking.entries.entry((short(user), short(client_id))).or_insert_with(|| {
            let (usage, totals, rise, scores) = Default::default();
            Entry { usage, totals, rise, scores, active: Instant::now(), is_shown: false }
        });
        entry.usage.clone()
    }

    /// The user, the client id and the totals of the busiest. The last has what all the others have used.
    pub fn busiest(&self) -> Vec<(String, String, Each<u64>)> {
        let mut ranking = self.0.lock();
        ranking.rank(|entry| entry.active.elapsed() < MEMORY);
        let shown = ranking.entries.iter().filter(|(_, entry)| entry.is_shown);
        let shown = shown.map(|((user, client), entry)| (user.clone(), client.clone(), entry.totals));
        shown.chain([(String::new(), OTHERS.into(), ranking.others)]).collect()
    }
}

impl Ranking {
    /// Of those that no connection uses, only the ones to `keep` stay.
    fn rank(&mut self, keep: impl Fn(&Entry) -> bool) {
        let now = Instant::now();
        let fading =
            0.5f64.powf((now - std::mem::replace(&mut self.ranked, now)).div_duration_f64(HALF_LIFE));
        let mut entries: Vec<_> = self.entries.values_mut().collect();
        for entry in &mut entries {
            let totals = entry.usage.0.each_ref().map(|total| total.load(Ordering::Relaxed));
            entry.rise = std::array::from_fn(|measure| totals[measure] - entry.totals[measure]);
            entry.scores =
                std::array::from_fn(|measure| entry.scores[measure] * fading + entry.rise[measure] as f64);
            entry.active = if totals == entry.totals { entry.active } else { now };
            (entry.totals, entry.is_shown) = (totals, false);
        }
        for measure in 0..self.others.len() {
            if entries.len() > SHOWN {
                entries.select_nth_unstable_by(SHOWN, |a, b| b.scores[measure].total_cmp(&a.scores[measure]));
            }
            entries.iter_mut().take(SHOWN).for_each(|entry| entry.is_shown |= entry.totals[measure] > 0);
        }
        for entry in entries.iter().filter(|entry| !entry.is_shown) {
            self.others.iter_mut().zip(entry.rise).for_each(|(total, rise)| *total += rise);
        }
        self.entries.retain(|_, entry| Arc::strong_count(&entry.usage) > 1 || keep(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_latecomer_is_shown_among_endless_client_ids_and_the_rest_are_added_up() {
        let usages = Usages::default();
        let connected: Vec<_> = (0..1000).map(|id| usages.of("u", &format!("connected-{id}"))).collect();
        connected.iter().for_each(|usage| usage.add(Measure::ProducedBytes, 10));
        (0..30_000).for_each(|id| usages.of("u", &id.to_string()).add(Measure::Requests, 1));
        usages.of("u", "noisy").add(Measure::ProducedBytes, 5000);

        let busiest = usages.busiest();
        assert!(busiest.len() <= 4 * SHOWN + 1 && usages.0.lock().entries.len() <= MAX_REMEMBERED);
        assert!(busiest.contains(&("u".into(), "noisy".into(), [0, 5000, 0, 0])));
        assert!(busiest.last().unwrap().2[Measure::Requests as usize] > 29_000);
    }
}
