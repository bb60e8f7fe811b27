//! Fetches debug files on a thread of its own, so that no server can delay a recording.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use rustc_hash::FxHashSet;

use super::SymbolServers;
use crate::model::FetchProblem;

const MAX_WAITING: usize = 256;
/// Beyond this many, the builds that were asked for are forgotten, and may be asked for again.
const MAX_REMEMBERED: usize = 16_384;

/// Takes build ids, and later tells which of them now have a debug file in the cache.
pub struct DebugFetcher {
    asked: FxHashSet<String>,
    wanted: SyncSender<String>,
    finished: Receiver<Result<String, FetchProblem>>,
}

impl DebugFetcher {
    /// The thread is not waited for: a download that is under way when the recording ends is given up.
    pub fn start(mut servers: SymbolServers) -> io::Result<DebugFetcher> {
        let (wanted, build_ids) = mpsc::sync_channel::<String>(MAX_WAITING);
        let (results, finished) = mpsc::channel();
        thread::Builder::new().name("ucollect-fetch".into()).spawn(move || {
            for build_id in build_ids {
                let mut problems = Vec::new();
                let file = servers.debug_file(&build_id, &mut |_, _| {}, &mut problems);
                let fetched = file.map(|_| Ok(build_id));
                for result in problems.into_iter().map(Err).chain(fetched) {
                    if results.send(result).is_err() {
                        return;
                    }
                }
            }
        })?;
        Ok(DebugFetcher { asked: FxHashSet::default(), wanted, finished })
    }

    /// Asks for a build's debug file, once. It never waits: when the queue is full, a later call asks.
    pub fn request(&mut self, build_id: &str) {
        if self.asked.len() >= MAX_REMEMBERED {
            self.asked.clear();
        }
        if !self.asked.contains(build_id) && self.wanted.try_send(build_id.to_owned()).is_ok() {
            self.asked.insert(build_id.to_owned());
        }
    }

    /// The build ids whose files have arrived since the last call, and what went wrong meanwhile.
    pub fn take_finished(&self) -> Vec<Result<String, FetchProblem>> {
        self.finished.try_iter().collect()
    }
}
