//! The page's own tables of frames and stacks. They hold only what has weight, from the trace and its baseline alike.

use std::collections::HashMap;

use indexmap::IndexSet;
use serde::Serialize;

use crate::analysis::{CodeKind, FrameId, StackId, StackTable, Trace};
use crate::export::profile::Entry;
use crate::model::printable;
use crate::symbols::ManagedName;

/// In the order of `COLOURS` in the script.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Colour {
    Own,
    Managed,
    Jit,
    Gc,
    Native,
    Kernel,
    Label,
}

/// A frame as the page shows it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageFrame {
    pub name: String,
    pub module: String,
    pub colour: Colour,
    pub is_own: bool,
}

/// Frames and stacks under the page's numbers.
#[derive(Default)]
pub struct Tables {
    pub frames: IndexSet<PageFrame>,
    /// By frame.
    pub namespaces: HashMap<usize, String>,
    pub stacks: StackTable<usize>,
    /// A process is known by its name alone, since its PID differs between two traces.
    pub roots_by_name: bool,
}

impl Tables {
    /// Takes in the stacks of these entries. Returns the page's stack for each of the trace's.
    pub fn adopt<'a>(&mut self, trace: &Trace, entries: impl Iterator<Item = &'a Entry>) -> Vec<StackId> {
        let mut uses = vec![0; trace.stacks.id_count()];
        for entry in entries {
            uses[entry.site.stack.index()] = 1;
        }
        trace.stacks.accumulate(&mut uses);

        let process_names: HashMap<_, _> = trace.processes.iter().map(|it| (it.label(), it.name())).collect();
        let mut frame_numbers = vec![None; trace.frames.len()];
        let mut adopted = vec![StackId::EMPTY; uses.len()];
        for (stack, caller, frame) in trace.stacks.iter().filter(|(stack, ..)| uses[stack.index()] > 0) {
            adopted[stack.index()] = if caller == StackId::EMPTY {
                let label = &trace.frame(frame).name;
                self.root(label, process_names.get(label).copied().unwrap_or(label))
            } else {
                let number = *frame_numbers[frame.0 as usize].get_or_insert_with(|| self.adopt_frame(trace, frame));
                self.stacks.push(adopted[caller.index()], number)
            };
        }
        adopted
    }

    /// A process's stack of one frame.
    pub fn root(&mut self, label: &str, name: &str) -> StackId {
        let name = printable(if self.roots_by_name { name } else { label }).into_owned();
        let frame = PageFrame { name, module: String::new(), colour: Colour::Label, is_own: false };
        self.stacks.push(StackId::EMPTY, self.frames.insert_full(frame).0)
    }

    fn adopt_frame(&mut self, trace: &Trace, id: FrameId) -> usize {
        let frame = trace.frame(id);
        let colour = match frame.kind {
            CodeKind::Managed | CodeKind::Native if frame.is_own => Colour::Own,
            CodeKind::Managed => Colour::Managed,
            CodeKind::Native => Colour::Native,
            CodeKind::Jit => Colour::Jit,
            CodeKind::Gc => Colour::Gc,
            CodeKind::Kernel => Colour::Kernel,
            CodeKind::Label => Colour::Label,
        };
        let [name, module] = [&frame.name, &frame.module].map(|text| printable(text).into_owned());
        let (number, _) = self.frames.insert_full(PageFrame { name, module, colour, is_own: frame.is_own });
        let parsed = ManagedName::parse(trace.full_name(id)).filter(|name| name.short == frame.name);
        if let Some(ManagedName { namespace, .. }) = parsed.filter(|name| !name.namespace.is_empty()) {
            self.namespaces.insert(number, printable(&namespace).into_owned());
        }
        number
    }

    /// For each stack, its colour in the timeline: the JIT's or the GC's if one is at work, else its last code's.
    pub fn stack_colours(&self) -> Vec<Colour> {
        let mut colours = vec![Colour::Label; self.stacks.id_count()];
        for (stack, caller, frame) in self.stacks.iter() {
            colours[stack.index()] = match (colours[caller.index()], self.frames[frame].colour) {
                (of_caller, Colour::Label) => of_caller,
                (at_work @ (Colour::Jit | Colour::Gc), Colour::Native | Colour::Kernel) => at_work,
                (_, own) => own,
            };
        }
        colours
    }
}
