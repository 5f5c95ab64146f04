//! What an operator should know before this broker starts, and what forbids the start.

use ottla_operations::first_few;
use ottla_wire::since;
use ottla_wire::version::Release;

use super::findings::{Findings, Level};
use super::peers::Unasked;
use super::usage::Usage;
use super::version::{Evidence, Outcome};
use crate::config::{Config, Lack};

pub(super) fn review(config: &Config, evidence: &Evidence, outcome: &Outcome, usage: &Usage) -> Findings {
    let mut findings = Findings::default();
    findings.versions(evidence, outcome);
    findings.data(evidence, usage);
    findings.defaults(config);
    findings.topics(config, usage);
    findings.features(config, usage);
    findings.security(config, evidence);
    if !evidence.is_takeover() {
        // What the cluster has come to lack is no reason to keep one of its brokers down.
        findings.refuse_nothing();
    }
    findings.missing_replicas(config, evidence, usage);
    findings
}

/// Whether the log directories are this broker's. It holds for any start.
pub(super) fn identity(findings: &mut Findings, config: &Config, evidence: &Evidence, outcome: &Outcome) {
    let new_id = (outcome.own.protocol >= since::CLUSTER_ID).then_some("yet to be made");
    if let Err(error) = evidence.disk.check(evidence.me, evidence.cluster_id.as_deref().or(new_id)) {
        findings.add(Level::Refused, "identity", error);
    }
    if evidence.me.is_none() && config.identity.generate_above.is_none() {
        findings.add(
            Level::Refused,
            "identity",
            "broker.id is not set, and broker.id.generation.enable is false",
        );
    }
}

impl Findings {
    fn versions(&mut self, evidence: &Evidence, Outcome { own, basis, .. }: &Outcome) {
        let (protocol, format) = (own.protocol, own.format());
        let text =
            format!("writes the protocol of Kafka {protocol} and record format {format}, from {basis}");
        self.add(Level::Note, "version", text);
        // One peer may be at fault itself. If all turn this broker away, it could never copy from them.
        let is_shut_out =
            evidence.peers.iter().all(|peer| peer.found.as_ref().is_err_and(|it| it.turned_away));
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
                Err(Unasked { why, .. }) if is_shut_out => {
                    (Level::Refused, format!("this broker cannot connect to broker {id}: {why}"))
                }
                Err(Unasked { why, .. }) => {
                    (Level::Warning, format!("broker {id} cannot be asked which Kafka it runs: {why}"))
                }
            };
            self.add(level, "peers", text);
        }
    }

    fn data(&mut self, evidence: &Evidence, usage: &Usage) {
        let disk = &evidence.disk;
        if !disk.partitions.is_empty() {
            let formats: Vec<String> = disk.formats.iter().map(ToString::to_string).collect();
            let formats = if formats.is_empty() { "no records".into() } else { formats.join(" and ") };
            self.add(
                Level::Note,
                "data",
                format!("{} partition(s) on disk hold {formats}", disk.partitions.len()),
            );
        }
        if !disk.partitions.is_empty() && usage.topics == 0 && evidence.stored.is_none() {
            let text = "the log directories hold partitions, but ZooKeeper has no topics; check zookeeper.connect \
                        and its chroot";
            self.add(Level::Refused, "data", text);
        }
        let moving: Vec<_> = disk.moving().map(|dir| dir.display()).collect();
        self.add_list(Level::Note, "data", "moves between log directories will start again", &moving);
        disk.faults.iter().for_each(|fault| self.add(Level::Warning, "data", fault));
    }

    /// A mistyped `log.dirs` looks like a new disk. In a cluster that was Kafka's it may pass for one only among
    /// Ottla's own brokers, and only if every record is also elsewhere.
    fn missing_replicas(&mut self, config: &Config, evidence: &Evidence, usage: &Usage) {
        let disk = &evidence.disk;
        let blank: Vec<_> = disk.blank.iter().map(|dir| dir.display()).collect();
        for (is_sole, fate) in
            [(false, "are copied from other brokers"), (true, "no other broker has their records")]
        {
            let missing = usage
                .own_replicas
                .iter()
                .filter(|(id, sole)| *sole == is_sole && !disk.partitions.contains_key(id));
            let missing: Vec<_> = missing.map(|(id, _)| id).collect();
            if blank.is_empty() || missing.is_empty() {
                continue;
            }
            let text = format!(
                "{} is empty, so these replicas start with nothing, and {fate}: {}",
                first_few(&blank),
                first_few(&missing)
            );
            if config.replaced.is_some() && (is_sole || evidence.is_takeover()) {
                self.lacks(config, Lack::Records, "data", format!("{text}; check log.dirs"));
            } else {
                self.add(Level::Warning, "data", text);
            }
        }
    }

    fn lacks(&mut self, config: &Config, lack: Lack, subject: &'static str, text: String) {
        if config.does_without.contains(&lack) {
            self.add(Level::Warning, subject, text);
        } else {
            let waiver = format!("to do without, add {} to ottla.takeover.without", lack.name());
            self.add(Level::Refused, subject, format!("{text}; {waiver}"));
        }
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

    fn topics(&mut self, config: &Config, usage: &Usage) {
        if !usage.marked_for_deletion.is_empty() {
            let fate = if config.controller.delete_topics {
                "will be deleted, as delete.topic.enable is true"
            } else {
                "will be kept and unmarked, as delete.topic.enable is false"
            };
            let text =
                format!("topics marked for deletion {fate}: {}", first_few(&usage.marked_for_deletion));
            self.add(Level::Warning, "topics", text);
        }
        if !usage.without_a_spare.is_empty() {
            let text = format!(
                "min.insync.replicas needs every replica, so while one restarts consumers see no new records \
                 in: {}",
                first_few(&usage.without_a_spare)
            );
            self.add(Level::Warning, "topics", text);
        }
    }

    fn features(&mut self, config: &Config, usage: &Usage) {
        let text = "quotas on bytes and request time are enforced, but not these";
        self.add_list(Level::Warning, "features", text, &usage.unenforced_quotas);
        if !config.has_quota_defaults()
            && config.quotas.producer_default.or(config.quotas.consumer_default).is_some()
        {
            let text =
                "quota.producer.default and quota.consumer.default have no effect, as in Kafka from 3.0 on";
            self.add(Level::Warning, "features", text);
        }
        if usage.is_moving_to_kraft {
            let text =
                "the znode /migration shows a move to KRaft, and Ottla cannot follow a KRaft controller";
            self.add(Level::Refused, "features", text);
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
