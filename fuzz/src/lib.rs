//! Each parser that reads other people's bytes, with valid inputs to start from. A panic is a finding.
#![doc(hidden)]

mod frames;
mod records;
mod segments;
mod texts;

pub struct Parser {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static PARSERS: [&Parser; 8] = [
    &frames::FRAMES,
    &records::BATCHES,
    &records::CODECS,
    &records::OFFSETS,
    &segments::SEGMENTS,
    &texts::ZNODES,
    &texts::IMPORTS,
    &texts::SETTINGS,
];

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, TestRunner};

    use super::*;

    /// Bytes are changed, added and taken out, with a taste for those that make lengths absurd.
    fn damaged(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![any::<u8>(), select(&[0, 1, 0x7f, 0x80, 0xff, b'9', b'-', b'"', b'\n'][..])];
        (select(seeds), prop::collection::vec((any::<Index>(), 0..8, byte), 0..6)).prop_map(
            |(mut bytes, edits)| {
                for (at, kind, byte) in edits {
                    let at = at.index(bytes.len() + 1);
                    match kind {
                        0 => bytes.truncate(at),
                        _ if at == bytes.len() || kind == 1 => bytes.insert(at, byte),
                        2 => drop(bytes.remove(at)),
                        _ => bytes[at] = byte,
                    }
                }
                bytes
            },
        )
    }

    #[test]
    fn every_parser_takes_or_refuses_damaged_input() {
        for parser in PARSERS {
            let cases = if parser.name == "segments" { 300 } else { 3000 };
            let config = Config { cases, failure_persistence: None, ..Config::default() };
            let seeded = proptest::test_runner::TestRng::deterministic_rng(config.rng_algorithm);
            let outcome = TestRunner::new_with_rng(config, seeded).run(&damaged((parser.seeds)()), |bytes| {
                (parser.run)(&bytes);
                Ok(())
            });
            assert_eq!(outcome, Ok(()), "{}", parser.name);
        }
    }
}
