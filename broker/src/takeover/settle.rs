//! From what is known of a cluster to the version that this broker works under.

use ottla_wire::version::{ClusterVersion, Format, Release};
use ottla_zk_schema::ottla::brokers::Settled;

use super::peers::{Kafka, Peer};
use super::traces::Span;
use crate::log::Survey;

/// The first release to write the cluster's id into a data folder.
const MARKS_FOLDERS: Release = Release::new(2, 4);

#[derive(Debug, Default)]
pub(super) struct Evidence {
    pub stored: Option<Settled>,
    pub peers: Vec<Peer>,
    pub traces: Option<Span>,
    pub disk: Survey,
}

#[derive(Debug)]
pub(super) struct Outcome {
    pub own: ClusterVersion,
    /// Never lower than what was stored, so that one broker's keys can raise the others and not lower them.
    pub to_store: Settled,
    /// Where the version comes from, worded to follow "from".
    pub basis: &'static str,
}

impl Evidence {
    pub fn kafkas(&self) -> impl Iterator<Item = (&Peer, &Kafka)> {
        self.peers.iter().filter_map(|peer| Some((peer, peer.found.as_ref().ok()?)))
    }

    /// `protocol` and `messages` are the operator's keys, which come before everything else.
    pub fn settle(&self, protocol: Option<Release>, messages: Option<Release>) -> Outcome {
        let stored = self.stored.map(|stored| stored.version);
        let live = self.kafkas().map(|(_, kafka)| kafka.version).reduce(|a, b| each(a, b, Ord::min));
        // Once Ottla has run, the traces are its own.
        let span = self.span().filter(|_| stored.is_none());
        let (base, basis) = match (live, stored, protocol, &span) {
            (Some(live), None, ..) => (live, "the Kafka brokers that are running"),
            (Some(live), Some(stored), ..) if live == each(live, stored, Ord::max) => {
                (live, "the Kafka brokers that are running")
            }
            (_, Some(stored), ..) => (self.fit_to_disk(stored), "the version stored in ZooKeeper"),
            (.., Some(release), _) => (ClusterVersion::of(release), "inter.broker.protocol.version"),
            (.., Some(span)) => (
                self.fit_to_disk(ClusterVersion::of(*span.start())),
                "the oldest release that could have left these znodes and logs",
            ),
            _ => (ClusterVersion::CURRENT, "the default for a new cluster"),
        };
        let own = ClusterVersion {
            protocol: protocol.unwrap_or(base.protocol),
            messages: messages.unwrap_or(base.messages),
        };
        let oldest_live = self.kafkas().map(|(_, kafka)| kafka.release).min();
        let replaced = oldest_live.or(self.stored.and_then(|s| s.replaced)).or(span.map(|span| *span.end()));
        Outcome {
            own,
            to_store: Settled { version: stored.map_or(own, |stored| each(stored, own, Ord::max)), replaced },
            basis: if protocol.is_some() { "inter.broker.protocol.version" } else { basis },
        }
    }

    /// The traces in ZooKeeper, narrowed by those on the disk.
    fn span(&self) -> Option<Span> {
        let span = self.traces.clone()?;
        Some(match (span.contains(&MARKS_FOLDERS) && self.disk.partitions > 0, self.disk.has_cluster_id) {
            (true, true) => MARKS_FOLDERS..=*span.end(),
            (true, false) => *span.start()..=Release::new(2, 3),
            (false, _) => span,
        })
    }

    /// Logs in a newer format prove a newer release.
    fn fit_to_disk(&self, version: ClusterVersion) -> ClusterVersion {
        match self.disk.formats.last().filter(|newest| **newest > version.protocol.format()) {
            Some(Format::V1) => ClusterVersion::of(Release::old(10, 0)),
            Some(Format::V2) => ClusterVersion::of(Release::old(11, 0)),
            _ => version,
        }
    }
}

fn each(a: ClusterVersion, b: ClusterVersion, pick: fn(Release, Release) -> Release) -> ClusterVersion {
    ClusterVersion { protocol: pick(a.protocol, b.protocol), messages: pick(a.messages, b.messages) }
}

#[cfg(test)]
mod tests {
    use ottla_wire::ids::BrokerId;

    use super::*;

    fn release(text: &str) -> Release {
        text.parse().unwrap()
    }

    fn running(releases: &[&str]) -> Vec<Peer> {
        releases.iter().map(|text| Peer { id: BrokerId(1), found: Ok(Kafka::at(release(text))) }).collect()
    }

    fn stored(text: &str) -> Option<Settled> {
        Some(Settled { version: ClusterVersion::of(release(text)), replaced: Some(release(text)) })
    }

    /// Our protocol, the stored one, and the release whose defaults hold.
    fn settled(evidence: &Evidence, key: Option<&str>) -> String {
        let Outcome { own, to_store, .. } = evidence.settle(key.map(release), None);
        let replaced = to_store.replaced.map_or("none".into(), String::from);
        format!("{} {} {replaced}", own.protocol, to_store.version.protocol)
    }

    #[test]
    fn a_new_cluster_is_current_and_replaces_nothing() {
        assert_eq!(settled(&Evidence::default(), None), "3.9 3.9 none");
        assert_eq!(settled(&Evidence::default(), Some("0.10.1")), "0.10.1 0.10.1 none");
    }

    #[test]
    fn the_oldest_running_kafka_sets_the_version() {
        let evidence = Evidence { peers: running(&["2.8", "0.10.1"]), ..Evidence::default() };
        assert_eq!(settled(&evidence, None), "0.10.1 0.10.1 0.10.1");
    }

    #[test]
    fn a_key_raises_the_stored_version_and_never_lowers_it() {
        let evidence = Evidence { stored: stored("0.10.1"), ..Evidence::default() };
        assert_eq!(settled(&evidence, Some("3.9")), "3.9 3.9 0.10.1");
        assert_eq!(settled(&evidence, Some("0.9.0")), "0.9.0 0.10.1 0.10.1");
    }

    #[test]
    fn kafka_that_was_upgraded_after_a_hand_back_outweighs_what_was_stored() {
        let mut evidence =
            Evidence { stored: stored("0.8.2"), peers: running(&["3.9"]), ..Evidence::default() };
        assert_eq!(settled(&evidence, None), "3.9 3.9 3.9");
        (evidence.peers, evidence.disk.formats) = (Vec::new(), [Format::V0, Format::V2].into());
        assert_eq!(settled(&evidence, None), "0.11.0 0.11.0 0.8.2");
    }

    #[test]
    fn with_only_traces_the_formats_are_the_oldest_possible_and_the_defaults_the_newest() {
        let mut evidence = Evidence { traces: Some(release("1.0")..=release("2.6")), ..Evidence::default() };
        assert_eq!(settled(&evidence, None), "1.0 1.0 2.6");
        evidence.disk.partitions = 1;
        assert_eq!(settled(&evidence, None), "1.0 1.0 2.3");
        evidence.disk.has_cluster_id = true;
        assert_eq!(settled(&evidence, None), "2.4 2.4 2.6");
    }
}
