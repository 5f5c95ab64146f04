//! Kafka's requests, one file each. They translate, and leave decisions to the layers below.

mod access;
mod admin;
mod allocate_producer_ids;
mod alter_partition;
mod alter_partition_reassignments;
mod api_versions;
mod auto_create;
mod call;
mod controlled_shutdown;
mod elect_leaders;
mod fetch;
mod group;
mod handler;
mod leader_and_isr;
mod list_offsets;
mod list_partition_reassignments;
mod login;
mod metadata;
mod metering;
mod offset_for_leader_epoch;
mod outcome;
mod produce;
mod produce_guards;
mod reauthentication;
mod security;
pub mod services;
mod stop_replica;
mod table;
mod transaction;
mod update_metadata;

pub use auto_create::AutoCreate;
use call::Call;
pub use handler::Api;
pub use ottla_server::traffic::Traffic;
pub use table::{Families, SERVED};
