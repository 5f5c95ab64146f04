//! Requests that administer topics and settings. As in Kafka they write znodes, which is all that the
//! old tools do too; the controller and each broker's watch on `/config` do the rest.

pub mod alter_client_quotas;
pub mod alter_configs;
pub mod alter_replica_log_dirs;
mod broker_settings;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_client_quotas;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_log_dirs;
pub mod incremental_alter_configs;
mod loggers;
mod old_clients;
mod settings;
mod topics;

pub(super) use settings::store as store_settings;
pub(super) use topics::check_controller;
