//! Subcommands for ucollect itself and for its packagers. They have a parser of their own, which keeps them
//! out of the help, the completions and clap's suggestions.

use std::ffi::OsString;
use std::fs;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use super::Cli;
use crate::session::launch;

#[derive(Parser)]
#[command(name = "ucollect")]
enum Internal {
    /// Looks after the command of a recording.
    #[command(name = launch::KEEPER_SUBCOMMAND)]
    Keeper {
        channel: RawFd,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Writes the man pages and shell completions, laid out as under /usr/share.
    WriteManual { folder: PathBuf },
}

/// Runs the command line if it names one of these subcommands.
pub fn run() -> Option<anyhow::Result<ExitCode>> {
    std::env::args_os().nth(1).filter(|word| word.to_str().is_some_and(Internal::has_subcommand))?;
    let outcome = match Internal::parse() {
        Internal::Keeper { channel, command } => launch::run_keeper(channel, &command),
        Internal::WriteManual { folder } => {
            write_manual(&folder).with_context(|| format!("cannot write under {}", folder.display()))
        }
    };
    Some(outcome.map(|()| ExitCode::SUCCESS))
}

fn write_manual(share: &Path) -> std::io::Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(Cli::command(), pages)?;

    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "ucollect"),
        (Shell::Zsh, "zsh/vendor-completions", "_ucollect"),
        (Shell::Fish, "fish/vendor_completions.d", "ucollect.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "ucollect", &mut script);
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(name), script)?;
    }
    Ok(())
}
