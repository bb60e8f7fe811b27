//! The busiest processes of a trace, and their hot code.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Serialize;

use super::cpu::sampled_seconds;
use super::{method_name, percent, ranked, sum};
use crate::analysis::trace::{Process, Row, Sample};
use crate::analysis::{CodeKind, Trace};

/// Smaller processes of one name are shown as one, since a build or a script starts thousands.
const OWN_ROW_PERCENT: f64 = 5.0;
const MIN_GROUP_SIZE: usize = 3;

/// The tables of the summary view.
#[derive(Serialize)]
pub struct Summary<'a> {
    pub samples: u64,
    pub sampled_seconds: f64,
    /// How many of all the samples' processes or groups there are, listed or not.
    pub process_count: usize,
    pub processes: Vec<Busy<'a>>,
}

/// A process, or several small ones of one name.
#[derive(Serialize)]
pub struct Busy<'a> {
    pub name: &'a str,
    pub pids: Vec<u32>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub host: &'a str,
    pub container: &'a str,
    pub samples: u64,
    pub sampled_seconds: f64,
    pub percent: f64,
    pub split_percent: Split,
    /// Each sample goes to the application's method that is nearest to its leaf.
    pub own_code: Vec<Share<'a>>,
    /// Then `own_code` has the most telling frames of the libraries that it is made of.
    pub lacks_own_code: bool,
    pub hottest: Vec<Share<'a>>,
}

/// Where a process's samples fall, in percent.
#[derive(Serialize)]
pub struct Split {
    pub managed: f64,
    pub jit: f64,
    pub gc: f64,
    pub native: f64,
    pub kernel: f64,
}

/// The samples of one method.
#[derive(Serialize)]
pub struct Share<'a> {
    pub name: Cow<'a, str>,
    pub samples: u64,
    /// Of its process.
    pub percent: f64,
}

pub fn summary(trace: &Trace, top: usize) -> Summary<'_> {
    let samples = sum(&trace.samples).count;
    let groups = groups(trace, samples);
    Summary {
        samples,
        sampled_seconds: sampled_seconds(trace, samples),
        process_count: groups.len(),
        processes: groups.iter().take(top).map(|group| busy(trace, group, samples, top)).collect(),
    }
}

/// The processes of one row, and their samples.
#[derive(Default)]
struct Group<'a> {
    members: Vec<&'a Process>,
    rows: Vec<&'a Row<Sample>>,
    samples: u64,
}

/// The busiest first.
fn groups(trace: &Trace, all_samples: u64) -> Vec<Group<'_>> {
    let by_process = ranked(&trace.samples, |row| row.site.process as usize);
    let small_name = |process: usize, samples: u64| {
        (percent(samples, all_samples) < OWN_ROW_PERCENT).then(|| trace.processes[process].name())
    };
    let mut small_counts = HashMap::<&str, usize>::new();
    for name in by_process.iter().filter_map(|&(process, total)| small_name(process, total.count)) {
        *small_counts.entry(name).or_default() += 1;
    }
    let mut groups = Vec::<Group>::new();
    let mut by_name = HashMap::new();
    let mut group_of = vec![0; trace.processes.len()];
    for (process, total) in by_process {
        let shared_name = small_name(process, total.count).filter(|name| small_counts[name] >= MIN_GROUP_SIZE);
        let index = shared_name.map_or(groups.len(), |name| *by_name.entry(name).or_insert(groups.len()));
        groups.resize_with(groups.len().max(index + 1), Group::default);
        groups[index].members.push(&trace.processes[process]);
        groups[index].samples += total.count;
        group_of[process] = index;
    }
    for row in &trace.samples {
        groups[group_of[row.site.process as usize]].rows.push(row);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.samples));
    groups
}

fn busy<'a>(trace: &'a Trace, group: &Group<'a>, all_samples: u64, top: usize) -> Busy<'a> {
    let rows = || group.rows.iter().copied();
    let share = |name, samples| Share { name, samples, percent: percent(samples, group.samples) };
    let of_kind = |kind| percent(sum(rows().filter(|row| row.detail.kind == kind)).count, group.samples);

    let own = ranked(rows().filter(|row| row.site.own.is_some()), |row| row.site.own);
    // Without symbols each address would be a row of its own, and none of them would look hot.
    let leaves = ranked(rows(), |row| {
        let leaf = trace.leaf(row.site.stack).map(|leaf| trace.frame(leaf));
        leaf.map(|leaf| if leaf.is_named { (true, leaf.name.as_str()) } else { (false, leaf.module.as_str()) })
    });
    let leaf_name = |leaf| match leaf {
        Some((true, name)) => Cow::Borrowed(name),
        Some((false, module)) => format!("{module} (no symbols)").into(),
        None => "(no stack)".into(),
    };
    Busy {
        name: group.members[0].name(),
        pids: group.members.iter().map(|process| process.pid).collect(),
        host: if let [process] = group.members[..] { &process.host } else { "" },
        container: if let [process] = group.members[..] { &process.container } else { "" },
        samples: group.samples,
        sampled_seconds: sampled_seconds(trace, group.samples),
        percent: percent(group.samples, all_samples),
        split_percent: Split {
            managed: of_kind(CodeKind::Managed),
            jit: of_kind(CodeKind::Jit),
            gc: of_kind(CodeKind::Gc),
            native: of_kind(CodeKind::Native),
            kernel: of_kind(CodeKind::Kernel),
        },
        own_code: own
            .into_iter()
            .take(top)
            .map(|(own, total)| share(method_name(trace, own).into(), total.count))
            .collect(),
        lacks_own_code: group.members.iter().any(|process| process.lacks_own_code),
        hottest: leaves.into_iter().take(top).map(|(leaf, total)| share(leaf_name(leaf), total.count)).collect(),
    }
}
