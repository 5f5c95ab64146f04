//! What the other scenarios take on trust.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use ottla_tests::{Process, Scratch};
use rustix::process::{Pid, test_kill_process};

#[test]
fn a_paused_child_does_not_outlive_a_panic() {
    let scratch = Scratch::new("harness");
    let mut child = Process::start(Command::new("sleep").arg("600"), &scratch.log_path());
    let pid = Pid::from_raw(child.id().cast_signed()).unwrap();
    child.pause();
    assert!(test_kill_process(pid).is_ok());
    let outcome = catch_unwind(AssertUnwindSafe(move || {
        let _owned = child;
        std::panic::resume_unwind(Box::new(()));
    }));
    assert!(outcome.is_err());
    assert!(test_kill_process(pid).is_err());
}
