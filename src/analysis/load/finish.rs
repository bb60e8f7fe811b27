//! Names the stacks once all symbols are known, and puts the trace together.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use super::files::start_time;
use super::rows::RowMaker;
use super::{Loading, Totals};
use crate::analysis::address_resolver::Named;
use crate::analysis::classify::{FrameTable, Role};
use crate::analysis::debug_names::DebugNames;
use crate::analysis::frame::{CodeKind, Frame, module_name};
use crate::analysis::stack_facts::NamedStacks;
use crate::analysis::sums::Sums;
use crate::analysis::symbols::SymbolOwner;
use crate::analysis::trace::{SampleKind, Thread, Trace};

/// A process with less of its managed work in code of its own is a host, such as PowerShell.
const LEAST_OWN_SHARE: f64 = 0.1;

impl Loading<'_> {
    pub fn finish(mut self) -> Trace {
        let mut frames = FrameTable::new(self.options.is_raw, self.options.has_lines);
        let (roles, nameable_modules) = self.roles(&mut frames);
        let gc_frame =
            (!self.options.is_raw).then(|| frames.intern(Frame::label("[garbage collection]", CodeKind::Gc), ""));
        let (named, mut stacks) = NamedStacks::new(self.code.take_stacks(), &roles, &frames);
        self.describe_processes(&named);
        self.name_jit_modules();
        for thread in &mut self.table.threads {
            thread.last_wait = thread.last_wait.map(|stack| named.shown(stack));
        }
        let is_selected = self.selected_threads();
        let event_counts = self.event_counts(&is_selected);
        let start_events = self.start_events();

        let (processes, threads, totals) = (self.table.processes, self.table.threads, self.totals);
        let maker = RowMaker { stacks: &named, processes: &processes, threads: &threads, is_selected: &is_selected };
        let (sample_kind, samples, period) = if totals.cpu_samples.is_empty() && !totals.thread_samples.is_empty() {
            (SampleKind::ThreadTime, totals.thread_samples, measured_period(&threads))
        } else {
            (SampleKind::Cpu, totals.cpu_samples, self.files.sample_period)
        };
        let samples = maker.samples(samples, &mut stacks, gc_frame);
        let backlog_samples = maker.managed_rows(totals.backlog_samples);
        let waits = maker.waits(totals.waits);
        let allocations = maker.allocations(totals.allocations);
        let exceptions = maker.managed_rows(totals.exceptions);
        let contentions = maker.managed_rows(totals.contentions);
        let lock_holding = maker.managed_rows(totals.lock_holding);
        let gc_triggers = maker.managed_rows(totals.gc_triggers);
        let operations = maker.managed_rows(totals.operations);
        let length = self.files.last_time;
        let requests = self.requests.finish(&named, length.min(self.window.end));
        let (frames, full_names) = frames.into_parts();
        Trace {
            is_raw: self.options.is_raw,
            sample_kind,
            sample_period: period.unwrap_or(self.file.sample_period).max(1),
            started: start_time(&self.files.first_header.unwrap_or_default()),
            speaks_clock_time: false,
            is_excerpt: false,
            length,
            window: self.window.start..self.window.end.min(length).max(self.window.start),
            covered: self.chosen.intersection(&self.files.recorded),
            chosen: self.chosen,
            missing_start: self.options.filter.during.clone().filter(|_| !self.has_seen_start),
            start_events,
            slice_length: self.slice_length,
            samples,
            backlog_samples,
            waits,
            allocations,
            exceptions,
            contentions,
            lock_holding,
            gc_triggers,
            operations,
            requests,
            processes,
            threads,
            frames,
            full_names,
            nameable_modules,
            stacks,
            texts: self.texts.into_vec(),
            event_counts,
            integrity: self.integrity,
        }
    }

    /// The role of each place, and the modules whose debug files would name more of them.
    fn roles(&self, frames: &mut FrameTable) -> (Vec<Role>, BTreeSet<String>) {
        let label = |process: usize| self.table.processes[process].label();
        let mut roles = Vec::new();
        let mut nameable_modules = BTreeSet::new();
        let mut debug_names = DebugNames::new(self.options.find_debug_file.clone());
        for place in self.code.named_places() {
            if let Named::Offset { path, offset, is_kernel, identity: Some(identity) } = place {
                if let Some(name) = &debug_names.function_at(path, identity, offset) {
                    roles.push(frames.role(&Named::Symbol { name, path, is_kernel, is_managed: false }, label));
                    continue;
                }
                nameable_modules.insert(module_name(path).to_owned());
            }
            roles.push(frames.role(&place, label));
        }
        (roles, nameable_modules)
    }

    fn describe_processes(&mut self, stacks: &NamedStacks<'_>) {
        let (filter, threads) = (&self.options.filter, &self.table.threads);
        let shares = own_shares(&self.totals, threads, self.table.processes.len(), stacks);
        for (index, process) in self.table.processes.iter_mut().enumerate() {
            process.is_selected = filter.admits_process(process);
            process.is_collector &= !filter.chooses_processes();
            process.lacks_own_code = (shares[index].own as f64) < LEAST_OWN_SHARE * shares[index].managed as f64;
            let vanished = process.exited.filter(|&time| self.chosen.contains(time));
            let is_main = |thread: usize| threads[thread].tid == process.pid;
            process.ending = self.last_moments.ending(index, vanished, is_main, stacks);
            process.start_pause.name_method(stacks);
        }
    }

    /// No event names a module that was loaded before the recording, but the symbol of a sampled method does.
    fn name_jit_modules(&mut self) {
        let mut unnamed = BTreeMap::new();
        for (index, process) in self.table.processes.iter().enumerate() {
            for method in process.jit.slowest.iter().filter(|it| !process.jit.module_paths.contains_key(&it.module)) {
                unnamed.insert(&*method.name, (index, method.module));
            }
        }
        let found = self.code.table.symbols.iter().filter_map(|symbol| match &symbol.owner {
            SymbolOwner::File { path, .. } if !path.starts_with(['[', '(']) => {
                Some((*unnamed.get(&*symbol.name)?, path))
            }
            _ => None,
        });
        for ((process, module), path) in Vec::from_iter(found) {
            self.table.processes[process].jit.module_paths.insert(module, path.to_string());
        }
    }

    fn selected_threads(&self) -> Vec<bool> {
        let is_selected = |thread: &Thread| {
            self.table.processes[thread.process].is_selected && self.options.filter.admits_thread(thread)
        };
        self.table.threads.iter().map(is_selected).collect()
    }

    fn event_counts(&self, is_selected: &[bool]) -> BTreeMap<(String, String), u64> {
        let mut counts = BTreeMap::new();
        for (&(thread, type_index), count) in &self.totals.events {
            if let Some(handling) =
                self.handlings[type_index as usize].as_ref().filter(|_| is_selected[thread as usize])
            {
                let event_type = &handling.event_type;
                *counts.entry((event_type.provider().to_owned(), event_type.name.clone())).or_default() += count;
            }
        }
        counts
    }

    /// The application's come first, since the runtime has many.
    fn start_events(&self) -> Vec<String> {
        let types = self.handlings.iter().flatten().map(|handling| &handling.event_type);
        let starts = types.filter_map(|event_type| {
            let name = event_type.name.strip_suffix("Start")?.trim_end_matches('/');
            Some((event_type.provider().starts_with("Microsoft-Windows-"), name.to_owned()))
        });
        BTreeSet::from_iter(starts).into_iter().map(|(_, name)| name).collect()
    }
}

/// How many of a process's events have managed frames, and how many of those have one of its own.
#[derive(Default, Clone, Copy)]
struct OwnShare {
    managed: u64,
    own: u64,
}

/// By process. Waits are left out, since most are of idle threads.
fn own_shares(totals: &Totals, threads: &[Thread], processes: usize, stacks: &NamedStacks<'_>) -> Vec<OwnShare> {
    fn add<T: Copy + Eq + Hash>(shares: &mut [OwnShare], sums: &Sums<T>, threads: &[Thread], stacks: &NamedStacks<'_>) {
        for (key, total) in sums.rows() {
            let (facts, share) = (stacks.facts(key.stack), &mut shares[threads[key.thread as usize].process]);
            if facts.shown_managed.is_some() && !stacks.is_idle(key.stack) {
                share.managed += total.count;
                share.own += if facts.own().is_some() { total.count } else { 0 };
            }
        }
    }
    let mut shares = vec![OwnShare::default(); processes];
    add(&mut shares, &totals.cpu_samples, threads, stacks);
    add(&mut shares, &totals.thread_samples, threads, stacks);
    add(&mut shares, &totals.allocations, threads, stacks);
    add(&mut shares, &totals.exceptions, threads, stacks);
    shares
}

/// The runtime's sampler claims a period of 1 ms, but sleeps for that long after each round.
fn measured_period(threads: &[Thread]) -> Option<u64> {
    let intervals = threads.iter().map(|thread| thread.sample_intervals).max_by_key(|intervals| intervals.count)?;
    intervals.amount.checked_div(intervals.count).filter(|&period| period > 0)
}
