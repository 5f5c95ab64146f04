//! The controller: one broker at a time decides who leads each partition, and tells the others.

mod channel;
mod commands;
pub mod machine;
mod office;
mod reads;
mod term;
mod writes;

pub use commands::{ControllerHandle, Move};
pub use office::Candidate;
