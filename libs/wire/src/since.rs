//! The first Kafka release to have each znode, file and stored field.
//!
//! Ottla is a guest in Kafka's ZooKeeper and log directories. It writes nothing there that the cluster's
//! release lacks: an older Kafka may not start beside it, and a newer one may trust it once it is stale.

use crate::version::Release;

const V0_9: Release = Release::old(9, 0);
const V0_10_1: Release = Release::old(10, 1);
const V0_11: Release = Release::old(11, 0);

// Znodes.

/// `/brokers/seqid`
pub const BROKER_ID_SEQUENCE: Release = V0_9;
/// `/isr_change_notification`
pub const ISR_CHANGE_NOTIFICATION: Release = V0_9;
/// `/config/clients`
pub const CLIENT_CONFIGS: Release = V0_9;
/// `/cluster/id`
pub const CLUSTER_ID: Release = V0_10_1;
/// Settings of one broker or one user, and change notices that name a path.
pub const ENTITY_PATHS: Release = V0_10_1;
/// `/latest_producer_id_block`
pub const PRODUCER_ID_BLOCK: Release = V0_11;
/// `/log_dir_event_notification`
pub const LOG_DIR_EVENTS: Release = Release::new(1, 0);
/// `/config/brokers` and `/config/users` before they hold anything, and `/config/brokers/<default>`.
pub const DYNAMIC_BROKER_CONFIGS: Release = Release::new(1, 1);
/// `/feature`
pub const FEATURES: Release = Release::new(2, 7);
/// `/config/ips`
pub const IP_CONFIGS: Release = Release::new(2, 8);

// ACLs.

/// `/kafka-acl` and `/kafka-acl-changes`
pub const ACLS: Release = V0_9;
/// Transactional ids, and the operations DescribeConfigs, AlterConfigs and IdempotentWrite.
pub const TRANSACTION_AND_CONFIG_ACLS: Release = V0_11;
pub const DELEGATION_TOKEN_ACLS: Release = Release::new(1, 1);
/// A znode for each resource type before it has any ACL.
pub const ACL_TYPE_ZNODES: Release = Release::new(1, 1);
/// `/kafka-acl-extended` and `/kafka-acl-extended-changes`
pub const PREFIXED_ACLS: Release = Release::new(2, 0);
/// Change notices that say `TRANSACTIONAL_ID` and not `TransactionalId`.
pub const UPPER_CASE_ACL_NOTICES: Release = Release::new(2, 5);
/// Users as resources, and the operations CreateTokens and DescribeTokens.
pub const USER_ACLS: Release = Release::new(3, 3);

// Fields and values in znodes.

/// A broker's registration with `endpoints`.
pub const ENDPOINTS: Release = V0_9;
/// Change notices with an `entity_type`.
pub const ENTITY_TYPES: Release = V0_9;
/// `request_percentage`
pub const REQUEST_QUOTAS: Release = V0_11;
/// `compression.type`
pub const COMPRESSION_TYPE: Release = V0_9;
/// `cleanup.policy=compact,delete`
pub const TWO_CLEANUP_POLICIES: Release = V0_10_1;
pub const ZSTD: Release = Release::new(2, 1);
/// `adding_replicas` and `removing_replicas`
pub const REASSIGNMENT_FIELDS: Release = Release::new(2, 4);
/// `topic_id`, and the file `partition.metadata`.
pub const TOPIC_IDS: Release = Release::new(2, 8);

// Keys under `/config/brokers`, beyond those of [`DYNAMIC_BROKER_CONFIGS`]. Earlier releases pass over them.

/// `max.connections.per.ip` and its overrides.
pub const STORED_ADDRESS_LIMITS: Release = Release::new(2, 1);
/// `max.connections`
pub const STORED_CONNECTION_LIMIT: Release = Release::new(2, 3);
/// `max.connection.creation.rate`
pub const STORED_CONNECTION_RATE: Release = Release::new(2, 7);
/// Key and trust stores in PEM.
pub const PEM_STORES: Release = Release::new(2, 7);
/// `producer.id.expiration.ms`
pub const STORED_PRODUCER_EXPIRATION: Release = Release::new(3, 4);

// Records in `__consumer_offsets`.

/// A group's members, and a commit's expiry time.
pub const GROUP_RECORDS: Release = V0_9;
/// A member's rebalance timeout, and groups with no members.
pub const EMPTY_GROUPS: Release = V0_10_1;
/// A group's state timestamp and a commit's leader epoch, in place of an expiry time.
pub const EXPIRY_BY_GROUP: Release = Release::new(2, 1);
pub const STATIC_MEMBERS: Release = Release::new(2, 3);

/// Offsets in a transaction, markers, and the topic `__transaction_state`.
pub const TRANSACTIONS: Release = V0_11;

// Log directories.

/// `meta.properties`
pub const META_PROPERTIES: Release = V0_9;
/// Directories that end in `-delete`.
pub const DELETE_DIRECTORIES: Release = Release::old(10, 2);
/// Directories that end in `-future`.
pub const FUTURE_DIRECTORIES: Release = Release::new(1, 1);
/// `log-start-offset-checkpoint`
pub const LOG_START_CHECKPOINT: Release = V0_11;
/// Entries in an `.index` file that hold a batch's last offset, and not its first.
pub const INDEX_BY_LAST_OFFSET: Release = Release::new(2, 0);
/// `cluster.id` in `meta.properties`
pub const CLUSTER_ID_ON_DISK: Release = Release::new(2, 4);
/// Directories that end in `-stray`.
pub const STRAY_DIRECTORIES: Release = Release::new(3, 7);
/// A broker epoch in `.kafka_cleanshutdown`, which was empty before.
pub const CLEAN_SHUTDOWN_EPOCH: Release = Release::new(3, 7);
