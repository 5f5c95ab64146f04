//! What the operator must be told about a group.

use ottla_wire::ids::TopicPartition;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

macro_rules! kinds {
    ($($kind:ident, $name:literal, $severity:ident, $meaning:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$kind => Severity::$severity,)*
                }
            }

            /// What it means, and what to do about it.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$kind => $meaning,)*
                }
            }
        }
    };
}

kinds! {
    Unreadable, "unreadable", Error, "A store could not be reached or read. Run the command again once it is back.";
    BothLive, "both-live", Error,
        "Old and new consumers are both reading, so records are handled twice and nothing is copied. Stop one kind.";
    CommitsRefused, "commits-refused", Error,
        "Kafka does not take this group's offsets, so it is falling behind ZooKeeper.";
    OldConsumers, "old-consumers", Error, "Old consumers are still running. Stop them first.";
    NewConsumers, "new-consumers", Error, "New consumers are running. Stop them first.";
    RecentWrites, "recent-writes", Error,
        "Something committed within the quiet period, and some clients show no other sign of life. Use --wait, or \
         --quiet-period 0s if you know that all have stopped.";
    NotIdle, "not-idle", Error,
        "The group has committed within --idle-for, and was not discarded. Move it with cutover, or give a shorter time.";
    WrongPhase, "wrong-phase", Error, "The group's phase does not allow this command.";
    CannotBridge, "cannot-bridge", Error,
        "The group cannot be bridged as it is. Without a bridge: run dual-commit, stop every old consumer, run cutover, \
         and start the new ones.";
    NoHolder, "no-holder", Error,
        "No holder leads the group, so no partition can change hands. Once the broker has given its place up, new \
         consumers read the old ones' partitions too. Run bridge --hold.";
    OtherTopics, "other-topics", Error,
        "Under round robin a new consumer must have the same topics as the old ones, or they would all throw. It gets \
         no partition until it has.";
    NoSuchGroup, "no-such-group", Error, "There are no offsets to work on. Check the name, the chroot and --topic.";
    Declaration, "declaration", Error, "The settings for this group contradict its migration or another's.";
    TwoSources, "two-sources", Error,
        "These znodes are not one group's, so nothing is copied or deleted. Run survey, which finds each Storm root.";
    BadZnode, "bad-znode", Error, "A znode could not be understood, and was left alone. Mend or delete it.";
    TwoZnodes, "two-znodes", Error,
        "Kafka 1.1.0 wrote a newer offset under offset/ than the one under offsets/. Choose with --offsets-znode.";
    Conflict, "conflict", Error,
        "The stores differ and neither is known to be newer. Choose with --prefer zookeeper or --prefer kafka.";
    KafkaNewer, "kafka-newer", Error,
        "Kafka's offset is the newer, and was left. Keep it with --prefer kafka, or overwrite it with --prefer zookeeper.";
    Differs, "differs", Error, "The stores differ.";
    Straggler, "straggler", Error,
        "ZooKeeper was written after the cutover; Kafka was left alone. Find the old consumer and stop it.";
    LateCommit, "late-commit", Error,
        "A delayed copy reached Kafka after the cutover, so records will be read again. Use reset to skip them.";
    NotInKafka, "not-in-kafka", Error,
        "Kafka has no offset here, so a new consumer goes by auto.offset.reset and may skip records. Stop it and run \
         cutover, after rollback if the group was cut over.";
    UnknownPartition, "unknown-partition", Error,
        "The cluster has no such topic or partition, so its offset is not written. Remove it with discard --orphans, or \
         list the other topics with --topic.";
    PastEnd, "past-end", Error,
        "The offset is past the end of the log, so it is not written. Was the topic made anew? Use reset.";
    LogUnreadable, "log-unreadable", Error, "The broker could not tell the partition's offsets, so nothing is written for it.";
    Rewind, "rewind", Error, "The file would move an offset backwards, and it was left. Use --force if that is meant.";
    MovedSince, "moved-since", Error, "This has changed since the file was saved, and was left. Use --force to restore it.";
    CannotUndo, "cannot-undo", Error, "Kafka had no offset here before, and this broker cannot delete one.";
    WriteFailed, "write-failed", Error, "A write did not take effect. It is safe to run the command again.";
    OverLimit, "over-limit", Error,
        "This instance of dual-commit has no room for the group, and copies nothing for it. Give some groups to another.";
    NotExported, "not-exported", Error, "The format cannot hold this group, so it was left out. Use the ottla format.";
    BeforeStart, "before-start", Warning,
        "The offset is before the start of the log, so a consumer goes by auto.offset.reset.";
    MaybeLastRead, "maybe-last-read", Warning,
        "Every offset is one short of its log's end. If these consumers store the last record read, use --last-read.";
    Misplaced, "misplaced", Warning, "Kafka 1.1.0 wrote offsets under offset/ and not offsets/.";
    NoOffset, "no-offset", Warning, "Neither store has an offset, so a consumer goes by auto.offset.reset.";
    StillRunning, "still-running", Warning,
        "Old consumers are running, so the copy will fall behind. Use dual-commit, and cutover at the end.";
    NoDualCommit, "no-mirror", Warning, "The phase is dual, but dual-commit is not running. Start it.";
    Expiring, "expiring", Warning, "Kafka's offset expires within a week, and no consumer is there to renew it.";
    Unowned, "unowned", Warning,
        "A partition of a bridged group has no owner. That is usual for a few seconds; after 10 the bridge prompts \
         the old consumers, and the log of its coordinator or holder says more.";
    LeadLost, "lead-lost", Warning,
        "The group went without a holder for longer than its session, so new consumers may have read the old ones' \
         partitions too. None was skipped. The holder takes the lead back.";
    BridgeSettings, "bridge-settings", Warning,
        "A starting old consumer gives up after rebalance.max.retries times rebalance.backoff.ms, 8 s by default. New \
         consumers must let go sooner: keep heartbeat.interval.ms plus the time between polls under 5 s. Both kinds \
         must commit before they give partitions up, as automatic commits do unless the assignor is cooperative.";
    LeftOut, "left-out", Warning, "The group has offsets for topics that were not selected.";
    LeftAlone, "left-alone", Warning, "The command does not apply to the group, which was left alone.";
    CoarseTime, "coarse-time", Warning, "The broker could not find the time exactly. Check the new offsets.";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    pub partition: Option<TopicPartition>,
    pub detail: String,
}

impl Finding {
    pub fn new(kind: Kind, detail: impl ToString) -> Self {
        Self { kind, partition: None, detail: detail.to_string() }
    }

    pub fn at(kind: Kind, partition: &TopicPartition, detail: impl ToString) -> Self {
        Self { kind, partition: Some(partition.clone()), detail: detail.to_string() }
    }

    pub fn is_error(&self) -> bool {
        self.kind.severity() == Severity::Error
    }

    /// Whether stopping consumers, or just waiting, puts it right.
    pub fn passes_with_time(&self) -> bool {
        matches!(self.kind, Kind::OldConsumers | Kind::NewConsumers | Kind::BothLive | Kind::RecentWrites)
    }
}
