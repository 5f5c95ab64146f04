//! Chooses the cluster version from the settings, the running brokers and the stored data.

use ottla_wire::ids::BrokerId;
use ottla_wire::since;
use ottla_wire::version::{ClusterVersion, Format, Release};
use ottla_zk_schema::brokers::Registration;
use ottla_zk_schema::ottla::brokers::StoredVersion;

use super::peers::{Kafka, Peer};
use super::possible_releases::Span;
use crate::log::Survey;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// This broker's id, unless it is yet to be generated.
    pub me: Option<BrokerId>,
    /// What is registered under that id now.
    pub registered: Option<Registration>,
    pub cluster_id: Option<String>,
    pub stored: Option<StoredVersion>,
    pub peers: Vec<Peer>,
    pub by_znodes: Option<Span>,
    pub disk: Survey,
}

#[derive(Debug)]
pub(super) struct Outcome {
    pub own: ClusterVersion,
    /// Never lower than what was stored, so that one broker's keys can raise the others and not lower them.
    pub to_store: StoredVersion,
    /// Where the version comes from, worded to follow "from".
    pub basis: &'static str,
}

impl Evidence {
    pub fn kafkas(&self) -> impl Iterator<Item = (&Peer, &Kafka)> {
        self.peers.iter().filter_map(|peer| Some((peer, peer.found.as_ref().ok()?)))
    }

    /// As against a restart among Ottla's own brokers.
    pub fn is_takeover(&self) -> bool {
        self.stored.is_none() || !self.peers.is_empty() || self.follows_kafka()
    }

    fn follows_kafka(&self) -> bool {
        !self.disk.last_run_by_kafka.is_empty() || self.registered.as_ref().is_some_and(|it| !it.is_ottla())
    }

    /// `protocol` and `messages` are the operator's keys, which come before everything else.
    pub fn choose_version(&self, protocol: Option<Release>, messages: Option<Release>) -> Outcome {
        // Once Ottla has run, the znodes may be its own, but for those of a Kafka that was upgraded meanwhile.
        let span = self.span().filter(|span| {
            self.stored.is_none_or(|stored| {
                let least = *span.start();
                self.follows_kafka() && least >= since::FEATURES && least > stored.version.protocol
            })
        });
        let stored = self.stored.filter(|_| span.is_none()).map(|stored| stored.version);
        let live = self.kafkas().map(|(_, kafka)| kafka.version).reduce(|a, b| each(a, b, Ord::min));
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
        // A broker that keeps to the protocol of 0.9 is not asked for its release, which the znodes may tell.
        let is_later = span.as_ref().is_some_and(|span| *span.start() >= since::CLUSTER_ID);
        let oldest_live = self.kafkas().map(|(_, kafka)| kafka.release).min();
        let oldest_live = oldest_live.filter(|release| !(is_later && *release == Release::old(9, 0)));
        let replaced = oldest_live.or(span.map(|span| *span.end())).or(self.stored.and_then(|s| s.replaced));
        let version = self.stored.map_or(own, |stored| each(stored.version, own, Ord::max));
        Outcome {
            own,
            to_store: StoredVersion { version, replaced },
            basis: if protocol.is_some() { "inter.broker.protocol.version" } else { basis },
        }
    }

    /// The releases that fit the znodes, narrowed by the files on the disk.
    fn span(&self) -> Option<Span> {
        let span = self.by_znodes.clone()?;
        let tells = span.contains(&since::CLUSTER_ID_ON_DISK) && !self.disk.partitions.is_empty();
        Some(match (tells, self.disk.has_cluster_id) {
            (true, true) => since::CLUSTER_ID_ON_DISK..=*span.end(),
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
    use ottla_wire::ids::Topic;

    use super::*;

    fn release(text: &str) -> Release {
        text.parse().unwrap()
    }

    fn running(releases: &[&str]) -> Vec<Peer> {
        releases.iter().map(|text| Peer { id: BrokerId(1), found: Ok(Kafka::at(release(text))) }).collect()
    }

    fn stored(text: &str) -> Option<StoredVersion> {
        Some(StoredVersion { version: ClusterVersion::of(release(text)), replaced: Some(release(text)) })
    }

    /// Our protocol, the stored one, and the release whose defaults hold.
    fn chosen(evidence: &Evidence, key: Option<&str>) -> String {
        let Outcome { own, to_store, .. } = evidence.choose_version(key.map(release), None);
        let replaced = to_store.replaced.map_or("none".into(), String::from);
        format!("{} {} {replaced}", own.protocol, to_store.version.protocol)
    }

    #[test]
    fn a_new_cluster_is_current_and_replaces_nothing() {
        assert_eq!(chosen(&Evidence::default(), None), "3.9 3.9 none");
        assert_eq!(chosen(&Evidence::default(), Some("0.10.1")), "0.10.1 0.10.1 none");
    }

    #[test]
    fn the_oldest_running_kafka_sets_the_version() {
        let evidence = Evidence { peers: running(&["2.8", "0.10.1"]), ..Evidence::default() };
        assert_eq!(chosen(&evidence, None), "0.10.1 0.10.1 0.10.1");
    }

    #[test]
    fn a_key_raises_the_stored_version_and_never_lowers_it() {
        let evidence = Evidence { stored: stored("0.10.1"), ..Evidence::default() };
        assert_eq!(chosen(&evidence, Some("3.9")), "3.9 3.9 0.10.1");
        assert_eq!(chosen(&evidence, Some("0.9.0")), "0.9.0 0.10.1 0.10.1");
    }

    #[test]
    fn kafka_that_was_upgraded_after_a_hand_back_outweighs_what_was_stored() {
        let mut evidence =
            Evidence { stored: stored("0.8.2"), peers: running(&["3.9"]), ..Evidence::default() };
        assert_eq!(chosen(&evidence, None), "3.9 3.9 3.9");
        (evidence.peers, evidence.disk.formats) = (Vec::new(), [Format::V0, Format::V2].into());
        assert_eq!(chosen(&evidence, None), "0.11.0 0.11.0 0.8.2");
    }

    #[test]
    fn the_traces_of_a_kafka_that_was_upgraded_after_a_hand_back_count_only_if_it_ran_here() {
        let by_znodes = Some(release("2.8")..=release("3.9"));
        let mut evidence = Evidence { stored: stored("1.1"), by_znodes, ..Evidence::default() };
        assert_eq!(chosen(&evidence, None), "1.1 1.1 1.1");
        evidence.disk.last_run_by_kafka.push("data".into());
        assert_eq!(chosen(&evidence, None), "2.8 2.8 3.9");
        (evidence.stored, evidence.by_znodes) = (stored("0.8.2"), Some(release("1.0")..=release("2.6")));
        assert_eq!(chosen(&evidence, None), "0.8.2 0.8.2 0.8.2");
    }

    #[test]
    fn with_only_traces_the_formats_are_the_oldest_possible_and_the_defaults_the_newest() {
        let mut evidence =
            Evidence { by_znodes: Some(release("1.0")..=release("2.6")), ..Evidence::default() };
        assert_eq!(chosen(&evidence, None), "1.0 1.0 2.6");
        evidence.disk.partitions.insert(Topic::new("t").unwrap().partition(0), "t-0".into());
        assert_eq!(chosen(&evidence, None), "1.0 1.0 2.3");
        evidence.disk.has_cluster_id = true;
        assert_eq!(chosen(&evidence, None), "2.4 2.4 2.6");
    }
}
