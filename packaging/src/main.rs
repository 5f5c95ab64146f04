//! Writes man pages and shell completions below a `share` folder, from the programs' own command lines.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/vendor-completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("usage: ottla-manual SHARE-FOLDER")?);
    let folder = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    for mut command in [
        ottla_broker::cli::Arguments::command(),
        ottla_gateway::cli::Arguments::command(),
        ottla_migrator::Arguments::command(),
    ] {
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        let name = command.get_name().to_owned();
        for (shell, place) in COMPLETIONS {
            clap_complete::generate_to(shell, &mut command, &name, folder(place)?)?;
        }
    }
    Ok(())
}
