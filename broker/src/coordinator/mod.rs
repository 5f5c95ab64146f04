//! The runtime under a coordinator: one machine for each partition of an internal topic that this broker
//! leads. It loads the log, keeps time, appends, and reports what is committed. It knows nothing of groups or transactions.

mod machine;
mod runtime;
mod shard;
mod turns;
mod writes;

pub use machine::{Application, Effect, Event, Machine, Now, Ticket, Unreadable, WriteId};
pub use runtime::Runtime;
pub use writes::{Write, Writes};
