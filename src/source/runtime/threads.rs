//! The threads that talk to runtimes, and how long they are waited for.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A process that has said nothing for this long is not waited for.
pub const SILENCE: Duration = Duration::from_secs(2);

/// There are several for each process, so their stacks are small.
pub fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.to_owned()).stack_size(512 << 10)
}

/// A panic on one process's thread must not cost the others their recording.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
