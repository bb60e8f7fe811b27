//! The keeper: the command's parent, which answers the diagnostic port until the last descendant is gone.
//!
//! It has one thread and never blocks on ucollect, which may be stopped or dead.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, AccessFlags};

use super::channel::{Channel, Closed, FromKeeper, ToKeeper};
use super::port::{self, Port};
use super::port_server::PortServer;
use super::user::InvokingUser;
use crate::model::HostNote;
use crate::sys::spawn::{self, Reaped, SignalState};

pub const SUBCOMMAND: &str = "keep-command";

/// The whole life of the keeper. `channel` is its end of the socket to ucollect.
pub fn run(channel: RawFd, command: &[OsString]) -> anyhow::Result<()> {
    let channel = spawn::adopt(channel).map(Channel).map_err(|_| {
        anyhow!("`{SUBCOMMAND}` is for ucollect's own use\nfix: record a command with: ucollect -- COMMAND")
    })?;
    match start(&channel, command) {
        Ok(Some(started)) => Keeper::new(channel, started).serve(),
        Ok(None) => {}
        Err(error) => channel.send(&FromKeeper::Failed(format!("{error:#}")))?,
    }
    Ok(())
}

/// The running command, and what the keeper needs to look after it.
struct Started {
    command: unistd::Pid,
    port: Option<Port>,
    child_signals: SignalFd,
}

/// Gets ready, waits for the word, and runs the command. `None` if ucollect gave up first.
fn start(channel: &Channel, words: &[OsString]) -> anyhow::Result<Option<Started>> {
    let signals = SignalState::inherited()?;
    // Signals to the process group are meant for the command.
    SigSet::all().thread_block()?;
    spawn::keep_exit_statuses()?;
    let child_signals = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    prctl::set_child_subreaper(true)?;
    prctl::set_name(c"ucollect-keeper")?;

    let (program, arguments) = words.split_first().context("no command follows `--`")?;
    let user = InvokingUser::find()?;
    ensure_runnable(program, user.is_some())?;
    let port = Port::open();
    let mut command = Command::new(program);
    command.args(arguments).envs(port.iter().map(|port| (port::VARIABLE, port.setting())));
    if let Some(user) = &user {
        user.set_environment(&mut command);
    }

    channel.send(&FromKeeper::Ready { port: port.as_ref().map(|port| port.path().to_owned()) })?;
    let Ok(ToKeeper::Run) = channel.wait() else { return Ok(None) };
    let who = user.as_ref().map(|user| format!(" as user {}", user.credentials.uid)).unwrap_or_default();
    let child = spawn::spawn(command, signals, user.map(|user| user.credentials), None).map_err(|error| {
        anyhow!("cannot run {}{who}: {error}\nfix: check that it runs without ucollect", program.display())
    })?;
    step_aside();
    Ok(Some(Started { command: unistd::Pid::from_raw(child.id().cast_signed()), port, child_signals }))
}

fn ensure_runnable(program: &OsStr, is_under_sudo: bool) -> anyhow::Result<()> {
    let is_runnable = |path: &Path| path.is_file() && unistd::eaccess(path, AccessFlags::X_OK).is_ok();
    let name = program.display();
    if program.as_bytes().contains(&b'/') {
        let path = PathBuf::from(program);
        if let Err(error) = path.metadata() {
            bail!("cannot run {name}: {error}\nfix: check the path");
        } else if !is_runnable(&path) {
            bail!(
                "cannot run {name}: it is not an executable file\nfix: make it executable, or name its interpreter first"
            );
        }
        return Ok(());
    }
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    if std::env::split_paths(&search).any(|folder| is_runnable(&folder.join(program))) {
        return Ok(());
    }
    let hint = if is_under_sudo { "; sudo replaces PATH with its own" } else { "" };
    bail!("cannot run {name}: no such command on the PATH\nfix: give its full path{hint}")
}

/// Lets go of the job's process group, terminal, files and folder, all of which the command now has.
/// The command runs already, so a step that fails must not end the keeper.
fn step_aside() {
    let _ = unistd::setsid();
    let _ = unistd::chdir("/");
    let _ = spawn::close_inherited();
    // Each living runtime keeps one connection open.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

/// The keeper's state while any descendant lives.
struct Keeper {
    /// `None` once ucollect is gone.
    channel: Option<Channel>,
    outbox: VecDeque<FromKeeper>,
    /// `None` once it is reaped, after which its PID may be someone else's.
    command: Option<unistd::Pid>,
    child_signals: SignalFd,
    port_server: Option<PortServer>,
}

impl Keeper {
    fn new(channel: Channel, Started { command, port, child_signals }: Started) -> Keeper {
        let mut outbox = VecDeque::from([FromKeeper::Started]);
        if port.is_none() {
            outbox.push_back(FromKeeper::Warning(HostNote::NoStartupPort));
        }
        let port_server = port.map(PortServer::new);
        Keeper { channel: Some(channel), outbox, command: Some(command), child_signals, port_server }
    }

    fn serve(mut self) {
        loop {
            let has_children = self.reap();
            if !has_children {
                self.port_server = None;
            }
            self.obey();
            let deadline = self.port_server.as_mut().map(|port_server| port_server.work(&mut self.outbox));
            self.report();
            if !has_children && self.outbox.is_empty() {
                return;
            }
            self.sleep(deadline);
        }
    }

    /// Collects the children that have ended, and returns whether any is left.
    fn reap(&mut self) -> bool {
        while let Ok(Some(_)) = self.child_signals.read_signal() {}
        let mut command_status = None;
        let has_children = loop {
            match spawn::reap() {
                Reaped::Child { pid, status } if Some(pid) == self.command => {
                    self.command = None;
                    command_status = Some(status);
                }
                Reaped::Child { .. } => {}
                Reaped::NoneEnded => break true,
                Reaped::NoChildren => break false,
            }
        };
        self.outbox.extend(command_status.map(|status| FromKeeper::Exited { status, has_survivors: has_children }));
        has_children
    }

    fn obey(&mut self) {
        while let Some(channel) = &self.channel {
            let order = channel.receive().unwrap_or_else(|Closed| {
                self.channel = None;
                Some(ToKeeper::StopHolding)
            });
            match (order, &mut self.port_server) {
                (None, _) => break,
                (Some(ToKeeper::Resume(pid)), Some(port_server)) => port_server.resume(pid),
                (Some(ToKeeper::StopHolding), Some(port_server)) => port_server.stop_holding(),
                (Some(ToKeeper::Signal(number)), _) => {
                    if let (Some(command), Ok(signal)) = (self.command, Signal::try_from(number)) {
                        let _ = kill(command, signal);
                    }
                }
                (Some(ToKeeper::Run | ToKeeper::Resume(_) | ToKeeper::StopHolding), _) => {}
            }
        }
    }

    fn report(&mut self) {
        while let Some(news) = self.outbox.front() {
            let outcome = self.channel.as_ref().map(|channel| channel.send(news));
            if matches!(outcome, Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock) {
                // ucollect is stopped. Runtimes that it hears of late have been resumed by then.
                self.outbox.retain(|news| matches!(news, FromKeeper::Exited { .. }));
                return;
            }
            self.outbox.pop_front();
        }
    }

    fn sleep(&self, deadline: Option<Instant>) {
        let to_ucollect =
            if self.outbox.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLIN | PollFlags::POLLOUT };
        let mut sources = vec![PollFd::new(self.child_signals.as_fd(), PollFlags::POLLIN)];
        sources.extend(self.channel.iter().map(|channel| PollFd::new(channel.as_fd(), to_ucollect)));
        sources.extend(self.port_server.iter().flat_map(PortServer::fds).map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        // The extra millisecond makes up for the rounding down.
        let left =
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
        let timeout = left.and_then(|left| PollTimeout::try_from(left).ok()).unwrap_or(PollTimeout::NONE);
        if poll(&mut sources, timeout).is_err_and(|error| error != Errno::EINTR) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
