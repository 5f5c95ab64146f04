//! What a process uses, as Linux counts it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

/// Linux shows CPU time in hundredths of a second on every architecture.
const TICKS_A_SECOND: f64 = 100.0;

/// The name and the CPU time in a `stat` file.
fn read_stat(path: impl AsRef<Path>) -> Option<(String, f64)> {
    let stat = fs::read_to_string(path).ok()?;
    let (name, fields) = stat.rsplit_once(") ")?;
    let ticks: Option<f64> = fields.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().ok()).sum();
    Some((name.into(), ticks? / TICKS_A_SECOND))
}

/// User and system time, of all its threads but a JVM's compilers.
pub fn cpu_seconds(pid: u32) -> f64 {
    read_stat(format!("/proc/{pid}/stat")).expect("a running process").1 - compiler_seconds(pid)
}

pub fn compiler_seconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("a running process").flatten();
    let threads = threads.filter_map(|thread| read_stat(thread.path().join("stat")));
    threads.filter(|(name, _)| name.contains("CompilerThre")).map(|(_, seconds)| seconds).sum()
}

/// `field` is `VmRSS` for now, or `VmHWM` for the most so far. `None` once it has ended.
pub fn mebibytes(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// Takes a program out of the page cache, as a reboot does. Otherwise how it got there, by a linker, a copy or an
/// earlier run, decides 1 MiB of its resident memory.
pub fn uncache(program: &Command) {
    let file = fs::File::open(program.get_program()).expect("a program");
    file.sync_all().expect("a sync");
    fadvise(&file, 0, None, Advice::DontNeed).expect("advice to the page cache");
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

/// A virtual machine may hand its free memory back to its host. The next to fill the page cache would then pay several
/// times the cost of the work for it.
pub fn touch_memory(bytes: usize) {
    drop(std::hint::black_box(vec![1_u8; bytes]));
}

/// A broker that has just started goes on loading and compiling, which would slow the next one's start.
pub fn await_rest(pid: u32) {
    let mut before = f64::NEG_INFINITY;
    poll(Duration::from_millis(300), || {
        let now = cpu_seconds(pid) + compiler_seconds(pid);
        now - std::mem::replace(&mut before, now) < 0.03
    });
}
