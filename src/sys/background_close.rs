//! Closes files on other threads, since FUSE and NFS wait for their server even for that.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A device with this many files waiting to be closed gets no new ones opened.
const QUEUE_LENGTH: usize = 64;
/// A device that hangs keeps its thread.
const MAX_THREADS: usize = 64;

/// Whatever closes a file when it is dropped.
type Closable = Box<dyn Send>;

/// A device is listed for as long as a thread closes its files, or waits to be started.
static QUEUES: Mutex<BTreeMap<u64, Queue>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Queue {
    files: Vec<Closable>,
    has_thread: bool,
}

fn queues() -> MutexGuard<'static, BTreeMap<u64, Queue>> {
    QUEUES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Never waits. Each device has one thread at most.
pub fn close(device: u64, file: Closable) {
    let mut queues = queues();
    let threads = queues.values().filter(|queue| queue.has_thread).count();
    let queue = queues.entry(device).or_default();
    queue.files.push(file);
    if !queue.has_thread && threads < MAX_THREADS {
        let thread = std::thread::Builder::new().name("ucollect-close".into());
        queue.has_thread = thread.spawn(move || close_all(device)).is_ok();
    }
}

/// Whether the device has stopped closing files, so that opening more would only use up descriptors.
pub fn is_backed_up(device: u64) -> bool {
    queues().get(&device).is_some_and(|queue| queue.files.len() >= QUEUE_LENGTH)
}

fn close_all(mut device: u64) {
    loop {
        let mut queues = queues();
        if let Some(file) = queues.get_mut(&device).and_then(|queue| queue.files.pop()) {
            drop(queues);
            drop(file);
            continue;
        }
        queues.remove(&device);
        let Some((&waiting, queue)) = queues.iter_mut().find(|(_, queue)| !queue.has_thread) else { return };
        queue.has_thread = true;
        device = waiting;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Arc, mpsc};
    use std::thread::{self, ThreadId};

    use super::*;

    /// Its close hangs for as long as `gate` is locked.
    struct HungFile {
        gate: Arc<Mutex<()>>,
        closed_by: mpsc::Sender<ThreadId>,
    }

    impl Drop for HungFile {
        fn drop(&mut self) {
            drop(self.gate.lock());
            self.closed_by.send(thread::current().id()).unwrap();
        }
    }

    #[test]
    fn a_server_that_hangs_on_close_keeps_one_thread_and_is_given_up_until_it_answers() {
        let (device, other) = (u64::MAX - 10, u64::MAX - 11);
        let gate = Arc::new(Mutex::new(()));
        let (closed_by, closers) = mpsc::channel();
        let hang = gate.lock().unwrap();
        for _ in 0..200 {
            close(device, Box::new(HungFile { gate: gate.clone(), closed_by: closed_by.clone() }));
        }
        assert!(is_backed_up(device));

        close(other, Box::new(HungFile { gate: Arc::default(), closed_by }));
        closers.recv().unwrap();
        drop(hang);
        assert_eq!(closers.iter().collect::<HashSet<_>>().len(), 1);
        assert!(!is_backed_up(device));
    }
}
