//! What the threads of all processes share.

use std::sync::Arc;

use crate::model::Pid;
use crate::record::{Record, RecordKind, RuntimeChange};
use crate::source::inbox::Inbox;
use crate::sys::clock;

use super::last_code::LastCode;
use super::options::RuntimeOptions;
use super::router::Router;
use super::rundown_gate::RundownGate;
use super::totals::AttachTotals;
use super::user_events::RingReader;

/// The options of a recording, and where its records and notes go.
pub struct Shared {
    pub options: RuntimeOptions,
    pub router: Router,
    pub rundown_gate: RundownGate,
    pub last_code: LastCode,
    pub inbox: Inbox,
    pub totals: Arc<AttachTotals>,
}

impl Shared {
    /// Fails if user_events is insisted on and this host cannot give it.
    pub fn new(mut options: RuntimeOptions, inbox: Inbox) -> anyhow::Result<(Shared, Option<RingReader>)> {
        let totals = Arc::new(AttachTotals::new(inbox.clone()));
        let (router, ring_reader) = Router::prepare(&options, &inbox, &totals)?;
        let last_code = options.dying_threads.take().map(|dying| LastCode::start(dying, inbox.clone())).transpose()?;
        let last_code = last_code.unwrap_or_default();
        Ok((Shared { options, router, rundown_gate: RundownGate::default(), last_code, inbox, totals }, ring_reader))
    }

    pub fn post(&self, pid: Pid, change: RuntimeChange) {
        self.inbox.post(&mut vec![Record::about(pid, clock::now(), RecordKind::Runtime(change))]);
    }
}
