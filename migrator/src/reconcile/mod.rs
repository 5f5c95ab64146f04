//! One model of a group in both stores, and the rules that decide what is written where. Nothing here
//! does I/O or reads a clock.

mod advice;
mod bridge;
mod client;
mod discard;
mod edit;
mod finding;
mod merge;
mod model;
mod plan;
mod review;
mod step;
#[cfg(test)]
mod tests;

pub use advice::{Advice, Bridging, Periods, Road, State, advise, roughly};
pub use bridge::{OldSide, strategy_name};
pub use client::Client;
pub use discard::Discarding;
pub use edit::{Restore, Wanted, WantedPartition, plan_import, plan_reset, plan_retire, position};
pub use finding::{Finding, Kind, Severity};
pub use model::{Baseline, Commit, Group, KafkaValue, Log, Partition, Phase, Side, ZookeeperValue, age};
pub use plan::{Goal, Plan, Rules, plan};
pub use review::{differences, review};
