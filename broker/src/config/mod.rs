//! `server.properties` or YAML, parsed once into types. Keys keep Kafka's names and meanings.

mod authorizer;
pub mod changeable;
mod listeners;
pub mod logging;
pub mod rates;
mod replaced;
mod respelled;
mod stored;
#[cfg(test)]
mod tests;
mod topic;
mod transactions;
mod unused;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use authorizer::AuthorizerSettings;
pub use changeable::Changeable;
pub use listeners::{Listener, Listeners, Route};
use ottla_operations::Address;
pub use ottla_server::config::Reader;
pub use ottla_server::config::{
    ConfigError, Described, Expected, Kind, NameRules, NetworkSettings, Origin, SaslSettings, Source,
    TlsSettings, ZookeeperSettings,
};
use ottla_server::config::{network, reader, sasl, source, value, zookeeper};
use ottla_wire::ids::{BrokerId, Offset};
use ottla_wire::version::Release;
pub use replaced::Lack;
pub use stored::{Overlaid, encrypt, is_encrypted};
pub use topic::{
    Compression, Overrides, TOPIC_KEYS, TopicKey, TopicSettingError, TopicSettings, check_topic_default,
    check_topic_setting,
};
pub use transactions::TransactionSettings;
pub use unused::is_public;

#[derive(Clone, Debug)]
pub struct Config {
    pub identity: Identity,
    pub zookeeper: ZookeeperSettings,
    pub listeners: Listeners,
    /// `None` if every client may do everything.
    pub authorizer: Option<AuthorizerSettings>,
    pub network: NetworkSettings,
    pub storage: StorageSettings,
    pub topics: TopicCreation,
    pub replication: ReplicationSettings,
    pub controller: ControllerSettings,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub quotas: rates::QuotaSettings,
    /// `inter.broker.protocol.version` and `log.message.format.version`, where the operator set them.
    pub protocol_version: Option<Release>,
    pub message_version: Option<Release>,
    /// The release of Apache Kafka whose defaults fill the gaps in the file.
    pub replaced: Option<Release>,
    pub does_without: Vec<Lack>,
    /// Where to serve `/metrics`, if anywhere.
    pub metrics: Option<Address>,
    /// The broker keys, as set, that are defaults for topic settings, and the throttles.
    pub topic_defaults: Overrides,
    /// Every key that is honoured.
    pub described: BTreeMap<&'static str, Described>,
    /// Kafka's keys in the file that have no effect here.
    pub ignored: Vec<String>,
    /// What is set and does not do here what its author will expect, each with its line.
    pub warnings: Vec<String>,
    source: Source,
}

#[derive(Clone, Debug)]
pub struct Identity {
    /// If not set, it comes from the log directory, or else from ZooKeeper.
    pub id: Option<BrokerId>,
    /// `node.id`, which Kafka takes for `broker.id`. Here an id on the disk comes first.
    pub node_id: Option<BrokerId>,
    /// Generated ids lie above this. `None` if generation is off.
    pub generate_above: Option<i32>,
    pub rack: Option<String>,
}

impl Identity {
    /// The broker's id, unless one has to be generated. `on_disk` is that of its log directories.
    pub fn resolve(&self, on_disk: Option<BrokerId>) -> Option<BrokerId> {
        self.id.or(on_disk).or(self.node_id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageSettings {
    pub dirs: Vec<PathBuf>,
    pub retention_check_interval: Duration,
    /// For `recovery-point-offset-checkpoint` and `log-start-offset-checkpoint`.
    pub recovery_checkpoint_interval: Duration,
    pub high_watermark_checkpoint_interval: Duration,
    pub cleaner_enabled: bool,
    pub cleaner_backoff: Duration,
    pub cleaner_map_bytes: usize,
    pub producer_expiration: Duration,
}

#[derive(Clone, Debug)]
pub struct TopicCreation {
    pub automatic: bool,
    pub partitions: i32,
    /// 0 if no topic can be created with the default.
    pub replication_factor: i16,
}

#[derive(Clone, Debug)]
pub struct ReplicationSettings {
    pub max_lag: Duration,
    pub fetch_wait: Duration,
    pub fetch_backoff: Duration,
    pub fetch_min_bytes: i32,
    pub fetch_partition_bytes: i32,
    pub fetch_response_bytes: i32,
    pub socket_timeout: Duration,
    /// Whether a leader sends consumers to a follower in their own rack.
    pub rack_aware_reads: bool,
}

#[derive(Clone, Debug)]
pub struct ControllerSettings {
    pub delete_topics: bool,
    /// How often leadership goes back to preferred replicas. `None` if it never does by itself.
    pub rebalance_interval: Option<Duration>,
    pub imbalance_percent: usize,
    pub socket_timeout: Duration,
    /// Tries at handing leadership over before a stop. 0 if controlled shutdown is off.
    pub shutdown_tries: u32,
    pub shutdown_backoff: Duration,
}

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub initial_rebalance_delay: Duration,
    pub max_size: usize,
    pub max_metadata_bytes: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
    pub commit_timeout: Duration,
    pub load_buffer_bytes: usize,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_segment_bytes: u32,
    /// The partitions and offsets of unreadable records that the operator has given up.
    pub skipped_records: Vec<(i32, Offset)>,
}

fn release(text: &str) -> Result<Release, Expected> {
    text.parse().map_err(|_| Expected("a Kafka release from 0.8.0 to 3.9, such as 0.10.1 or 2.8".into()))
}

impl Config {
    pub fn parse(source: &Source) -> Result<Self, ConfigError> {
        Self::read(source).map_err(|error| respelled::explain(source, error))
    }

    /// No more than it takes to find the settings that ZooKeeper holds for this broker.
    pub fn parse_start(
        source: &Source,
    ) -> Result<(ZookeeperSettings, Identity, StorageSettings), ConfigError> {
        let reader = &mut Reader::new(source);
        let logins = sasl::Logins::read(reader)?;
        Ok((zookeeper::read(reader, &logins)?, identity(reader)?, storage(reader)?))
    }

    fn read(source: &Source) -> Result<Self, ConfigError> {
        let reader = &mut Reader::new(source);
        respelled::check(reader)?;
        logging::read(reader)?;
        for name in
            ["secret", "old.secret", "keyfactory.algorithm", "cipher.algorithm", "key.length", "iterations"]
        {
            reader.private(&format!("password.encoder.{name}"));
        }
        let logins = sasl::Logins::read(reader)?;
        let address =
            |text: &str| Address::parse_private(text).ok_or_else(|| Expected("a port, or host:port".into()));
        Ok(Self {
            identity: identity(reader)?,
            zookeeper: zookeeper::read(reader, &logins)?,
            listeners: listeners::read(reader, &logins)?,
            authorizer: authorizer::read(reader)?,
            network: network::read(reader)?,
            storage: storage(reader)?,
            topics: topic_creation(reader)?,
            replication: replication(reader)?,
            controller: controller(reader)?,
            groups: groups(reader)?,
            transactions: transactions::read(reader)?,
            quotas: rates::quotas(reader)?,
            protocol_version: reader.optional("inter.broker.protocol.version", Kind::String, release)?,
            message_version: reader.optional("log.message.format.version", Kind::String, release)?,
            replaced: None,
            does_without: replaced::does_without(reader)?,
            metrics: reader.optional("ottla.metrics.listener", Kind::String, address)?,
            topic_defaults: topic_defaults(reader)?,
            ignored: unused::sort(reader)?,
            warnings: std::mem::take(&mut reader.warnings),
            described: std::mem::take(&mut reader.described),
            source: source.clone(),
        })
    }
}

fn identity(reader: &mut Reader) -> Result<Identity, ConfigError> {
    let id = BrokerId::from_wire(reader.int("broker.id", -1, -1)?);
    let reserved = reader.int("reserved.broker.max.id", 1000, 0)?;
    let generate_above = reader.boolean("broker.id.generation.enable", true)?.then_some(reserved);
    let node_id = BrokerId::from_wire(reader.int("node.id", -1, -1)?);
    Ok(Identity { id, node_id, generate_above, rack: reader.text("broker.rack")? })
}

fn topic_creation(reader: &mut Reader) -> Result<TopicCreation, ConfigError> {
    const REPLICAS: &str = "default.replication.factor";
    let replication_factor = reader.number::<i16>(REPLICAS, Kind::Short, 1, i16::MIN.into())?.max(0);
    if replication_factor == 0 {
        reader.warn(REPLICAS, "is not above zero, so a topic can be created only with a factor of its own");
    }
    Ok(TopicCreation {
        automatic: reader.boolean("auto.create.topics.enable", true)?,
        partitions: reader.int("num.partitions", 1, 1)?,
        replication_factor,
    })
}

fn storage(reader: &mut Reader) -> Result<StorageSettings, ConfigError> {
    let folders = |text: &str| {
        let dirs: Vec<PathBuf> = value::list(text).map(PathBuf::from).collect();
        let distinct = dirs.iter().collect::<std::collections::BTreeSet<_>>().len() == dirs.len();
        if distinct && !dirs.is_empty() {
            Ok(dirs)
        } else {
            Err(Expected("different folders, with commas".into()))
        }
    };
    let one = reader.with_default("log.dir", Kind::String, "/tmp/kafka-logs", folders)?;
    Ok(StorageSettings {
        dirs: reader.optional("log.dirs", Kind::String, folders)?.unwrap_or(one),
        retention_check_interval: reader.time("log.retention.check.interval.ms", Kind::Long, 300_000)?,
        recovery_checkpoint_interval: reader.pause(
            "log.flush.offset.checkpoint.interval.ms",
            Kind::Int,
            60_000,
        )?,
        high_watermark_checkpoint_interval: reader.pause(
            "replica.high.watermark.checkpoint.interval.ms",
            Kind::Long,
            5000,
        )?,
        cleaner_enabled: reader.boolean("log.cleaner.enable", true)?,
        cleaner_backoff: reader.pause("log.cleaner.backoff.ms", Kind::Long, 15_000)?,
        cleaner_map_bytes: reader.number("log.cleaner.dedupe.buffer.size", Kind::Long, 128 << 20, 1024)?,
        producer_expiration: reader.time("producer.id.expiration.ms", Kind::Int, 86_400_000)?,
    })
}

fn replication(reader: &mut Reader) -> Result<ReplicationSettings, ConfigError> {
    let settings = ReplicationSettings {
        max_lag: reader.timeout("replica.lag.time.max.ms", Kind::Long, 30_000)?,
        fetch_wait: Duration::from_millis(reader.count("replica.fetch.wait.max.ms", 500)?),
        fetch_backoff: Duration::from_millis(reader.int("replica.fetch.backoff.ms", 1000, 0)?),
        fetch_min_bytes: reader.count("replica.fetch.min.bytes", 1)?,
        fetch_partition_bytes: reader.int("replica.fetch.max.bytes", 1 << 20, 0)?,
        fetch_response_bytes: reader.int("replica.fetch.response.max.bytes", 10 << 20, 0)?,
        socket_timeout: reader.timeout("replica.socket.timeout.ms", Kind::Int, 30_000)?,
        rack_aware_reads: is_rack_aware(reader)?,
    };
    if settings.fetch_wait > settings.max_lag {
        let expected = "no more than replica.lag.time.max.ms, or idle followers would fall out of sync";
        return Err(reader.wrong("replica.fetch.wait.max.ms", Expected(expected.into())));
    }
    Ok(settings)
}

fn is_rack_aware(reader: &mut Reader) -> Result<bool, ConfigError> {
    const KEY: &str = "replica.selector.class";
    const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let class = reader.text(KEY)?;
    if class.as_deref().is_some_and(|class| class != RACK_AWARE) {
        reader.warn(
            KEY,
            format_args!("is not {RACK_AWARE}, so consumers will read from this broker when it leads"),
        );
    }
    Ok(class.as_deref() == Some(RACK_AWARE))
}

fn controller(reader: &mut Reader) -> Result<ControllerSettings, ConfigError> {
    let interval = reader.time("leader.imbalance.check.interval.seconds", Kind::Long, 300)?;
    let tries = reader.count("controlled.shutdown.max.retries", 3)?;
    Ok(ControllerSettings {
        delete_topics: reader.boolean("delete.topic.enable", true)?,
        rebalance_interval: reader.boolean("auto.leader.rebalance.enable", true)?.then_some(interval),
        imbalance_percent: reader.count("leader.imbalance.per.broker.percentage", 10)?,
        socket_timeout: reader.timeout("controller.socket.timeout.ms", Kind::Int, 30_000)?,
        shutdown_tries: if reader.boolean("controlled.shutdown.enable", true)? { tries } else { 0 },
        shutdown_backoff: reader.pause("controlled.shutdown.retry.backoff.ms", Kind::Long, 5000)?,
    })
}

fn groups(reader: &mut Reader) -> Result<GroupSettings, ConfigError> {
    Ok(GroupSettings {
        min_session_timeout: Duration::from_millis(reader.count("group.min.session.timeout.ms", 6000)?),
        max_session_timeout: reader.timeout("group.max.session.timeout.ms", Kind::Int, 1_800_000)?,
        initial_rebalance_delay: Duration::from_millis(
            reader.count("group.initial.rebalance.delay.ms", 3000)?,
        ),
        max_size: reader.int("group.max.size", i32::MAX.into(), 1)?,
        max_metadata_bytes: reader.count("offset.metadata.max.bytes", 4096)?,
        offsets_retention: reader.time("offsets.retention.minutes", Kind::Int, 10_080)?,
        retention_check_interval: reader.time("offsets.retention.check.interval.ms", Kind::Long, 600_000)?,
        commit_timeout: reader.time("offsets.commit.timeout.ms", Kind::Int, 5000)?,
        load_buffer_bytes: reader.int("offsets.load.buffer.size", 5 << 20, 1)?,
        topic_partitions: reader.int("offsets.topic.num.partitions", 50, 1)?,
        topic_replication_factor: reader.number("offsets.topic.replication.factor", Kind::Short, 3, 1)?,
        topic_segment_bytes: reader.int("offsets.topic.segment.bytes", 100 << 20, 14)?,
        skipped_records: reader.with_default("ottla.offsets.skip", Kind::List, "", |text| {
            let place = |item: &str| {
                let (partition, offset) = item.split_once(':')?;
                Some((partition.trim().parse().ok()?, Offset::from_wire(offset.trim().parse().ok()?)?))
            };
            let places = value::list(text).map(place).collect::<Option<_>>();
            places.ok_or_else(|| Expected("a list of partition:offset, such as 7:1234".into()))
        })?,
    })
}

fn topic_defaults(reader: &mut Reader) -> Result<Overrides, ConfigError> {
    let mut defaults = rates::throttles(reader)?;
    for key in TOPIC_KEYS {
        for (name, factor) in key.broker_keys {
            let set = reader.source.get(name).map(|entry| entry.value.clone());
            if let Some(text) = &set {
                check_topic_default(name, text)
                    .transpose()
                    .map_err(|expected| reader.wrong(name, expected))?;
                defaults.insert((*name).into(), text.clone());
            }
            let default = (*factor == 1).then(|| key.default.into());
            reader.described.insert(name, Described { kind: key.kind, set, default });
        }
    }
    // Kafka looks at the strongest of the three alone.
    let retention = ["log.retention.ms", "log.retention.minutes", "log.retention.hours"];
    if let Some(key) = retention.into_iter().find(|key| defaults.contains_key(*key))
        && defaults[key].parse() == Ok(0)
    {
        return Err(reader.wrong(key, Expected("1 or more, or -1 to keep records for ever".into())));
    }
    Ok(defaults)
}
