//! The group coordinator.

pub mod machine;
pub mod records;
