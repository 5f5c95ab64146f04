//! A client's side of one connection to a broker.

mod connection;

pub use connection::{ClientError, Connection, ConnectionOptions};
