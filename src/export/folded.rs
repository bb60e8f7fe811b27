//! Folded stacks: a line for each stack, with `;` between its frames and its weight at the end.

use std::io::{self, Write};

use super::profile::{Measure, Profile};
use crate::model::printable;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let trace = &profile.trace;
    let names: Vec<_> = trace.frames.iter().map(|frame| printable(&frame.name).replace(';', ":")).collect();
    let mut path = Vec::new();
    for (stack, weight) in profile.by_stack() {
        path.clear();
        path.extend(trace.stacks.frames(stack).map(|frame| names[frame.0 as usize].as_str()));
        path.reverse();
        // Flame graph tools expect microseconds of off-CPU time.
        let weight = if profile.measure == Measure::Blocked { weight.div_ceil(1000) } else { weight };
        writeln!(out, "{} {weight}", path.join(";"))?;
    }
    Ok(())
}
