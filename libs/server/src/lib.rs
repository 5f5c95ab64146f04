//! What the broker and the gateway share: settings, listeners, TLS, limits and connections. What a request
//! means is the business of a [`Service`].
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

pub mod certificates;
pub mod config;
mod connection;
mod handler;
mod handshake;
mod inbox;
mod limits;
mod listener;
mod live;
mod outbox;
mod principal;
mod process;
mod reply;
mod request_log;
pub mod signals;
pub mod traffic;
pub mod znode_offsets;

pub use connection::pipeline;
pub use handler::{Closed, Conversation, Handler, LoginStream, Peer, Pending, Service};
pub use inbox::{Budget, Inbox, Share};
pub use limits::ConnectionLimits;
pub use listener::{Acceptor, BindError, Port, bind};
pub use live::Live;
pub use outbox::Outbox;
pub use principal::{ANONYMOUS, principal_of_certificate};
pub use process::run_program;
pub use reply::{Conversion, FileRange, Piece, Reply};
pub use request_log::RequestLine;
