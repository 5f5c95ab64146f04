//! Child processes that do not outlive the test.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use crate::{Scratch, eventually};

#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    /// Kills the child when its input closes, which covers the test itself being killed.
    watchdog: Child,
}

impl Process {
    /// Starts `command` with both outputs appended to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        Self::spawn(command.stdin(Stdio::null()).stdout(append(log)).stderr(append(log)))
    }

    /// Starts `command` with pipes for input and output, and its errors appended to `log`.
    pub(crate) fn piped(command: &mut Command, log: &Path) -> (Self, ChildStdin, ChildStdout) {
        let mut process =
            Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(append(log)));
        let pipes = process.child.stdin.take().zip(process.child.stdout.take()).expect("both pipes");
        (process, pipes.0, pipes.1)
    }

    fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}; try `make peers`"));
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read -r _ || kill -9 {}", child.id())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("a shell");
        Self { name, child, watchdog }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the status of a child")?;
        self.dismiss_watchdog();
        Some(status)
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.status() {
            panic!("{} ended early, with {status}", self.name);
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(&format!("{} to end", self.name), || self.status())
    }

    /// SIGKILL. Returns once it is gone.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.dismiss_watchdog();
        self.child.wait().expect("the status of a child");
    }

    /// SIGTERM. Returns once it is gone.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.ask_to_stop();
        self.wait()
    }

    /// SIGSTOP. Returns once it has stopped: on a busy machine its threads run on for a while.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        if self.status().is_none() {
            let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let child = Pid::from_child(&self.child);
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(child), until)).expect("the status of a child");
        }
    }

    /// SIGTERM, with no wait.
    pub fn ask_to_stop(&mut self) {
        self.signal(Signal::TERM);
    }

    /// SIGHUP.
    pub fn hang_up(&mut self) {
        self.signal(Signal::HUP);
    }

    /// SIGCONT.
    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    fn signal(&mut self, signal: Signal) {
        // Once a child is reaped, its number may be someone else's.
        if self.status().is_none() {
            rustix::process::kill_process(Pid::from_child(&self.child), signal).expect("a signal to a child");
        }
    }

    fn dismiss_watchdog(&mut self) {
        if let Some(mut input) = self.watchdog.stdin.take() {
            // If the write fails, it is gone already.
            let _ = input.write_all(b"\n");
            self.watchdog.wait().expect("the status of a child");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn append(log: &Path) -> File {
    File::options().create(true).append(true).open(log).expect("a log file")
}

/// What a command that ran to its end left behind.
#[derive(Clone, Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}\n{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a command to its end, with `input` as its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Finished {
    let scratch = Scratch::new("command");
    fs::write(scratch.join("input"), input).expect("an input file");
    let stdin = File::open(scratch.join("input")).expect("an input file");
    command.stdin(stdin).stdout(append(&scratch.join("stdout"))).stderr(append(&scratch.log_path()));
    let code = Process::spawn(command).wait().code();
    let stdout = fs::read(scratch.join("stdout")).expect("an output file");
    Finished { code, stdout: String::from_utf8_lossy(&stdout).into_owned(), stderr: scratch.log() }
}
