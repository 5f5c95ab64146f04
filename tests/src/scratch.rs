//! Temporary folders that a failing test leaves behind.

use std::fs;
use std::path::{Path, PathBuf};

const LINES_SHOWN: usize = 15;

#[derive(Debug)]
pub struct Scratch {
    folder: tempfile::TempDir,
}

impl Scratch {
    pub fn new(name: &str) -> Self {
        let folder = tempfile::Builder::new().prefix(&format!("ottla-{name}-")).tempdir();
        Self { folder: folder.expect("a temporary folder") }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Where the process that works in this folder writes its log.
    pub fn log_path(&self) -> PathBuf {
        self.join("output.log")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("--- kept {}", self.path().display());
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            for line in &lines[lines.len().saturating_sub(LINES_SHOWN)..] {
                eprintln!("    {line:.300}");
            }
        }
    }
}
