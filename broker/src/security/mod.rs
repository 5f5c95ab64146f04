//! Who a client is, and what it may do.

mod acl_store;
mod policy;
mod principal;
mod sasl;
mod users;

pub use acl_store::{Authorizer, read_policy};
pub use policy::{Asker, Policy};
pub use principal::{ANONYMOUS, principal_of_certificate};
pub use sasl::{Exchange, Step};
pub use users::Users;
