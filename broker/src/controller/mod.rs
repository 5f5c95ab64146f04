//! The controller: one broker at a time decides who leads each partition, and tells the others.

mod channel;
mod commands;
mod election;
pub mod machine;
mod mailboxes;
mod reads;
mod term;
mod writes;

pub use commands::{ControllerHandle, Move};
pub use election::Candidate;
