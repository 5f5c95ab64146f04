//! The pipes to a driver program; `tests/peers/README.md` has the lines that pass through them.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command};
use std::sync::mpsc;

use crate::{Process, Scratch, until};

#[derive(Debug)]
pub struct Driver {
    pub process: Process,
    input: Option<ChildStdin>,
    output: mpsc::Receiver<String>,
    /// Set once every line has been taken from `output`.
    drained: bool,
    pub scratch: Scratch,
}

impl Driver {
    pub fn start(mut command: Command) -> Self {
        let scratch = Scratch::new("client");
        std::fs::write(scratch.log_path(), format!("{command:?}\n")).expect("a log file");
        let (process, input, stdout) = Process::piped(&mut command, &scratch.log_path());
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            let mut line = String::new();
            // A killed driver can leave half a line.
            while stdout.read_line(&mut line).is_ok() && line.pop() == Some('\n') {
                if sender.send(std::mem::take(&mut line)).is_err() {
                    return;
                }
            }
        });
        Self { process, input: Some(input), output, drained: false, scratch }
    }

    #[track_caller]
    pub fn say(&mut self, line: &str) {
        let input = self.input.as_mut().expect("a client that was not stopped");
        input.write_all(format!("{line}\n").as_bytes()).expect("a client that still runs");
    }

    /// The lines that came since the last call.
    pub fn lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match self.output.try_recv() {
                Ok(line) => lines.push(line),
                Err(reason) => {
                    self.drained = reason == mpsc::TryRecvError::Disconnected;
                    return lines;
                }
            }
        }
    }

    /// Whether the last call of [`Self::lines`] gave the last lines that there will be.
    pub fn has_ended(&self) -> bool {
        self.drained
    }

    /// Lets the client close itself, and returns its last lines.
    #[track_caller]
    pub fn stop(&mut self) -> Vec<String> {
        self.input = None;
        let status = self.process.wait();
        assert!(status.success(), "the client ended with {status}");
        self.last_lines()
    }

    pub fn kill(&mut self) -> Vec<String> {
        self.process.kill();
        self.last_lines()
    }

    fn last_lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        until("the client's last lines", || {
            lines.extend(self.lines());
            self.drained
        });
        lines
    }
}

pub fn encode(bytes: Option<&[u8]>) -> String {
    bytes.map_or("-".into(), |bytes| format!("x{}", hex::encode(bytes)))
}

pub fn decode(word: &str) -> Option<Vec<u8>> {
    word.strip_prefix('x').map(|digits| hex::decode(digits).expect("hex"))
}
