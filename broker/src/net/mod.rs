//! Listeners, and the pipeline of each connection.

mod connection;
mod listener;
mod outbox;

pub use listener::{BindError, Bound, listen};
