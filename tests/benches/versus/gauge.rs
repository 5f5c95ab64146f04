//! What a process uses, as Linux counts it.

use std::fs;
use std::time::{Duration, Instant};

/// Linux shows CPU time in hundredths of a second on every architecture.
const TICKS_A_SECOND: f64 = 100.0;

/// User and system time, of all its threads.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("a running process");
    let fields = stat.rsplit_once(") ").expect("its name").1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().expect("ticks")).sum::<f64>() / TICKS_A_SECOND
}

/// `field` is `VmRSS` for now, or `VmHWM` for the most so far. `None` once it has ended.
pub fn mebibytes(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Asks far more often than a test would, and for longer.
pub fn poll(pause: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(600), "the benchmark has stalled");
        std::thread::sleep(pause);
    }
}
