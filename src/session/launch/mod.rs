//! Runs `-- COMMAND`, and holds each of its .NET runtimes at start-up until it is attached.
//!
//! The command's parent is a second process, the keeper. Descendants inherit the start-up pause, so
//! whoever resumes them has to outlive the recording, and even a ucollect that was killed.

mod channel;
mod descendants;
mod keeper;
mod port;
mod port_server;
mod sandboxed_runtimes;
mod user;

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::model::{HostNote, Pid};
use crate::sys::spawn::{SignalState, spawn};
use channel::{Channel, Closed, FromKeeper, ToKeeper};
pub use keeper::{SUBCOMMAND as KEEPER_SUBCOMMAND, run as run_keeper};

/// What the recording has to act on.
pub enum LaunchEvent {
    /// A runtime is paused at start-up. Calling `resume`, or dropping it, lets it go on.
    RuntimeWaiting { pid: Pid, resume: Box<dyn FnOnce() + Send> },
    /// Something that the user should know.
    Warning(HostNote),
    /// The command has ended. Its descendants may live on.
    Exited,
}

/// ucollect's side of a command that it runs.
pub struct Launch {
    keeper: Child,
    channel: Arc<Channel>,
    port: Option<PathBuf>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Prepared,
    Running,
    Ended { status: u8, has_survivors: bool },
}

impl Launch {
    /// Starts the keeper, but not yet the command. The command gets the signal mask and limits of this moment.
    pub fn prepare(command: &[OsString]) -> anyhow::Result<Launch> {
        let (ours, theirs) = Channel::pair().context("cannot make a socket for the command's keeper")?;
        let mut keeper = Command::new("/proc/self/exe");
        keeper.arg0("ucollect").arg(KEEPER_SUBCOMMAND).arg(theirs.as_fd().as_raw_fd().to_string());
        keeper.arg("--").args(command);
        let keeper = spawn(keeper, SignalState::inherited()?, None, Some(theirs.as_fd()))
            .context("cannot start the command's keeper")?;
        drop(theirs);

        let mut launch = Launch { keeper, channel: Arc::new(ours), port: None, state: State::Prepared };
        match launch.channel.wait() {
            Ok(FromKeeper::Ready { port }) => launch.port = port,
            other => return Err(refusal(other)),
        }
        Ok(launch)
    }

    /// The ancestor of the command and of all its descendants, orphans too.
    pub fn keeper(&self) -> Pid {
        Pid(self.keeper.id())
    }

    /// Runs the command.
    pub fn release(&mut self) -> anyhow::Result<()> {
        if self.channel.send(&ToKeeper::Run).is_err() {
            bail!(KEEPER_GONE);
        }
        match self.channel.wait() {
            Ok(FromKeeper::Started) => self.state = State::Running,
            other => return Err(refusal(other)),
        }
        Ok(())
    }

    /// Readable when [`Launch::poll`] has news.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    /// Never blocks.
    pub fn poll(&mut self) -> Vec<LaunchEvent> {
        let mut events = Vec::new();
        while self.state == State::Running {
            match self.channel.receive() {
                Ok(None) => break,
                Ok(Some(FromKeeper::Waiting(pid))) => {
                    let hold = Hold { channel: Arc::clone(&self.channel), pid };
                    events.push(LaunchEvent::RuntimeWaiting { pid, resume: Box::new(move || drop(hold)) });
                }
                Ok(Some(FromKeeper::Warning(note))) => events.push(LaunchEvent::Warning(note)),
                Ok(Some(FromKeeper::Exited { status, has_survivors })) => {
                    self.state = State::Ended { status, has_survivors };
                    events.push(LaunchEvent::Exited);
                }
                Ok(Some(FromKeeper::Ready { .. } | FromKeeper::Started | FromKeeper::Failed(_))) | Err(Closed) => {
                    if let Some(port) = &self.port {
                        let _ = std::fs::remove_file(port);
                    }
                    self.state = State::Ended { status: 1, has_survivors: true };
                    events.push(LaunchEvent::Warning(HostNote::KeeperKilled));
                    events.push(LaunchEvent::Exited);
                }
            }
        }
        events
    }

    /// Ends the holding of runtimes, waits for the command, and returns its status.
    ///
    /// SIGTERM and SIGHUP are passed on meanwhile. SIGINT is not: a terminal sends it to the command itself.
    pub fn finish(mut self) -> ExitCode {
        let _ = self.channel.send(&ToKeeper::StopHolding);
        let forwarded = SigSet::from_iter([Signal::SIGTERM, Signal::SIGHUP]);
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let signals = SignalFd::with_flags(&forwarded, flags).ok().filter(|_| forwarded.thread_block().is_ok());
        loop {
            self.poll();
            match self.state {
                State::Prepared => return ExitCode::FAILURE,
                State::Ended { status, .. } => return ExitCode::from(status),
                State::Running => {}
            }
            let sources = [Some(self.fd()), signals.as_ref().map(AsFd::as_fd)].into_iter().flatten();
            let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            let _ = poll(&mut sources, PollTimeout::NONE);
            while let Some(Ok(Some(signal))) = signals.as_ref().map(SignalFd::read_signal) {
                let _ = self.channel.send(&ToKeeper::Signal(signal.ssi_signo.cast_signed()));
            }
        }
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        self.channel.close();
        // A keeper with nobody to keep is leaving. Once it has, so has its socket file.
        if matches!(self.state, State::Prepared | State::Ended { has_survivors: false, .. }) {
            let _ = self.keeper.wait();
        }
    }
}

const KEEPER_GONE: &str = "the process that looks after the command was killed";

fn refusal(news: Result<FromKeeper, Closed>) -> anyhow::Error {
    match news {
        Ok(FromKeeper::Failed(reason)) => anyhow!(reason),
        _ => anyhow!(KEEPER_GONE),
    }
}

/// Keeps one runtime paused for as long as it lives.
struct Hold {
    channel: Arc<Channel>,
    pid: Pid,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let _ = self.channel.send(&ToKeeper::Resume(self.pid));
    }
}
