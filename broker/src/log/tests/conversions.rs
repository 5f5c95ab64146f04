//! Conversions that are small enough for the runtime's threads.

use ottla_wire::records::LIGHT_BYTES;

use super::*;

/// The answer to a Fetch v0 and the offset after it, if it can be had for this `weight`.
fn light(log: &Log, from: i64, limit: usize, mut weight: usize) -> Option<(Vec<Bytes>, Offset)> {
    let (from, end) = (Offset(from), log.offsets().end);
    let stored = log.read(from, end, limit, Oversize::Partial).unwrap().unwrap();
    log.convert_if_light(DownConverter::new(0, from, limit, false), stored, end, &mut weight, |_, bytes| {
        bytes
    })
}

#[test]
fn a_light_conversion_gives_what_a_full_one_does_or_nothing() {
    let rig = Rig::new(small());
    fill(&rig.log, 30, 0);
    let mut answered = Vec::new();
    for (from, limit) in (0..30).flat_map(|from| [20, 200, 1 << 20].map(|limit| (from, limit))) {
        if let Some((pieces, next)) = light(&rig.log, from, limit, LIGHT_BYTES) {
            let full =
                rig.log.read_converted(DownConverter::new(0, Offset(from), limit, false), END, |_, it| it);
            let (all, end) = full.unwrap();
            assert_eq!((pieces.concat(), next), (all.concat(), end), "from {from}, up to {limit} bytes");
            answered.push((from, limit));
        }
    }
    // The second would have to go on into the next segment.
    assert!(answered.contains(&(25, 1 << 20)) && !answered.contains(&(0, 1 << 20)));
    assert_eq!(light(&rig.log, 25, 1 << 20, 100), None);
}

#[test]
fn no_zstd_batch_is_light() {
    for (codec, is_light) in [(Codec::Gzip, true), (Codec::Zstd, false)] {
        let rig = Rig::new(TopicSettings::default());
        produce(&rig.log, BatchBuilder::new(Format::V2, codec), 0..3, 0).unwrap();
        assert_eq!(light(&rig.log, 0, 1 << 20, LIGHT_BYTES).is_some(), is_light);
    }
}
