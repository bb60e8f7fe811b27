//! Continues ucollect when it has been stopped for long, as by Ctrl+Z, while runtimes are sending to it.
//!
//! A runtime whose stream is not read cannot exit, and during a rundown it holds a lock that its threads may need.
//! Only the kernel can act for a stopped process, so a timer that is put off again and again sends us SIGCONT.

use std::time::{Duration, Instant};

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

pub const LONGEST_PAUSE: Duration = Duration::from_secs(6);
const RENEWAL_PERIOD: Duration = Duration::from_secs(1);

/// A timer that sends us SIGCONT unless it is put off in time.
pub struct ResumeTimer {
    /// Absent where the kernel refuses one.
    timer: Option<Timer>,
    /// When it was last put off, while it is armed.
    renewed: Option<Instant>,
    pub has_expired: bool,
}

impl ResumeTimer {
    pub fn new() -> ResumeTimer {
        let event = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
        ResumeTimer { timer: Timer::new(ClockId::CLOCK_MONOTONIC, event).ok(), renewed: None, has_expired: false }
    }

    /// Call this often. Unless it `is_needed`, we may stay stopped.
    pub fn renew(&mut self, is_needed: bool) {
        let age = self.renewed.map(|renewed| renewed.elapsed());
        self.has_expired |= age.is_some_and(|age| age >= LONGEST_PAUSE);
        let is_current = age.map_or(!is_needed, |age| is_needed && age < RENEWAL_PERIOD);
        if let Some(timer) = self.timer.as_mut().filter(|_| !is_current) {
            // A time of zero disarms it.
            let delay = if is_needed { LONGEST_PAUSE } else { Duration::ZERO };
            self.renewed = is_needed.then(Instant::now);
            let _ = timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty());
        }
    }
}
