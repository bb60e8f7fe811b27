//! Decides when each runtime that dials the port is resumed. None waits longer than [`LONGEST_HOLD`].

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::channel::FromKeeper;
use super::descendants::descends;
use super::port::{Call, Heard, Port, VARIABLE};
use super::sandboxed_runtimes::SandboxedRuntimes;
use crate::model::{Guid, HostNote, Pid};

/// After five seconds a paused runtime says so on the command's stdout.
const LONGEST_HOLD: Duration = Duration::from_secs(4);
const SWEEP_PERIOD: Duration = Duration::from_millis(500);
/// Any user can dial, so those outside the command's family get few lines. Their oldest gives way.
const MAX_STRANGERS: usize = 64;

pub struct PortServer {
    port: Port,
    lines: Vec<PortConnection>,
    /// The latest runtime of each process. One that was resumed dials again, and is left waiting on the line.
    resumed: FxHashMap<Pid, Guid>,
    is_holding: bool,
    sandboxed_runtimes: SandboxedRuntimes,
    next_sweep: Instant,
    /// False while descriptors have run out, or the waiting call would wake the keeper without end.
    can_accept: bool,
}

struct PortConnection {
    call: Call,
    caller: Caller,
    held: Option<(Guid, Instant)>,
    /// Its runtime has been resumed, and has dialled again.
    is_idle: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Descendant,
    /// A descendant that dialled a socket in its own root. An idle line would keep that file system busy.
    SandboxedRuntimes,
    /// It got the variable some other way, as through a build server. It is not recorded.
    Stranger,
}

impl PortServer {
    pub fn new(port: Port) -> PortServer {
        PortServer {
            port,
            lines: Vec::new(),
            resumed: FxHashMap::default(),
            is_holding: true,
            sandboxed_runtimes: SandboxedRuntimes::default(),
            next_sweep: Instant::now() + SWEEP_PERIOD,
            can_accept: true,
        }
    }

    /// Readable when there is work.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let listeners = self.sandboxed_runtimes.listeners().chain([&self.port.listener]).filter(|_| self.can_accept);
        listeners.map(AsFd::as_fd).chain(self.lines.iter().map(|line| line.call.as_fd()))
    }

    /// Does all that is due without blocking, and returns when more will be.
    pub fn work(&mut self, outbox: &mut VecDeque<FromKeeper>) -> Instant {
        let now = Instant::now();
        self.accept();
        self.listen(now, outbox);
        for pid in self.resume_where(|_, until| until <= now) {
            outbox.push_back(FromKeeper::Warning(HostNote::AttachedLate { pid, seconds: LONGEST_HOLD.as_secs() }));
        }
        if now >= self.next_sweep {
            self.sweep(outbox);
            self.next_sweep = Instant::now() + SWEEP_PERIOD;
        }
        let next_closing = self.sandboxed_runtimes.close_doors(now);
        if next_closing.is_none() {
            self.lines.retain(|line| !(line.is_idle && line.caller == Caller::SandboxedRuntimes));
        }
        let holds = self.lines.iter().filter_map(|line| line.held).map(|(_, until)| until);
        holds.chain(next_closing).fold(self.next_sweep, Instant::min)
    }

    pub fn resume(&mut self, pid: Pid) {
        self.resume_where(|held, _| held == pid);
    }

    pub fn stop_holding(&mut self) {
        self.is_holding = false;
        self.resume_where(|_, _| true);
    }

    fn resume_where(&mut self, is_due: impl Fn(Pid, Instant) -> bool) -> Vec<Pid> {
        let mut pids = Vec::new();
        for PortConnection { call, held, .. } in &mut self.lines {
            if let Some((cookie, _)) = held.take_if(|(_, until)| is_due(call.pid, *until)) {
                call.resume();
                self.resumed.insert(call.pid, cookie);
                pids.push(call.pid);
            }
        }
        pids
    }

    fn accept(&mut self) {
        self.can_accept = true;
        let doors = self.sandboxed_runtimes.listeners().map(|listener| (listener, Caller::SandboxedRuntimes));
        for (listener, kin) in doors.chain([(&self.port.listener, Caller::Descendant)]) {
            // A bounded turn, so that a flood of calls cannot keep the others waiting.
            for _ in 0..MAX_STRANGERS {
                match Call::accept(listener) {
                    Ok(call) => {
                        // A second walk sees past an ancestor that exited during the first.
                        let is_kin = descends(call.pid).or_else(|| descends(call.pid)).unwrap_or(false);
                        let caller = if is_kin { kin } else { Caller::Stranger };
                        self.lines.push(PortConnection { call, caller, held: None, is_idle: false });
                    }
                    Err(error) => {
                        self.can_accept &= error.kind() == io::ErrorKind::WouldBlock;
                        break;
                    }
                }
            }
        }
    }

    fn listen(&mut self, now: Instant, outbox: &mut VecDeque<FromKeeper>) {
        let mut strangers = self.lines.iter().filter(|line| line.caller == Caller::Stranger).count();
        self.lines.retain_mut(|line| {
            let pid = line.call.pid;
            match line.call.listen() {
                Heard::End => return false,
                Heard::Nothing => {}
                Heard::Greeting { cookie } if self.resumed.get(&pid) == Some(&cookie) => line.is_idle = true,
                Heard::Greeting { cookie } if self.is_holding && line.caller != Caller::Stranger => {
                    line.held = Some((cookie, now + LONGEST_HOLD));
                    outbox.push_back(FromKeeper::Waiting(pid));
                }
                Heard::Greeting { cookie } => {
                    line.call.resume();
                    self.resumed.insert(pid, cookie);
                }
            }
            let is_one_too_many = line.caller == Caller::Stranger && strangers > MAX_STRANGERS;
            strangers -= usize::from(is_one_too_many);
            !is_one_too_many
        });
    }

    fn sweep(&mut self, outbox: &mut VecDeque<FromKeeper>) {
        self.resumed.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
        for (pid, error) in self.sandboxed_runtimes.sweep(self.port.path(), |pid| self.resumed.contains_key(&pid)) {
            let port = self.port.path().to_owned();
            let note = HostNote::CannotResume { pid, port, error: error.to_string(), variable: VARIABLE.to_owned() };
            outbox.push_back(FromKeeper::Warning(note));
        }
    }
}
