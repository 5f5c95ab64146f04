//! Waiting for a condition, which tests do in place of sleeping.

use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long, so it is generous.
pub fn patience() -> Duration {
    let seconds =
        std::env::var("OTTLA_PATIENCE").map_or(120, |text| text.parse().expect("OTTLA_PATIENCE in seconds"));
    Duration::from_secs(seconds)
}

/// Asks until there is an answer. `what` completes "gave up waiting for".
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(start.elapsed() < patience(), "gave up waiting for {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}
