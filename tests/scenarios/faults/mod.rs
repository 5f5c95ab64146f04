//! Faults on real processes: one at a time with its log line and its remedy, and many at random.

mod clients;
mod deletions;
mod disks;
mod history;
mod nemesis;
pub mod network;
mod operations;
mod random;
mod sessions;
mod shortages;
mod stage;
