//! Fuzzes the parser that `OTTLA_PARSER` names. One program serves for all, so that it is linked once.
#![no_main]

use std::sync::LazyLock;

use ottla_fuzz::{PARSERS, Parser};

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("OTTLA_PARSER").unwrap_or_default();
    let found = PARSERS.iter().find(|parser| parser.name == name);
    found.unwrap_or_else(|| panic!("set OTTLA_PARSER to one of {:?}", PARSERS.map(|parser| parser.name)))
});

/// Gives an empty corpus its start.
fn plant_seeds() {
    let Some(corpus) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else { return };
    let corpus = std::path::Path::new(&corpus);
    for (number, seed) in (CHOSEN.seeds)().into_iter().enumerate().filter(|_| corpus.is_dir()) {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("a corpus that can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |bytes: &[u8]| (CHOSEN.run)(bytes));
