//! Listeners, and the pipeline of each connection.

mod connection;
mod inbox;
mod listener;
mod login;
mod outbox;
mod welcome;

use std::io;

pub use listener::{BindError, Bound};
use ottla_wire::frame::FrameError;

use crate::api::Hangup;

/// Why a connection ends early.
#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Hangup(#[from] Hangup),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a request of {0} bytes was announced and did not arrive in time")]
    Stalled(usize),
    #[error("{0}")]
    Login(String),
}
