//! Small transactions on three brokers: one record to each of two partitions, and a commit.

use std::time::{Duration, Instant};

use ottla_tests::{Program, Transactor};

use crate::cluster::Trio;
use crate::load::SAMPLE_TIME;
use crate::report::{KAFKA, Report};
use crate::rounds::rounds;
use crate::side::end_of;

pub fn run(report: &mut Report, programs: &mut [Program]) {
    // Ottla 0.1.0 has no transactions.
    let programs = Vec::from_iter(programs.iter().copied().filter(|it| *it != Program::Released));
    let trios = Trio::each(&programs, 3);
    for (work, producers, pause_ms) in
        [("Small transactions, one producer", 1, 20), ("Small transactions, 16 producers", 16, 1)]
    {
        rounds(&trios, |Trio { cluster, .. }, counts| {
            let ends = || (0..3).map(|number| end_of(&cluster.brokers[number], "t", number)).sum::<i64>();
            let start = |number| Transactor::start(cluster, &format!("x{number}"), 60_000);
            let (all, before): (Vec<_>, _) = ((0..producers).map(start).collect(), ends());
            let started = Instant::now();
            let transact = |mut producer: Transactor, first: i32| {
                producer.pause = Duration::from_millis(pause_ms);
                let (partitions, mut count) = ([("t", first % 3), ("t", (first + 1) % 3)], 0);
                while started.elapsed() < SAMPLE_TIME {
                    assert_eq!(producer.add(&partitions), 0);
                    assert_eq!(partitions.map(|partition| producer.write(partition, count)), [0; 2]);
                    assert_eq!(producer.end(true), 0);
                    count += 1;
                }
                count
            };
            let committed: u64 = std::thread::scope(|scope| {
                let running =
                    all.into_iter().zip(0..).map(|(it, first)| scope.spawn(move || transact(it, first)));
                Vec::from_iter(running).into_iter().map(|it| it.join().expect("a producer")).sum()
            });
            let took = started.elapsed().as_secs_f64();
            // Two records and two markers for each.
            ottla_tests::until("every marker", || ends() - before >= 4 * committed as i64);
            if counts {
                let row = report.row(work, "commits/s").aim(KAFKA, 2.0);
                row.add(cluster.brokers[0].program(), committed as f64 / took);
            }
        });
    }
}
