//! The assignment that every ZooKeeper-coordinated consumer works out for itself from `ids`.

use std::collections::BTreeMap;

use ottla_wire::ids::{Topic, TopicPartition, java_hash};
use serde::{Deserialize, Serialize};

use crate::PayloadError;
use crate::consumers::{Member, Pattern};

/// More threads than this on one topic is no real consumer's registration.
const MAX_THREADS: u32 = 10_000;

/// `partition.assignment.strategy`. ZooKeeper does not record it. kafka-node always uses range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Range,
    RoundRobin,
}

/// The number of partitions of every topic that exists.
pub type PartitionCounts = BTreeMap<Topic, i32>;
/// One member's threads on each topic.
pub type Threads = BTreeMap<Topic, u32>;

/// One thread of a member. JVM consumers write it into owner znodes as `<member>-<thread>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub member: String,
    pub thread: u32,
}

impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.member, self.thread)
    }
}

/// The existing topics that a registration reads. A wildcard never takes in internal topics.
pub fn threads(member: &Member, counts: &PartitionCounts) -> Result<Threads, PayloadError> {
    const WHAT: &str = "consumer registration";
    if member.subscription.values().any(|threads| *threads > MAX_THREADS) {
        return Err(PayloadError::new(WHAT, format_args!("it has over {MAX_THREADS} threads")));
    }
    let Some((pattern, threads)) =
        member.subscription.iter().next().filter(|_| member.pattern != Pattern::Static)
    else {
        let named = member.subscription.iter();
        return Ok(named
            .filter_map(|(name, threads)| Some((counts.get_key_value(name.as_str())?.0.clone(), *threads)))
            .collect());
    };
    let pattern = pattern.replace(',', "|").replace(' ', "");
    let whole = regex::Regex::new(&format!("^(?:{})$", pattern.trim_matches(['"', '\''])));
    let whole = whole.map_err(|_| {
        PayloadError::new(WHAT, format_args!("the pattern {pattern:?} uses syntax that only Java has"))
    })?;
    let wanted = |topic: &&Topic| {
        !topic.is_internal() && whole.is_match(topic.as_str()) == (member.pattern == Pattern::WhiteList)
    };
    Ok(counts.keys().filter(wanted).map(|topic| (topic.clone(), *threads)).collect())
}

/// Who is to own each partition. `None` where the old consumers would all throw: under round robin,
/// every topic must be read by the same threads.
pub fn assign(
    strategy: Strategy,
    members: &BTreeMap<String, Threads>,
    counts: &PartitionCounts,
) -> Option<BTreeMap<TopicPartition, Slot>> {
    let mut slots: BTreeMap<&Topic, Vec<Slot>> = BTreeMap::new();
    for (member, topics) in members {
        for (topic, threads) in topics.iter().filter(|(_, threads)| **threads > 0) {
            slots
                .entry(topic)
                .or_default()
                .extend((0..*threads).map(|thread| Slot { member: member.clone(), thread }));
        }
    }
    // As Java sorts them: by their text, so thread 10 comes before thread 2.
    slots.values_mut().for_each(|slots| {
        slots.sort_by_cached_key(|slot| slot.to_string().encode_utf16().collect::<Vec<_>>())
    });
    let partitions = |topic: &Topic| {
        let topic = topic.clone();
        (0..counts.get(&topic).copied().unwrap_or(0)).map(move |number| topic.partition(number))
    };
    match strategy {
        Strategy::Range => {
            let dealt = slots.iter().flat_map(|(topic, slots)| {
                let count = partitions(topic).count();
                let share =
                    move |place: usize| count / slots.len() + usize::from(place < count % slots.len());
                let owners = slots
                    .iter()
                    .enumerate()
                    .flat_map(move |(place, slot)| std::iter::repeat_n(slot.clone(), share(place)));
                partitions(topic).zip(owners)
            });
            Some(dealt.collect())
        }
        Strategy::RoundRobin => {
            let ring = slots.values().next().cloned().unwrap_or_default();
            let mut all: Vec<TopicPartition> = slots.keys().flat_map(|topic| partitions(topic)).collect();
            all.sort_by_cached_key(|id| java_hash(&format!("[{},{}]", id.topic, id.partition)));
            slots
                .values()
                .all(|slots| *slots == ring)
                .then(|| all.into_iter().zip(ring.into_iter().cycle()).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts() -> PartitionCounts {
        [("web", 5), ("web2", 2), ("other", 1), ("__consumer_offsets", 1)]
            .map(|(name, count)| (name.parse().unwrap(), count))
            .into()
    }

    fn reads(pattern: Pattern, text: &str, count: u32) -> Threads {
        threads(
            &Member { subscription: [(text.into(), count)].into(), pattern, ..Member::default() },
            &counts(),
        )
        .unwrap()
    }

    fn owners(strategy: Strategy, members: &[(&str, Threads)]) -> Option<Vec<String>> {
        let members = members.iter().map(|(id, threads)| (id.to_string(), threads.clone())).collect();
        Some(assign(strategy, &members, &counts())?.values().map(Slot::to_string).collect())
    }

    #[test]
    fn wildcards_match_whole_names_and_no_internal_topic() {
        let names = |threads: Threads| threads.keys().map(Topic::to_string).collect::<Vec<_>>();
        assert_eq!(names(reads(Pattern::WhiteList, "we., other", 1)), ["other", "web"]);
        assert_eq!(names(reads(Pattern::BlackList, "web.*", 1)), ["other"]);
        assert_eq!(names(reads(Pattern::Static, "missing", 1)), [""; 0]);
    }

    #[test]
    fn range_gives_the_first_threads_one_more_and_sorts_them_as_text() {
        let web = |count| reads(Pattern::Static, "web", count);
        assert_eq!(
            owners(Strategy::Range, &[("b", web(1)), ("a", web(2))]).unwrap(),
            ["a-0", "a-0", "a-1", "a-1", "b-0"]
        );
        assert_eq!(owners(Strategy::Range, &[("a", web(11))]).unwrap(), ["a-0", "a-1", "a-10", "a-2", "a-3"]);
    }

    #[test]
    fn round_robin_needs_the_same_threads_on_every_topic() {
        let (both, one) = (reads(Pattern::WhiteList, "web.*", 1), reads(Pattern::Static, "web", 1));
        let dealt = owners(Strategy::RoundRobin, &[("a", both.clone()), ("b", both.clone())]).unwrap();
        assert_eq!((dealt.iter().filter(|slot| *slot == "a-0").count(), dealt.len()), (4, 7));
        assert_eq!(owners(Strategy::RoundRobin, &[("a", both), ("b", one)]), None);
    }
}
