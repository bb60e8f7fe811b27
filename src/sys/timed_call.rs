//! Makes the calls that a hung file system would block for ever, on threads that can be left behind.

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The wait comes in slices, so that a pause of our own process costs one slice and not the call.
const SLICE: Duration = Duration::from_millis(100);
const SLICES: u32 = 10;
/// A target that answers, but slowly, may hold us up for this long in each `PERIOD`.
const ALLOWANCE: Duration = Duration::from_secs(5);
const PERIOD: Duration = Duration::from_secs(60);
const NOTICEABLE: Duration = Duration::from_millis(5);
const MAX_LEFT_BEHIND: usize = 64;

/// What a call depends on. While one call to it hangs, the others fail at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CallTarget {
    Device(u64),
    /// A folder in the root that has this device and inode.
    Folder((u64, u64), PathBuf),
}

/// A call that took noticeably long, or has not returned.
struct Delay {
    target: CallTarget,
    began: Instant,
    length: Duration,
    left_behind: Option<JoinHandle<()>>,
}

impl Delay {
    fn goes_on(&self) -> bool {
        self.left_behind.as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

fn recent_delays() -> MutexGuard<'static, Vec<Delay>> {
    static DELAYS: Mutex<Vec<Delay>> = Mutex::new(Vec::new());
    let mut delays = DELAYS.lock().unwrap_or_else(PoisonError::into_inner);
    delays.retain(|delay| delay.began.elapsed() < PERIOD || delay.goes_on());
    delays
}

pub fn is_given_up(target: &CallTarget) -> bool {
    let delays = recent_delays();
    let there = || delays.iter().filter(|delay| delay.target == *target);
    there().any(Delay::goes_on)
        || there().map(|delay| delay.length).sum::<Duration>() > ALLOWANCE
        || delays.iter().filter(|delay| delay.goes_on()).count() >= MAX_LEFT_BEHIND
}

pub fn no_answer() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "its file system does not answer in time")
}

/// Fails with `TimedOut` if `call` takes over a second, or if `target` is given up.
pub fn run<T: Send + 'static>(
    target: CallTarget,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if is_given_up(&target) {
        return Err(no_answer());
    }
    let (began, (sender, receiver)) = (Instant::now(), mpsc::channel());
    let thread = thread::Builder::new().name("ucollect-call".into()).spawn(move || drop(sender.send(call())))?;
    let answer = (0..SLICES).find_map(|_| receiver.recv_timeout(SLICE).ok());
    let length = began.elapsed().min(SLICE * SLICES);
    if length > NOTICEABLE {
        recent_delays().push(Delay { target, began, length, left_behind: answer.is_none().then_some(thread) });
    }
    answer.unwrap_or_else(|| Err(no_answer()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_target_is_given_up_alone_and_only_until_it_answers() {
        let (hung, other) = (CallTarget::Device(u64::MAX), CallTarget::Device(u64::MAX - 1));
        let (release, held) = mpsc::channel::<()>();
        let error = run(hung.clone(), move || Ok(held.recv().is_ok())).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert!(run(hung.clone(), || Ok(())).is_err());
        assert_eq!(run(other, || Ok(7)).unwrap(), 7);

        drop(release);
        while recent_delays().iter().any(|delay| delay.target == hung && delay.goes_on()) {
            thread::sleep(NOTICEABLE);
        }
        assert_eq!(run(hung, || Ok(8)).unwrap(), 8);
    }

    #[test]
    fn a_target_that_answers_slowly_uses_up_its_allowance() {
        let slow = CallTarget::Device(u64::MAX - 2);
        let calls = (ALLOWANCE.as_millis() / SLICE.as_millis()) as usize;
        thread::scope(|scope| {
            for _ in 0..=calls {
                scope.spawn(|| {
                    run(slow.clone(), || {
                        thread::sleep(SLICE);
                        Ok(())
                    })
                });
            }
        });
        assert!(run(slow, || Ok(())).is_err());
    }
}
