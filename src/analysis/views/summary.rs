//! What matters most in a trace: the busiest processes, their hot code, and what else stands out.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Serialize;

use super::blocked::{self, Starvation};
use super::cpu::sampled_seconds;
use super::{gc, method_name, percent, ranked, ratio, seconds, sum};
use crate::analysis::trace::{Process, Row, Sample};
use crate::analysis::waiting::WaitKind;
use crate::analysis::{CodeKind, Trace};

/// Smaller processes of one name are shown as one, since a build or a script starts thousands.
const OWN_ROW_PERCENT: f64 = 5.0;
const MIN_GROUP_SIZE: usize = 3;
const NOTABLE_PAUSE_PERCENT: f64 = 2.0;
const NOTABLE_PAUSE_MS: f64 = 50.0;
const NOTABLE_EXCEPTIONS_PER_SECOND: f64 = 10.0;
/// As a share of the trace's length.
const NOTABLE_WAITING: f64 = 0.05;

#[derive(Serialize)]
pub struct Summary<'a> {
    pub samples: u64,
    pub sampled_seconds: f64,
    /// How many of all the samples' processes or groups there are, listed or not.
    pub process_count: usize,
    pub processes: Vec<Busy<'a>>,
    pub findings: Vec<Finding<'a>>,
}

/// A process, or several small ones of one name.
#[derive(Serialize)]
pub struct Busy<'a> {
    pub name: &'a str,
    pub pids: Vec<u32>,
    pub container: &'a str,
    pub samples: u64,
    pub sampled_seconds: f64,
    pub percent: f64,
    pub split_percent: Split,
    /// Each sample goes to the application's method that is nearest to its leaf.
    pub own_code: Vec<Share<'a>>,
    pub hottest: Vec<Share<'a>>,
}

#[derive(Serialize)]
pub struct Split {
    pub managed: f64,
    pub jit: f64,
    pub gc: f64,
    pub native: f64,
    pub kernel: f64,
}

#[derive(Serialize)]
pub struct Share<'a> {
    pub name: Cow<'a, str>,
    pub samples: u64,
    /// Of its process.
    pub percent: f64,
}

#[derive(Serialize)]
pub struct Finding<'a> {
    pub pid: u32,
    pub process: &'a str,
    #[serde(flatten)]
    pub what: FindingKind<'a>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum FindingKind<'a> {
    Gc { collections: usize, pause_percent_of_trace: f64, longest_pause_ms: f64, commonest_reason: &'static str },
    Exceptions { count: u64, per_second: f64, commonest_type: &'a str, method: &'a str },
    Contention { count: u64, seconds: f64, method: &'a str },
    Blocked { wait: WaitKind, seconds: f64, method: &'a str },
    Starvation(Starvation<'a>),
}

pub fn summary(trace: &Trace, top: usize) -> Summary<'_> {
    let samples = sum(&trace.samples).count;
    let groups = groups(trace, samples);
    Summary {
        samples,
        sampled_seconds: sampled_seconds(trace, samples),
        process_count: groups.len(),
        processes: groups.iter().take(top).map(|group| busy(trace, group, samples, top)).collect(),
        findings: findings(trace),
    }
}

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
    let (mut groups, mut by_name, mut group_of) = (Vec::<Group>::new(), HashMap::new(), vec![0; trace.processes.len()]);
    for (process, total) in by_process {
        let shared_name = small_name(process, total.count).filter(|name| small_counts[name] >= MIN_GROUP_SIZE);
        let index = shared_name.map_or(groups.len(), |name| *by_name.entry(name).or_insert(groups.len()));
        groups.resize_with(groups.len().max(index + 1), Group::default);
        groups[index].members.push(&trace.processes[process]);
        groups[index].samples += total.count;
        group_of[process] = index;
    }
    trace.samples.iter().for_each(|row| groups[group_of[row.site.process as usize]].rows.push(row));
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
        hottest: leaves.into_iter().take(top).map(|(leaf, total)| share(leaf_name(leaf), total.count)).collect(),
    }
}

/// Of each kind, the worst process comes first.
fn findings(trace: &Trace) -> Vec<Finding<'_>> {
    let finding = |process: u32, what| {
        let process = &trace.processes[process as usize];
        Finding { pid: process.pid, process: process.name(), what }
    };
    let is_long = |nanoseconds| seconds(nanoseconds) >= NOTABLE_WAITING * trace.seconds();
    let mut found = Vec::new();

    for gc in gc::gc(trace, 0).processes {
        if gc.pause_percent_of_trace >= NOTABLE_PAUSE_PERCENT || gc.longest_pause_ms >= NOTABLE_PAUSE_MS {
            let what = FindingKind::Gc {
                collections: gc.collections,
                pause_percent_of_trace: gc.pause_percent_of_trace,
                longest_pause_ms: gc.longest_pause_ms,
                commonest_reason: gc.reasons.first().map_or("", |reason| reason.reason),
            };
            found.push(Finding { pid: gc.pid, process: gc.name, what });
        }
    }
    let throws = ranked(&trace.exceptions, |row| (row.site.process, row.detail.type_name, row.site.own));
    for (process, total) in ranked(&trace.exceptions, |row| row.site.process) {
        let per_second = ratio(total.count as f64, trace.seconds());
        if per_second >= NOTABLE_EXCEPTIONS_PER_SECOND
            && let Some(&((_, type_name, own), _)) = throws.iter().find(|(key, _)| key.0 == process)
        {
            let (commonest_type, method) = (trace.text(type_name), method_name(trace, own));
            found.push(finding(
                process,
                FindingKind::Exceptions { count: total.count, per_second, commonest_type, method },
            ));
        }
    }
    let contended = ranked(&trace.contentions, |row| (row.site.process, row.site.own));
    for (process, total) in ranked(&trace.contentions, |row| row.site.process) {
        if is_long(total.amount)
            && let Some(&((_, own), _)) = contended.iter().find(|(key, _)| key.0 == process)
        {
            let method = method_name(trace, own);
            found.push(finding(
                process,
                FindingKind::Contention { count: total.count, seconds: seconds(total.amount), method },
            ));
        }
    }
    for (process, starvation) in blocked::starved_pools(trace) {
        found.push(finding(process, FindingKind::Starvation(starvation)));
    }
    // Every program sleeps and waits for input, but these waits are never wanted.
    let is_unwanted = |kind| matches!(kind, WaitKind::Lock | WaitKind::SyncOverAsync | WaitKind::RunQueue);
    let unwanted = trace.waits.iter().filter(|row| is_unwanted(row.detail.kind) && row.site.own.is_some());
    if let Some(&((process, wait, own), total)) =
        ranked(unwanted, |row| (row.site.process, row.detail.kind, row.site.own)).first()
        && is_long(total.amount)
    {
        found.push(finding(
            process,
            FindingKind::Blocked { wait, seconds: seconds(total.amount), method: method_name(trace, own) },
        ));
    }
    found
}
