//! What an operator should know before this broker starts, and what forbids the start.

use ottla_wire::version::Release;

use super::estate::Estate;
use super::settle::{Evidence, Outcome};
use crate::config::{Config, Lack};

/// A list names this many, and counts the rest.
const NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Note,
    Warning,
    Refused,
}

#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub level: Level,
    pub subject: &'static str,
    pub text: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

pub(super) fn review(
    config: &Config,
    evidence: &Evidence,
    outcome: &Outcome,
    estate: &Estate,
) -> Vec<Finding> {
    let mut findings = Findings::default();
    findings.versions(evidence, outcome);
    findings.data(evidence, estate);
    findings.defaults(config);
    findings.topics(config, estate);
    findings.features(config, estate);
    findings.security(config, evidence);
    findings.0
}

impl Findings {
    fn add(&mut self, level: Level, subject: &'static str, text: String) {
        self.0.push(Finding { level, subject, text });
    }

    fn versions(&mut self, evidence: &Evidence, Outcome { own, basis, .. }: &Outcome) {
        let (protocol, format) = (own.protocol, own.format());
        let text =
            format!("writes the protocol of Kafka {protocol} and record format {format}, from {basis}");
        self.add(Level::Note, "version", text);
        for peer in &evidence.peers {
            let id = peer.id;
            let (level, text) = match &peer.found {
                Ok(kafka) if kafka.release < protocol => (
                    Level::Refused,
                    format!(
                        "broker {id} runs Kafka {0}, which cannot read the formats of {protocol}; set \
                         inter.broker.protocol.version={0} until it is replaced",
                        kafka.release
                    ),
                ),
                Ok(kafka) => (
                    Level::Note,
                    format!(
                        "broker {id} runs Kafka {}, at protocol {}",
                        kafka.release, kafka.version.protocol
                    ),
                ),
                Err(why) => {
                    (Level::Warning, format!("broker {id} cannot be asked which Kafka it runs: {why}"))
                }
            };
            self.add(level, "peers", text);
        }
    }

    fn data(&mut self, evidence: &Evidence, estate: &Estate) {
        let disk = &evidence.disk;
        if disk.partitions > 0 {
            let formats: Vec<String> = disk.formats.iter().map(ToString::to_string).collect();
            let formats = if formats.is_empty() { "no records".into() } else { formats.join(" and ") };
            self.add(Level::Note, "data", format!("{} partition(s) on disk hold {formats}", disk.partitions));
        }
        if disk.partitions > 0 && estate.topics == 0 && evidence.stored.is_none() {
            let text = "the data folders hold partitions, but ZooKeeper has no topics; check zookeeper.connect \
                        and its chroot";
            self.add(Level::Refused, "data", text.into());
        }
        if !disk.moving.is_empty() {
            let text = format!("moves between folders will not be finished: {}", some(&disk.moving));
            self.add(Level::Warning, "data", text);
        }
        disk.faults.iter().for_each(|fault| self.add(Level::Warning, "data", fault.to_string()));
    }

    fn defaults(&mut self, config: &Config) {
        let Some(replaced) = config.replaced else { return };
        for (key, value) in config.inherited() {
            self.add(
                Level::Note,
                "defaults",
                format!("{key} is not set, and is {value} as in Kafka {replaced}"),
            );
        }
        const UNCLEAN: &str = "unclean.leader.election.enable";
        if replaced < Release::old(11, 0) && !config.topic_defaults.contains_key(UNCLEAN) {
            let text = format!(
                "{UNCLEAN} is not set: it is true in Kafka {replaced} and false here, so under an Ottla \
                 controller a partition waits for an in-sync replica rather than lose records"
            );
            self.add(Level::Warning, "defaults", text);
        }
    }

    fn topics(&mut self, config: &Config, estate: &Estate) {
        if !estate.marked_for_deletion.is_empty() {
            let fate = if config.controller.delete_topics {
                "will be deleted, as delete.topic.enable is true"
            } else {
                "will be kept and unmarked, as delete.topic.enable is false"
            };
            let text = format!("topics marked for deletion {fate}: {}", some(&estate.marked_for_deletion));
            self.add(Level::Warning, "topics", text);
        }
        if !estate.without_a_spare.is_empty() {
            let text = format!(
                "min.insync.replicas needs every replica, so while one restarts consumers see no new records \
                 in: {}",
                some(&estate.without_a_spare)
            );
            self.add(Level::Warning, "topics", text);
        }
    }

    fn features(&mut self, config: &Config, estate: &Estate) {
        let mut lacks = |lack: Lack, text: String| {
            if config.does_without.contains(&lack) {
                self.add(Level::Warning, "features", text);
            } else {
                let waiver = format!("to do without, add {} to ottla.takeover.without", lack.name());
                self.add(Level::Refused, "features", format!("{text}; {waiver}"));
            }
        };
        if estate.has_transactions {
            let text = "the topic __transaction_state shows that transactions are in use, and Ottla has none";
            lacks(Lack::Transactions, text.into());
        }
        let quotas = [config.quota_keys(), estate.quotas.clone()].concat();
        if !quotas.is_empty() {
            lacks(Lack::Quotas, format!("Ottla does not enforce quotas, which are set in {}", some(&quotas)));
        }
        if estate.is_moving_to_kraft {
            let text =
                "the znode /migration shows a move to KRaft, and Ottla cannot follow a KRaft controller";
            self.add(Level::Refused, "features", text.into());
        }
    }

    /// A file of its own must not make this broker the way round its peers' guards.
    fn security(&mut self, config: &Config, evidence: &Evidence) {
        let is_on = |value: &str| !value.is_empty() && !value.eq_ignore_ascii_case("false");
        for key in ["authorizer.class.name", "zookeeper.set.acl"] {
            let guarded =
                evidence.kafkas().find(|(_, kafka)| kafka.settings.get(key).is_some_and(|v| is_on(v)));
            if let Some((peer, _)) = guarded.filter(|_| !config.given(key).is_some_and(is_on)) {
                let text = format!("broker {} sets {key}, and this broker would be open without it", peer.id);
                self.add(Level::Refused, "security", text);
            }
        }
    }
}

fn some(names: &[String]) -> String {
    match names.split_at_checked(NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
