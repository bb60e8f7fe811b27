//! What a recording is asked to do.

use std::path::PathBuf;
use std::time::Duration;

use super::attachment::Attachment;
use super::destination::OutputPlan;
use crate::dotnet::Selection;
use crate::network::SymbolServers;
use crate::output::push::PushOptions;
use crate::output::trigger::TriggerOptions;
use crate::source::runtime::{Rundown, Transport};
use crate::source::sampler::SamplerKind;
use crate::source::tracepoints::Tracepoint;
use crate::source::tracker::Targets;

/// Samples for each CPU second, unless the user says how many.
pub fn default_frequency(selection: &Selection) -> u32 {
    if selection.needs_few_samples { 199 } else { 999 }
}

/// The command line of a recording, checked and resolved.
pub struct RecordingOptions {
    pub targets: Targets,
    pub selection: Selection,
    pub tracepoints: Vec<Tracepoint>,
    pub sampler: SamplerKind,
    pub transport: Transport,
    pub frequency: u32,
    pub buffer_bytes: Option<usize>,
    pub runtime_buffer_bytes: Option<usize>,
    pub rundown: Rundown,
    pub symbol_dirs: Vec<PathBuf>,
    pub with_inlines: bool,
    pub duration: Option<Duration>,
    pub max_size: Option<u64>,
    pub rotate: Option<Duration>,
    /// `None` writes no file.
    pub output: Option<OutputPlan>,
    pub push: Option<PushOptions>,
    pub triggers: Option<TriggerOptions>,
    /// What is saved beside each capture.
    pub attachments: Vec<Attachment>,
    pub symbol_servers: Option<SymbolServers>,
    /// Only one moment's stacks are wanted, so neither new code nor vitals are followed.
    pub is_glance: bool,
    /// The options as they were given, for the file's header.
    pub options_text: String,
}

impl RecordingOptions {
    /// Records only what `selection` names, with no limits.
    pub fn new(targets: Targets, selection: Selection, output: OutputPlan) -> RecordingOptions {
        RecordingOptions {
            targets,
            frequency: default_frequency(&selection),
            selection,
            tracepoints: Vec::new(),
            sampler: SamplerKind::Auto,
            transport: Transport::Auto,
            buffer_bytes: None,
            runtime_buffer_bytes: None,
            rundown: Rundown::Auto,
            symbol_dirs: Vec::new(),
            with_inlines: false,
            duration: None,
            max_size: None,
            rotate: None,
            output: Some(output),
            push: None,
            triggers: None,
            attachments: Vec::new(),
            symbol_servers: None,
            is_glance: false,
            options_text: String::new(),
        }
    }
}
