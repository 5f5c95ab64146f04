//! The running process, under the names that Prometheus's own clients use.

use std::fs;

use rustix::process::{Resource, getrlimit};

use crate::metrics::{Scrape, Value, label};

/// Linux reports times in hundredths of a second, whatever its own clock.
const TICKS_PER_SECOND: i64 = 100;

impl Scrape {
    /// Adds the program's version and its use of the machine. What `/proc` does not tell is left out.
    pub fn add_process(&mut self) {
        let version = vec![label("version", env!("CARGO_PKG_VERSION"))];
        self.gauges("build_info", "1, with the program's version", [(version, 1)]);

        let [stat, status, system] =
            ["self/stat", "self/status", "stat"].map(|name| fs::read_to_string(format!("/proc/{name}")).ok());
        // Fields are numbered as in proc(5). The second is the program's name, which may hold anything.
        let field = |number: usize| -> Option<i64> {
            stat.as_ref()?.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
        };
        let named = |text: &Option<String>, name: &str| -> Option<i64> {
            text.as_ref()?
                .lines()
                .find_map(|line| line.strip_prefix(name))?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        };
        let ticks = field(14).zip(field(15)).map(|(user, system)| user + system);
        let seconds = ticks.map(|ticks| Value::Seconds(ticks as f64 / TICKS_PER_SECOND as f64));
        self.unprefixed("process_cpu_seconds", "User and system time", seconds);

        let started = named(&system, "btime").zip(field(22)).map(|(boot, it)| boot + it / TICKS_PER_SECOND);
        let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as i64);
        let most = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        for (name, help, value) in [
            ("process_start_time_seconds", "When the process started", started),
            ("process_resident_memory_bytes", "Memory in use", named(&status, "VmRSS:").map(|kib| kib << 10)),
            ("process_threads", "Threads", named(&status, "Threads:")),
            ("process_open_fds", "Open files and sockets", open),
            ("process_max_fds", "The limit on open files and sockets", most),
        ] {
            self.unprefixed(name, help, value.map(Value::Gauge));
        }
    }
}
