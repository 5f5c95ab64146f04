//! Who a client is, and what it may do.

mod acl_store;
mod policy;
mod sasl;
mod users;

pub use acl_store::{Authorizer, read_policy};
pub use ottla_server::ANONYMOUS;
pub use policy::{Asker, Policy};
pub use sasl::{Exchange, Refusal, Step, Welcome};
pub use users::Users;
