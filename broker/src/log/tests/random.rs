//! Random histories, checked against a list of records.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

fn append_random(log: &Log, random: &mut fastrand::Rng, epoch: i32) -> Vec<Row> {
    let first = log.offsets().end.0;
    let mut builder = BatchBuilder::new(Format::V2, Codec::ALL[random.usize(..5)]);
    let pairs: Vec<_> =
        (0..random.i64(1..5)).map(|at| (at, random.u8(..12).to_string(), (first + at).to_string())).collect();
    for (at, key, value) in &pairs {
        builder
            .push(&Record { timestamp: Some(Timestamp(1000 + first + at)), ..record(*at, key, Some(value)) });
    }
    let prepared = prepare(builder.finish().unwrap(), 7, &log.produce_rules(), Timestamp(0)).unwrap();
    log.append(prepared, LeaderEpoch(epoch)).unwrap();
    pairs.into_iter().map(|(at, key, value)| (first + at, Some(key), Some(value))).collect()
}

fn newest(rows: &[Row]) -> BTreeMap<&Option<String>, i64> {
    rows.iter().map(|row| (&row.1, row.0)).collect()
}

#[test]
fn no_history_of_appends_truncations_upkeep_and_crashes_loses_or_invents_a_record() {
    for seed in 0..16 {
        let (mut random, is_compacted) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut rig =
            Rig::new(TopicSettings { compact: is_compacted, delete: false, segment_bytes: 600, ..small() });
        rig.storage.lost_tail_recorded().unwrap();
        let (mut model, mut epochs, mut epoch, mut committed) = (Vec::<Row>::new(), BTreeMap::new(), 0, 0);
        for _ in 0..150 {
            let Offsets { start, end, .. } = rig.log.offsets();
            match random.u8(..20) {
                0 | 1 => {
                    let end = rig.log.truncate_to(Offset(random.i64(committed..=end.0))).unwrap();
                    model.retain(|row| row.0 < end.0);
                    epoch += 1;
                }
                2 | 3 => committed = rig.log.set_high_watermark(END).0,
                4 => rig = rig.restart(random.bool()),
                5 => checkpoint(&rig.log),
                6 | 7 => _ = compact(&rig.log, 0),
                8 => {
                    rig.log.set_high_watermark(Offset(committed));
                    let start = rig.log.advance_start(Offset(random.i64(start.0..=committed))).unwrap();
                    rig.storage.save_starts().unwrap();
                    rig.log.trim(Timestamp(0), NEVER).unwrap();
                    model.retain(|row| row.0 >= start.0);
                }
                _ => {
                    let new = append_random(&rig.log, &mut random, epoch);
                    epochs.extend(new.iter().map(|row| (row.0, LeaderEpoch(epoch))));
                    model.extend(new);
                }
            }
            let mut found = rows(&rig.log);
            found.retain(|row| row.0 >= rig.log.offsets().start.0);
            assert_eq!(newest(&found), newest(&model), "seed {seed}");
            assert!(
                found.iter().all(|row| model.contains(row)) && (is_compacted || found == model),
                "seed {seed}"
            );
            assert!(!rig.storage.may_have_lost_tail(), "seed {seed}");
            if let Some(&(at, ..)) = random.choice(&found) {
                assert_eq!(rig.log.epoch_at(Offset(at)), Some(epochs[&at]), "seed {seed}");
                assert_eq!(
                    rig.log.find_timestamp(Timestamp(1000 + at)).unwrap().unwrap().offset,
                    Offset(at),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn readers_see_only_true_records_while_the_log_is_cut_compacted_and_trimmed() {
    let rig =
        Rig::new(TopicSettings { compact: true, retention: None, retention_bytes: Some(3000), ..small() });
    let (log, done) = (&rig.log, AtomicBool::new(false));
    let until_done = |step: &dyn Fn()| {
        while !done.load(Ordering::Relaxed) {
            step();
            std::thread::yield_now();
        }
    };
    let read = || {
        let Offsets { start, end, .. } = log.offsets();
        let from = Offset(fastrand::i64(start.0..=end.0));
        match log.read_converted(DownConverter::new(0, from, 2000, true), END, |_, bytes| bytes) {
            Ok((got, _)) => {
                assert!(rows_of(&got.concat()).iter().all(|row| row.2 == Some(row.0.to_string())))
            }
            // During a truncation it refuses reads.
            Err(error) => assert!(matches!(error, LogError::OutOfRange { .. } | LogError::Closed), "{error}"),
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| until_done(&read));
        scope.spawn(|| until_done(&|| _ = compact(log, 0)));
        let writer = scope.spawn(|| {
            let mut random = fastrand::Rng::new();
            for epoch in 0..100 {
                (0..12).for_each(|_| _ = append_random(log, &mut random, epoch));
                log.set_high_watermark(log.truncate_to(Offset(log.offsets().end.0 - 6)).unwrap());
                log.trim(Timestamp(0), NEVER).unwrap();
            }
        });
        let written = writer.join();
        done.store(true, Ordering::Relaxed);
        written.unwrap();
    });
    assert!(log.check().is_ok() && log.compaction_failure().is_none());
}
