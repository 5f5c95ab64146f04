//! Ottla's own programs, built from the sources as they are now.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{Finished, Scratch, run};

/// Cargo builds only the tested package's programs for a test, so the others could be stale.
static PROGRAMS: LazyLock<BTreeMap<String, PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // With `--examples` dependencies get the features that they have in tests, and are not built again.
    cargo.args(["build", "--workspace", "--bins", "--examples", "--message-format=json-render-diagnostics"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts that watch these variables would otherwise run again.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("cargo");
    assert!(output.status.success(), "the build failed:\n{}", String::from_utf8_lossy(&output.stderr));
    let program = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some((message["target"]["name"].as_str()?.to_owned(), message["executable"].as_str()?.into()))
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(program).collect()
});

/// `OTTLA_PROGRAMS` names a folder of programs to take instead, such as installed ones.
fn command(name: &str) -> Command {
    if let Some(folder) = std::env::var_os("OTTLA_PROGRAMS") {
        return Command::new(PathBuf::from(folder).join(name));
    }
    Command::new(PROGRAMS.get(name).unwrap_or_else(|| panic!("the workspace builds no {name}")))
}

/// A program of the last release: from the folder `OTTLA_RELEASED`, or else built from the project's history.
fn released(name: &str) -> PathBuf {
    const COMMIT: &str = "f7d8749";
    if let Some(folder) = std::env::var_os("OTTLA_RELEASED") {
        return PathBuf::from(folder).join(name);
    }
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..");
    let folder = root.join("target").join(COMMIT);
    std::fs::create_dir_all(&folder).expect("a folder for the release");
    let succeed = |command: &mut Command| {
        let output = command.output().expect("git, tar and cargo");
        assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    };
    succeed(
        Command::new("git").current_dir(&root).args(["archive", COMMIT, "-o"]).arg(folder.join("source.tar")),
    );
    succeed(Command::new("tar").current_dir(&folder).args(["-xf", "source.tar"]));
    let build = ["build", "--locked", "--bin", name, "--target-dir", "target"];
    let (profile, output) = if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    succeed(Command::new(env!("CARGO")).current_dir(&folder).args(build).args(["--profile", profile]));
    folder.join("target").join(output).join(name)
}

pub fn released_broker_command() -> Command {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| released("ottla-broker"));
    Command::new(&*PATH)
}

pub fn released_migrator_command() -> Command {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| released("ottla-migrator"));
    Command::new(&*PATH)
}

pub fn broker_command() -> Command {
    command("ottla-broker")
}

pub fn gateway_command() -> Command {
    command("ottla-gateway")
}

/// For [`crate::Process::start`], when the migrator is to run beside the test.
pub fn migrator_command() -> Command {
    command("ottla-migrator")
}

/// Runs the migrator to its end, in a temporary folder that takes its undo files.
#[track_caller]
pub fn migrator(arguments: &[&str]) -> Finished {
    let folder = Scratch::new("migrator");
    run(migrator_command().args(arguments).current_dir(folder.path()), "")
}
