//! Starts and stops the live sessions of one process. Each stream is read by a thread of its own.

use std::sync::Arc;
use std::thread::Scope;
use std::time::Duration;

use super::command::RuntimeCommand;
use super::free_memory::Buffers;
use super::link::Link;
use super::route::Route;
use super::shared::Shared;
use super::stream::{self, Content};
use super::threads::{lock, thread};
use crate::dotnet::code_events::{CODE_EVENT_IDS, CODE_KEYWORDS, JITTING_STARTED};
use crate::dotnet::ipc::{IpcError, StreamRequest};
use crate::dotnet::request_events::following_schema;
use crate::dotnet::{CLR_PROVIDER, Client, Level, Provider, Session, request_providers};
use crate::model::{Activity, Cause, Missing, RuntimeProblem};
use crate::record::{Event, RawStack, Record, RecordKind};
use crate::sys::clock;

/// A Meter announces its instruments at once, unless the application was built without Meters.
const METER_ANSWER_TIME: Duration = Duration::from_secs(2);
/// How often a rest is looked at, to see whether it is over.
const REST_STEP: Duration = Duration::from_millis(500);
/// For each CPU. Beyond it, the profile can take a tenth of them.
const COSTLY_REQUESTS_A_SECOND: f64 = 4000.0;

/// The sessions that are open in one process.
pub struct Sessions<'scope, 'env> {
    client: &'env Client,
    buffers: Buffers,
    shared: &'env Shared,
    link: &'env Link,
    scope: &'scope Scope<'scope, 'env>,
    /// Oldest first.
    lasting: Vec<Arc<Session>>,
    meters: Option<Arc<Session>>,
    /// Those of the spell of following, while there is one.
    steps: Vec<Arc<Session>>,
    /// The EventSources that have been left to a Meter so far.
    spared: Vec<Provider>,
    failures: Vec<(Missing, IpcError)>,
}

impl<'scope, 'env> Sessions<'scope, 'env> {
    pub fn new(
        client: &'env Client,
        mut buffers: Buffers,
        shared: &'env Shared,
        link: &'env Link,
        scope: &'scope Scope<'scope, 'env>,
    ) -> Sessions<'scope, 'env> {
        if let Some(bytes) = shared.options.runtime_buffer_bytes {
            buffers.events_mib = u32::try_from(bytes.div_ceil(1 << 20)).unwrap_or(u32::MAX).max(1);
            buffers.requests_mib = buffers.events_mib;
        }
        Sessions {
            client,
            buffers,
            shared,
            link,
            scope,
            lasting: Vec::new(),
            meters: None,
            steps: Vec::new(),
            spared: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// Returns whether the runtime has yet to finish starting.
    pub fn start_names(&mut self) -> Result<bool, IpcError> {
        let mut ids = CODE_EVENT_IDS.to_vec();
        ids.extend(self.shared.options.selection.adds_compile_starts.then_some(JITTING_STARTED));
        let providers = vec![Provider::new(CLR_PROVIDER, CODE_KEYWORDS, Level::VERBOSE).with_only_events(&ids)];
        let session = self.open(Content::Names, &providers)?;
        let is_starting = self.client.is_starting(&session)?;
        self.lasting.push(self.read_in_background(session, Content::Names, providers));
        Ok(is_starting)
    }

    /// Starts all that the recording's providers need.
    pub fn start_events(&mut self) {
        let router = &self.shared.router;
        let mut route = router.route_for(self.client.info());
        if route == Route::UserEvents {
            match router.start_user_events(self.client, self.link.pid) {
                Ok(session) => self.lasting.push(Arc::new(session)),
                Err(_) => route = Route::Socket("user_events session refused".into()),
            }
            self.link.heard();
        }
        if let (Route::Socket(reason), true) = (&route, router.insists_on_user_events()) {
            self.shared.totals.miss(self.link, Missing::Events, Cause::NoUserEvents(reason.clone()));
            return self.shared.totals.count_route(Route::NamesOnly);
        }
        let missing = if route == Route::UserEvents { Missing::StreamedEvents } else { Missing::Events };
        self.start_lasting(Content::Events, router.streamed_on(&route).to_vec(), missing);
        if self.failures.iter().any(|(missing, _)| *missing == Missing::Events) {
            return self.shared.totals.count_route(Route::NamesOnly);
        }
        self.shared.totals.count_route(route);
        self.start_counters();
        if self.shared.options.selection.follows_requests {
            self.follow();
        }
        self.start_lasting(Content::Requests, Vec::from_iter(router.requests.clone()), Missing::Requests);
    }

    fn start_counters(&mut self) {
        let router = &self.shared.router;
        self.spared = self.shared.options.selection.counters.superseded_sources(self.client.info().major_version());
        self.spared.retain(|source| router.spare_sources.contains(source));
        let needed = router.spare_sources.iter().filter(|source| !self.spared.contains(source)).cloned().collect();
        self.start_lasting(Content::Counters, needed, Missing::Counters);
        self.meters = self.start(Content::Counters, Vec::from_iter(router.meters.clone()), Missing::Meters);
        if !self.spared.is_empty() {
            self.link.send_after(METER_ANSWER_TIME, RuntimeCommand::ReplaceSilentMeters);
        }
    }

    /// Carries out a command about sessions.
    pub fn obey(&mut self, command: RuntimeCommand) {
        match command {
            RuntimeCommand::JoinMeters => self.join_meters(),
            RuntimeCommand::ReplaceSilentMeters if !self.link.has_meters() => {
                let spared = std::mem::take(&mut self.spared);
                self.start_lasting(Content::Counters, spared, Missing::Counters);
            }
            RuntimeCommand::Follow => self.follow_if_due(),
            RuntimeCommand::StopFollowing => self.stop_following(),
            _ => {}
        }
    }

    /// What could not be started since the last call.
    pub fn take_failures(&mut self) -> Vec<(Missing, IpcError)> {
        std::mem::take(&mut self.failures)
    }

    /// The session for names goes last, as it explains the stacks of the others.
    pub fn stop_all(&self) {
        for session in self.steps.iter().chain(&self.meters).chain(self.lasting.iter().rev()) {
            self.stop(session);
        }
    }

    fn join_meters(&mut self) {
        let Some(refused) = self.meters.take() else { return };
        self.stop(&refused);
        let request = self.shared.options.selection.counters.meters_at_any_settings();
        // Not kept as `meters`, so that a runtime which refuses again cannot keep us at this.
        self.start_lasting(Content::Counters, Vec::from_iter(request), Missing::Meters);
        self.shared.totals.note(self.link, RuntimeProblem::SharedMeterSettings);
    }

    fn follow_if_due(&mut self) {
        let rest = lock(&self.link.step_budget).rest_so_far(clock::now());
        if rest.requests_a_second > COSTLY_REQUESTS_A_SECOND * self.shared.options.cpus as f64 {
            self.shared.totals.note(self.link, RuntimeProblem::CostlyCounting);
        }
        if rest.is_over {
            self.follow();
        } else {
            self.link.send_after(REST_STEP, RuntimeCommand::Follow);
        }
    }

    fn follow(&mut self) {
        let Some(steps) = self.start(Content::Steps, request_providers::steps(), Missing::RequestSteps) else { return };
        let Some(tasks) = self.start(Content::Tasks, request_providers::tasks(), Missing::RequestSteps) else {
            return self.stop(&steps);
        };
        self.steps = vec![tasks, steps];
        lock(&self.link.step_budget).begin_spell(clock::now());
        self.mark_following(true);
    }

    fn stop_following(&mut self) {
        if self.steps.is_empty() {
            return;
        }
        self.mark_following(false);
        for session in std::mem::take(&mut self.steps) {
            self.stop(&session);
        }
        lock(&self.link.step_budget).end_spell(clock::now());
        self.link.send_after(REST_STEP, RuntimeCommand::Follow);
        self.shared.totals.note(self.link, RuntimeProblem::FollowedInPart);
    }

    fn mark_following(&self, is_following: bool) {
        let schema = Arc::new(following_schema(is_following));
        let event = Event { schema, payload: Vec::new(), activity: Activity::default(), stack: RawStack::default() };
        let record = Record::about(self.link.pid, clock::now(), RecordKind::Event(Box::new(event)));
        self.shared.inbox.post(&mut vec![record]);
    }

    fn start_lasting(&mut self, content: Content, providers: Vec<Provider>, missing: Missing) {
        let session = self.start(content, providers, missing);
        self.lasting.extend(session);
    }

    /// `None` if there are no providers, or if it fails, which leaves us without what is `missing`.
    fn start(&mut self, content: Content, providers: Vec<Provider>, missing: Missing) -> Option<Arc<Session>> {
        if providers.is_empty() {
            return None;
        }
        match self.open(content, &providers) {
            Ok(session) => Some(self.read_in_background(session, content, providers)),
            Err(error) => {
                self.failures.push((missing, error));
                None
            }
        }
    }

    fn open(&self, content: Content, providers: &[Provider]) -> Result<Session, IpcError> {
        let buffer_mib = match content {
            Content::Names | Content::Rundown => self.buffers.names_mib,
            Content::Events => self.buffers.events_mib,
            Content::Requests => self.buffers.requests_mib,
            Content::Tasks | Content::Steps => self.buffers.requests_mib.div_ceil(2),
            Content::Counters => self.buffers.counters_mib,
        };
        let request = StreamRequest { providers, buffer_mib, with_stacks: content.has_stacks(), with_rundown: false };
        let session = self.client.start_stream(&request)?;
        self.link.heard();
        Ok(session)
    }

    fn read_in_background(&self, session: Session, content: Content, providers: Vec<Provider>) -> Arc<Session> {
        let session = Arc::new(session);
        let stream = session.clone();
        let Sessions { shared, link, .. } = *self;
        let read = move || stream::read_live(&stream, content, &providers, shared, link);
        if let Err(error) = thread("ucollect-stream").spawn_scoped(self.scope, read) {
            session.abandon();
            shared.totals.miss(link, Missing::NamesAndEvents, Cause::NoThread(error.to_string()));
        }
        session
    }

    /// One at a time: the runtime would serve them so anyway, and each reply is a sign of life.
    fn stop(&self, session: &Session) {
        match self.client.stop(session).and_then(|stopping| stopping.wait()) {
            Ok(()) => self.link.heard(),
            Err(_) => session.abandon(),
        }
    }
}
