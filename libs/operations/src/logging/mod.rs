//! The log on standard error: its settings, its two formats, and changes of level while a program runs.

mod levels;

use std::fmt;
use std::io::{self, IsTerminal, Write as _};
use std::sync::OnceLock;

pub use levels::{Level, Levels, Part, REQUESTS, ROOT};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::printable;

pub const LEVEL_KEY: &str = "ottla.log.level";
pub const FORMAT_KEY: &str = "ottla.log.format";
const LEVEL_VARIABLE: &str = "OTTLA_LOG";
const FORMAT_VARIABLE: &str = "OTTLA_LOG_FORMAT";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// The error is worded to follow "expected".
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "text" | "" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("text or json".into()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub levels: Levels,
    pub format: Format,
}

#[derive(Debug, thiserror::Error)]
#[error("the environment variable {name} is {value:?}: expected {expected}")]
pub struct VariableError {
    name: &'static str,
    value: String,
    expected: String,
}

impl Settings {
    /// These, with `OTTLA_LOG` and `OTTLA_LOG_FORMAT` on top.
    pub fn with_environment(self) -> Result<Self, VariableError> {
        Ok(Self {
            format: variable(FORMAT_VARIABLE, Format::parse)?.unwrap_or(self.format),
            levels: variable(LEVEL_VARIABLE, |text| self.levels.clone().with(text))?.unwrap_or(self.levels),
        })
    }
}

fn variable<T>(
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, VariableError> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let value = value.to_string_lossy();
    parse(&value).map(Some).map_err(|expected| VariableError { name, value: value.into(), expected })
}

struct Running {
    settings: Settings,
    /// The levels in force, which differ from those of `settings` after a [`change`].
    levels: Levels,
    filter: reload::Handle<Targets, Registry>,
}

impl Running {
    fn set(&mut self, levels: Levels) {
        // It fails only once the subscriber is gone, and the global one never goes.
        _ = self.filter.reload(levels.filter());
        self.levels = levels;
    }
}

static RUNNING: OnceLock<Mutex<Running>> = OnceLock::new();

/// The first call starts the log. A later one takes the levels if they differ from the last call's, so that
/// reading an unchanged file again does not undo a [`change`].
pub fn configure(settings: Settings) {
    let mut running = RUNNING.get_or_init(|| Mutex::new(start(settings.clone()))).lock();
    if running.settings.levels != settings.levels {
        running.set(settings.levels.clone());
        running.settings.levels = settings.levels;
    }
}

fn start(settings: Settings) -> Running {
    let (filter, handle) = reload::Layer::new(settings.levels.filter());
    let (text, json) = (tracing_subscriber::fmt::layer(), tracing_subscriber::fmt::layer().json());
    let text = text.with_target(false).with_ansi(io::stderr().is_terminal());
    let output = match settings.format {
        Format::Text => text.fmt_fields(debug_fn(field).delimited(" ")).with_writer(io::stderr).boxed(),
        Format::Json => json.flatten_event(true).with_writer(io::stderr).boxed(),
    };
    if settings.format == Format::Json {
        std::panic::set_hook(Box::new(|panic| tracing::error!(target: levels::EXIT, "{panic}")));
    }
    tracing_subscriber::registry().with(filter).with(output).init();
    Running { levels: settings.levels.clone(), settings, filter: handle }
}

/// Every event is one line, whatever a client has put in a name.
fn field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    line.write_str(&printable(&format!("{value:?}")))
}

/// Those in force. `None` before the log is started.
pub fn levels() -> Option<Levels> {
    RUNNING.get().map(|running| running.lock().levels.clone())
}

/// Changes the levels until the program ends.
pub fn change(edit: impl FnOnce(&mut Levels)) {
    if let Some(mut running) = RUNNING.get().map(Mutex::lock) {
        let mut levels = running.levels.clone();
        edit(&mut levels);
        running.set(levels);
    }
}

/// Says why the program ends: after `prefix` and a colon, or as one more line of JSON.
pub fn report_exit(prefix: &str, reason: &str) {
    if RUNNING.get().is_some_and(|running| running.lock().settings.format == Format::Json) {
        tracing::error!(target: levels::EXIT, "{reason}");
    } else {
        _ = writeln!(io::stderr(), "{prefix}: {}", printable(reason));
    }
}
