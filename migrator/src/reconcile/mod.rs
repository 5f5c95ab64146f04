//! One model of a group in both stores, and the rules that decide what is written where. Nothing here
//! does I/O or reads a clock.

mod bridge;
mod edit;
mod finding;
mod merge;
mod model;
mod plan;
mod review;
#[cfg(test)]
mod tests;

pub use bridge::{OldSide, strategy_name};
pub use edit::{Restore, Wanted, WantedPartition, plan_import, plan_reset, plan_retire};
pub use finding::{Finding, Kind, Severity};
pub use model::{Baseline, Commit, Group, KafkaValue, Log, Partition, Phase, Side, ZookeeperValue};
pub use plan::{Goal, Plan, Rules, plan};
pub use review::{differences, next_step, review};
