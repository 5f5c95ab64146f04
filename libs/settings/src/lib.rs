//! Properties, JAAS and key stores, read as Java reads them.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

pub mod jaas;
mod jks;
pub mod keystore;
pub mod own_key;
pub mod password_encoder;
pub mod properties;
pub mod providers;
pub mod ssl;
pub mod system_properties;
pub mod text_file;
