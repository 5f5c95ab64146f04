//! Links an optimised broker with `features.ld`, which saves over 1 MiB of resident memory.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=features.ld");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    // Rust's default linkers, LLD and GNU ld, read such a script. gold and mold refuse it.
    let is_default_linker =
        variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link-arg");
    if is_default_linker && variable("PROFILE") == "release" {
        println!("cargo::rustc-link-arg-bins=-T{}/features.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
