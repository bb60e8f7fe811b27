//! Finds the process with the most samples, and the method of its own that most of them were under.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::model::Pid;
use crate::symbols::{is_framework_function, is_framework_module, short_name};

const MAX_OWN_METHODS: usize = 2048;

/// The process that had the most samples.
#[derive(Debug, Clone)]
pub struct Busiest {
    pub pid: Pid,
    pub name: String,
    pub samples: u64,
    /// The application's own method that most of them were in, with what it calls.
    pub method: Option<String>,
}

/// One process's samples, by the innermost of the application's own methods.
#[derive(Default)]
pub struct MethodSamples {
    samples: u64,
    by_method: IndexMap<String, u64, FxBuildHasher>,
}

impl MethodSamples {
    /// The tag for the method's frames: zero if it is the platform's, or there are too many.
    pub fn tag(&mut self, module: &str, full_name: &str) -> u16 {
        if is_framework_module(module) || is_framework_function(full_name) {
            return 0;
        }
        let name = short_name(full_name);
        if self.by_method.len() < MAX_OWN_METHODS {
            self.by_method.entry(name.clone()).or_default();
        }
        self.by_method.get_index_of(&name).map_or(0, |index| index as u16 + 1)
    }

    #[inline]
    pub fn add_sample(&mut self, tag: u16) {
        self.samples += 1;
        if let Some((_, samples)) = self.by_method.get_index_mut(usize::from(tag).wrapping_sub(1)) {
            *samples += 1;
        }
    }

    /// Makes this process the busiest, if it has more samples.
    pub fn compete(&self, pid: Pid, name: &str, busiest: &mut Option<Busiest>) {
        if self.samples <= busiest.as_ref().map_or(0, |busiest| busiest.samples) {
            return;
        }
        let top = self.by_method.iter().max_by_key(|&(_, samples)| samples);
        let method = top.filter(|&(_, samples)| samples * 4 >= self.samples).map(|(name, _)| name.clone());
        *busiest = Some(Busiest { pid, name: name.to_owned(), samples: self.samples, method });
    }
}
