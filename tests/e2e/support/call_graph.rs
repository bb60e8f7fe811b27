//! Judges stacks against what a workload's source says they can be.

use std::collections::{HashMap, HashSet};

use super::{Events, Stack, is_cut};

/// Chains of calls, such as `main > sort ... compare`: `>` is a direct call, and `...` goes through other code.
pub struct CallGraph {
    chains: Vec<Vec<String>>,
    /// Whether the call from one function to another is always direct.
    calls: HashMap<(String, String), bool>,
    functions: HashSet<String>,
    /// What the names of managed methods start with.
    prefixes: &'static [&'static str],
}

impl CallGraph {
    /// Each of `common` must be seen whole. Each of `rare` may be. A chain may start in the middle of an earlier one.
    pub fn new(prefixes: &'static [&'static str], common: &[&str], rare: &[&str]) -> CallGraph {
        let mut graph = CallGraph { chains: Vec::new(), calls: HashMap::new(), functions: HashSet::new(), prefixes };
        for chain in common.iter().chain(rare) {
            let words: Vec<_> = chain.split(' ').map(String::from).collect();
            for call in words.windows(3).step_by(2) {
                *graph.calls.entry((call[0].clone(), call[2].clone())).or_insert(true) &= call[1] == ">";
            }
            graph.functions.extend(words.iter().step_by(2).cloned());
            graph.chains.push(words.into_iter().step_by(2).collect());
        }
        graph.chains.truncate(common.len());
        graph
    }

    /// The frames of the workload's own functions, with their depths.
    pub fn own_frames<'a>(&self, stack: &'a Stack) -> Vec<(usize, &'a str)> {
        let function = |frame: &'a String| {
            let name = frame.split_once('!')?.1.split('(').next()?;
            let name = self.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
            self.functions.contains(name).then_some(name)
        };
        stack.iter().enumerate().filter_map(|(depth, frame)| Some((depth, function(frame)?))).collect()
    }

    fn allows(&self, stack: &Stack) -> bool {
        let frames = self.own_frames(stack);
        let is_rooted = frames.first().is_none_or(|first| first.1 == self.chains[0][0]) || is_cut(stack);
        let is_call = |pair: &[(usize, &str)]| {
            let is_direct = self.calls.get(&(pair[0].1.into(), pair[1].1.into()));
            is_direct.is_some_and(|is_direct| !is_direct || pair[0].0 + 1 == pair[1].0)
        };
        is_rooted && frames.windows(2).all(is_call)
    }

    #[track_caller]
    pub fn assert_no_wrong_frame(&self, samples: &Events) {
        samples.assert_percent("possible", |stack| self.allows(stack), 100.0..);
    }

    /// For a recording with too few samples to be sure of one in so short a function.
    pub fn without_requiring(mut self, leaf: &str) -> Self {
        for chain in &mut self.chains {
            chain.pop_if(|last| *last == leaf);
        }
        self
    }

    /// Asserts that no frame is wrong, that 99.5% of stacks are whole, and that every common chain is among them.
    #[track_caller]
    pub fn assert_exact(&self, samples: &Events) {
        self.assert_no_wrong_frame(samples);
        // These are cut on purpose, and emulation makes them many.
        let in_signal_switch = ["entering or leaving a signal handler"];
        samples.assert_share(&in_signal_switch, ..2.0);
        let samples = samples.filter(|sample| !sample.stack.through(&in_signal_switch));
        samples.assert_percent("whole", |stack| !is_cut(stack) && !self.own_frames(stack).is_empty(), 99.5..);
        for chain in &self.chains {
            let has_chain = |stack| {
                let mut frames = self.own_frames(stack).into_iter();
                chain.iter().all(|function| frames.any(|frame| frame.1 == function))
            };
            assert!(samples.iter().any(|sample| has_chain(&sample.stack)), "no sample in {chain:?}");
        }
    }

    /// Asserts that `recursive` is on the stack `depth` times whenever `bottom` is, unless the stack is marked as cut.
    #[track_caller]
    pub fn assert_depth(&self, samples: &Events, recursive: &str, bottom: &str, depth: usize) {
        let count = |stack: &Stack, name| self.own_frames(stack).iter().filter(|frame| frame.1 == name).count();
        let deepest = samples.filter(|sample| count(&sample.stack, bottom) == 1 && !is_cut(&sample.stack));
        deepest.assert_percent("as deep as the recursion", |stack| count(stack, recursive) == depth, 100.0..);
    }
}
