//! The command line. The comments on its items are the help text.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use ottla_operations::Address;
use ottla_wire::ids::{Timestamp, Topic};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::ottla::migration::OffsetsZnode;
use ottla_zk_schema::rebalance::Strategy;

use crate::reconcile::{Periods, Side};
use crate::report::Output;
use crate::stores::files::Format;

const EXAMPLES: &str = "\
Examples:
  ottla-migrator survey --zookeeper zk1:2181/kafka --bootstrap-server kafka1:9092
  ottla-migrator cutover --plan plan.yaml --group billing --dry-run
  ottla-migrator bridge --plan plan.yaml --group clicks
  ottla-migrator dual-commit --plan plan.yaml --http 9405

Exit status: 0 done; 1 a group differs, was refused or failed; 2 a wrong call or file; 3 a store could not be
reached or read.";

/// Moves Kafka consumer groups from offsets in ZooKeeper to offsets in __consumer_offsets, and back
#[derive(Debug, Parser)]
#[command(name = "ottla-migrator", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub scope: Scope,
    /// Also log each connection, request and write
    #[arg(long, short, global = true, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Log only warnings and errors, and draw no progress bar
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Find every group, its best road off ZooKeeper, and what blocks Kafka 4; writes to neither store
    Survey {
        /// Write a plan of the groups worth moving, to a new file
        #[arg(long, value_name = "FILE")]
        write_plan: Option<PathBuf>,
        #[command(flatten)]
        ages: Ages,
    },
    /// Show both stores' offsets, who is consuming, and what to do next
    Status,
    /// Serve the migration page, metrics and health until stopped, and write nothing
    Watch {
        /// Where to listen; a port alone is on loopback
        #[arg(long, value_name = "[HOST:]PORT", default_value = "9405", value_parser = address)]
        http: Address,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        ages: Ages,
    },
    /// Copy ZooKeeper's offsets to Kafka, once
    Copy {
        #[command(flatten)]
        writing: Writing,
        /// The store that wins where they differ and ZooKeeper's offset is not known to be the newer
        #[arg(long, value_name = "STORE")]
        prefer: Option<Side>,
    },
    /// Check that Kafka has ZooKeeper's offsets
    Verify,
    /// Keep both stores in step, until stopped
    DualCommit {
        #[command(flatten)]
        writing: Writing,
        /// The store that wins a conflict
        #[arg(long, value_name = "STORE")]
        prefer: Option<Side>,
        /// Also serve the migration page, metrics and health; a port alone is on loopback
        #[arg(long, value_name = "[HOST:]PORT", value_parser = address)]
        http: Option<Address>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Let old and new consumers share a group, so that they can be replaced one by one
    Bridge {
        #[command(flatten)]
        writing: Writing,
        /// The store that wins a conflict
        #[arg(long, value_name = "STORE")]
        prefer: Option<Side>,
        /// The old consumers' partition.assignment.strategy, where their owners do not show it
        #[arg(long, value_name = "range|roundrobin", value_parser = strategy)]
        strategy: Option<Strategy>,
        /// Keep running and lead the group, as a bridge on Apache Kafka needs
        #[arg(long)]
        hold: bool,
        #[command(flatten)]
        holding: Holding,
    },
    /// Make the final copy to Kafka, once the old consumers have stopped
    Cutover(Finishing),
    /// Copy Kafka's offsets back to ZooKeeper, once the new consumers have stopped
    Rollback {
        #[command(flatten)]
        options: Finishing,
        /// Take a bridge down with ZooKeeper alone, for when the brokers cannot be reached
        #[arg(long, conflicts_with = "wait")]
        without_coordinator: bool,
    },
    /// Move a stopped group's offsets in both stores
    #[command(group(ArgGroup::new("to").required(true)))]
    Reset {
        #[command(flatten)]
        writing: Writing,
        /// The next record to read, in every partition
        #[arg(long, group = "to", value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
        to_offset: Option<i64>,
        /// The first record from a time on, in UTC: 2024-03-01T06:00:00Z
        #[arg(long, group = "to", value_name = "TIME", value_parser = time)]
        to_datetime: Option<Timestamp>,
        /// The start of each log
        #[arg(long, group = "to")]
        to_earliest: bool,
        /// The end of each log
        #[arg(long, group = "to")]
        to_latest: bool,
        /// This many records on from each offset, or back if it is negative, as far as the log goes
        #[arg(long, group = "to", value_name = "RECORDS", allow_negative_numbers = true)]
        shift_by: Option<i64>,
    },
    /// Save the znodes of a group that is cut over to a file, and delete them
    Retire {
        #[command(flatten)]
        writing: Writing,
        /// Go ahead even if the znodes hold offsets that Kafka never got
        #[arg(long)]
        force: bool,
    },
    /// Save the znodes of an unused group to a file, and delete them with no copy to Kafka
    Discard {
        /// Where the znodes are saved first
        #[arg(long, value_name = "FOLDER", default_value = ".")]
        undo_dir: PathBuf,
        /// Refuse a group that has committed within this time
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = humantime::parse_duration)]
        idle_for: Duration,
        /// Only the offsets of topics and partitions that the cluster no longer has
        #[arg(long)]
        orphans: bool,
    },
    /// Save offsets to a new file
    Export {
        file: PathBuf,
        #[arg(long, default_value = "ottla")]
        format: Format,
        /// The store to save, for the formats that hold one
        #[arg(long, value_name = "STORE", required_if_eq_any = [("format", "zk-offsets"), ("format", "kafka-utils"), ("format", "csv")])]
        from: Option<Side>,
    },
    /// Restore offsets from an export or an undo file, whose format is told from its contents
    Import {
        file: PathBuf,
        #[command(flatten)]
        writing: Writing,
        /// Where to put them; needed for every format but ottla
        #[arg(long, value_name = "STORE")]
        to: Option<Destination>,
        /// Also move offsets backwards, and undo what has changed since
        #[arg(long)]
        force: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Destination {
    Zookeeper,
    Kafka,
    Both,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "For every command")]
pub struct Scope {
    /// The ZooKeeper that holds the offsets, with its chroot
    #[arg(long, global = true, value_name = "HOSTS[/CHROOT]")]
    pub zookeeper: Option<String>,
    /// Brokers, as host:port,host:port
    #[arg(long, global = true, value_name = "HOSTS")]
    pub bootstrap_server: Option<String>,
    /// A group, by its name in ZooKeeper, or a pattern in which * is any run of characters; may be repeated
    #[arg(long, global = true, value_name = "GROUP", value_parser = group)]
    pub group: Vec<String>,
    /// Every group
    #[arg(long, global = true, conflicts_with_all = ["group", "plan"])]
    pub all_groups: bool,
    /// A YAML file of connections, groups and their settings
    #[arg(long, global = true, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// Only this topic; may be repeated
    #[arg(long, global = true, value_name = "TOPIC")]
    pub topic: Vec<Topic>,
    /// Show what would be written, and write nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    #[arg(long, global = true, default_value = "table")]
    pub output: Output,
    /// Kafka client properties for TLS, SASL and timeouts, and the same for ZooKeeper
    #[arg(long, global = true, value_name = "FILE")]
    pub command_config: Option<PathBuf>,
    /// The brokers do not use this ZooKeeper, and that is meant
    #[arg(long, global = true)]
    pub separate_zookeeper: bool,
    /// The znodes hold the last record read, not the next to read
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub last_read: Option<bool>,
    /// Groups are Storm spouts under this znode
    #[arg(long, global = true, value_name = "PATH", value_parser = ZnodePath::parse)]
    pub storm_root: Option<ZnodePath>,
    /// The groups are under this chroot, and not under that of --zookeeper
    #[arg(long, global = true, value_name = "PATH", value_parser = ZnodePath::parse)]
    pub zookeeper_path: Option<ZnodePath>,
    /// The name in Kafka of the one group that is given
    #[arg(long, global = true, value_name = "NAME", value_parser = group)]
    pub rename: Option<String>,
    /// Read only offsets/, or only the offset/ that Kafka 1.1.0 wrote
    #[arg(long, global = true, value_name = "offsets|offset", value_parser = super::offsets_znode, conflicts_with = "storm_root")]
    pub offsets_znode: Option<OffsetsZnode>,
}

#[derive(Debug, Args)]
pub struct Holding {
    /// An assignor of the new consumers' own, by its name in the protocol; may be repeated
    #[arg(long = "assignor", value_name = "NAME", requires = "hold")]
    pub assignors: Vec<String>,
    /// Also serve the migration page, metrics and health; a port alone is on loopback
    #[arg(long, value_name = "[HOST:]PORT", value_parser = address, requires = "hold")]
    pub http: Option<Address>,
    #[command(flatten)]
    pub pace: Pace,
}

#[derive(Debug, Args)]
pub struct Pace {
    /// How often the page and the metrics read the groups
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    pub interval: Duration,
}

#[derive(Debug, Args)]
pub struct Ages {
    /// A group that has not committed for this long is advised to be discarded
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = humantime::parse_duration)]
    idle_for: Duration,
    /// A group with no members is live if it has committed within this time
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
    quiet_period: Duration,
}

impl Ages {
    pub fn periods(&self) -> Periods {
        Periods { quiet: self.quiet_period, idle: self.idle_for }
    }
}

#[derive(Debug, Args)]
pub struct Writing {
    /// Where the old values are saved before anything is written
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    pub undo_dir: PathBuf,
    /// How long Kafka keeps the offsets that are written to it [default: 365d]
    #[arg(long, value_name = "DURATION", value_parser = super::retention)]
    pub retention: Option<Duration>,
}

#[derive(Debug, Args)]
pub struct Finishing {
    #[command(flatten)]
    pub writing: Writing,
    /// The store that wins a conflict
    #[arg(long, value_name = "STORE")]
    pub prefer: Option<Side>,
    /// Wait for the consumers to stop, for ever or for at most this long
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub wait: Option<Option<Duration>>,
    /// How long there must have been no commit; make it longer than the consumers' commit interval
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub quiet_period: Duration,
}

fn group(name: &str) -> Result<String, &'static str> {
    super::check_group_name(name).map(|()| name.into())
}

fn address(text: &str) -> Result<Address, &'static str> {
    Address::parse_private(text).ok_or("give a port, or host:port")
}

fn strategy(name: &str) -> Result<Strategy, &'static str> {
    let known = [Strategy::Range, Strategy::RoundRobin];
    known
        .into_iter()
        .find(|known| crate::reconcile::strategy_name(*known) == name)
        .ok_or("give range or roundrobin")
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let since = humantime::parse_rfc3339(text).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let millis = since.and_then(|since| i64::try_from(since.as_millis()).ok());
    millis.map(Timestamp).ok_or("give it in UTC with a Z at the end, such as 2024-03-01T06:00:00Z")
}
