//! A group in ZooKeeper: its offsets in any layout, its members, and the record of its migration.

mod archive;
mod bridge;
mod layout;
mod members;
mod migration;
mod spouts;
mod watcher;

pub use archive::Archive;
pub use bridge::{BridgeZnodes, Brokers};
pub use layout::{Layout, Offsets};
pub use members::{members, owners, registrations};
pub use migration::{MigrationZnodes, server_time};
pub use spouts::{Search, Spout, search};
pub use watcher::{Change, WatchBudget, WatchError, Watcher};
