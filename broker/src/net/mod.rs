//! Listeners, and the pipeline of each connection. What a request means is the [`Handler`]'s business.

mod connection;
mod handler;
mod handshake;
mod inbox;
mod limits;
mod listener;
mod outbox;
mod reply;

pub use handler::{Closed, Handler, LoginStream, Peer, Pending};
pub use limits::ConnectionLimits;
pub use listener::{BindError, Bound};
pub use reply::{Piece, Reply};
