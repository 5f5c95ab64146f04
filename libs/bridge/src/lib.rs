//! The bridge between old and new consumers of one group. It is one machine with two hosts: Ottla's coordinator,
//! and a [`holder`] that leads the group on any other broker.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

pub mod holder;
mod machine;
mod shell;
mod znodes;

pub use machine::*;
pub use shell::{Shell, Signals};
