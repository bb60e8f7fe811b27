//! The events that a recording writes about each target: its limits, its memory, its queue and its end.
//!
//! A row's process is the target. Each row stands on its own, so any file of a rotation, or any span of one, can be
//! read alone. Later versions may add fields at the end of an event, and readers ignore them.

use std::sync::{Arc, LazyLock};

use super::cursor::Cursor;
use crate::model::{EventSchema, Field, FieldKind, SignalCause, Tid};

pub const PROVIDER: &str = "UCollect.Vitals";

/// One row of the provider.
#[derive(Debug, Clone, PartialEq)]
pub enum Vital {
    CpuQuota(CpuQuota),
    Memory(MemoryUse),
    Exit(Exit),
    PoolQueue(PoolQueue),
    Deadlock(Deadlock),
    Trigger(Trigger),
    UnhandledException(UnhandledException),
    /// The row has the stack of the thread that takes it.
    FatalSignal(SignalCause),
}

/// What a cgroup's CPU quota did in an interval. Written each second for a process that runs under one.
///
/// The counts are the whole cgroup's, so two processes in one cgroup repeat them.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct CpuQuota {
    pub quota_us: u64,
    pub period_us: u64,
    /// The time that the counts cover. It ends at the row.
    pub interval_us: u64,
    /// The periods in which the cgroup had work.
    pub periods: u64,
    pub throttled_periods: u64,
    /// Summed over the CPUs, so it can exceed the interval.
    pub throttled_us: u64,
    /// The cgroup that has the quota, which may be above the process's own.
    pub cgroup: String,
}

/// A process's memory at one moment. Written each second while it runs.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct MemoryUse {
    pub resident_bytes: u64,
    /// The part that no file backs: the managed heap, native heaps and stacks.
    pub anonymous_bytes: u64,
    /// The lowest limit of its cgroup and those above. 0 in the file stands for none.
    pub limit_bytes: Option<u64>,
    /// What counts against that limit, with other processes and the page cache. 0 without a limit.
    pub cgroup_bytes: u64,
    /// What a .NET process's GC has committed. 0 in the file stands for unknown.
    pub managed_bytes: Option<u64>,
    /// Each has a stack. 0 in older files, which lack the field.
    pub threads: u64,
}

/// How a process ended. One that exits with 0 gets no row under `--all`, unless it is a .NET process.
///
/// After a signal, the row's thread is the one that took it, where that is known.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Exit {
    /// The code that it passed to `exit`. With no signal either, the kernel did not tell. -1 in the file for none.
    pub status: Option<u8>,
    /// The number of the signal that killed it. 0 in the file for none.
    pub signal: Option<u8>,
    /// Whether the kernel killed it for lack of memory. -1 in the file for unknown.
    pub oom_killed: Option<bool>,
}

/// The work items that wait for a .NET pool thread. Looked at ten times a second, and written when it has changed.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct PoolQueue {
    pub length: u64,
}

/// Threads that each wait for a lock that the next one holds. Written again every few seconds while it lasts.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Deadlock {
    pub cycle: Vec<DeadlockLink>,
}

/// One thread of a [`Deadlock`].
#[derive(Debug, Default, Clone, PartialEq)]
pub struct DeadlockLink {
    pub tid: Tid,
    pub waits_for_tid: Tid,
    /// The type of the object that it waits to lock. Empty if unknown.
    pub lock: String,
}

/// Why a capture was taken. The row has the time of the firing, and the process that met the condition, or 0.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Trigger {
    /// As given to `--when`, or `SIGUSR1`.
    pub condition: String,
    /// What was seen, as `93% of a CPU`. May be empty.
    pub observed: String,
}

/// The one [`UnhandledException`] that can come with no message and no stack.
pub const OUT_OF_MEMORY: &str = "System.OutOfMemoryException";

/// The exception that a runtime printed as it died. It comes just before the [`Exit`].
#[derive(Debug, Default, Clone, PartialEq)]
pub struct UnhandledException {
    pub type_name: String,
    pub message: String,
    /// The first of the application's own in its stack trace. Empty if there is none.
    pub method: String,
    /// The methods of its stack trace, the innermost first. In the file they are lines, which older files lack.
    pub stack: Vec<String>,
    /// Those of the innermost exception that it wraps. Empty if there is none, and in older files.
    pub inner_type_name: String,
    pub inner_message: String,
}

impl CpuQuota {
    pub fn cpus(&self) -> f64 {
        self.quota_us as f64 / self.period_us.max(1) as f64
    }
}

impl Exit {
    /// As `SIGABRT`.
    pub fn signal_name(&self) -> Option<String> {
        let number = self.signal?;
        let known = nix::sys::signal::Signal::try_from(i32::from(number));
        Some(known.map_or_else(|_| format!("signal {number}"), |signal| signal.as_str().to_owned()))
    }

    /// Whether it died of a fault, an abort or a lack of memory, rather than because it was asked to.
    pub fn is_crash(&self) -> bool {
        const FAULTS: [i32; 7] =
            [libc::SIGILL, libc::SIGTRAP, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];
        self.oom_killed == Some(true) || self.signal.is_some_and(|signal| FAULTS.contains(&signal.into()))
    }
}

const CPU_QUOTA: u32 = 1;
const MEMORY: u32 = 2;
const EXIT: u32 = 3;
const POOL_QUEUE: u32 = 4;
const DEADLOCK: u32 = 5;
const TRIGGER: u32 = 6;
const UNHANDLED_EXCEPTION: u32 = 7;
const FATAL_SIGNAL: u32 = 8;

/// In the order of their ids.
static SCHEMAS: LazyLock<[Arc<EventSchema>; 8]> = LazyLock::new(|| {
    let number = |name| Field::new(name, FieldKind::U64);
    let small = |name| Field::new(name, FieldKind::I32);
    let text = |name| Field::new(name, FieldKind::Utf16String);
    let schema = |id, name: &str, fields| {
        Arc::new(EventSchema { provider: PROVIDER.to_owned(), id, name: name.to_owned(), fields, ..Default::default() })
    };
    let quota = ["QuotaUs", "PeriodUs", "IntervalUs", "Periods", "ThrottledPeriods", "ThrottledUs"].map(number);
    let memory =
        ["ResidentBytes", "AnonymousBytes", "LimitBytes", "CgroupBytes", "ManagedBytes", "Threads"].map(number);
    let exception = ["Type", "Message", "Method", "Stack", "InnerType", "InnerMessage"].map(text);
    let link = FieldKind::Struct(vec![small("Thread"), small("WaitsForThread"), text("Lock")]);
    [
        schema(CPU_QUOTA, "CpuQuota", quota.into_iter().chain([text("Cgroup")]).collect()),
        schema(MEMORY, "Memory", memory.into()),
        schema(EXIT, "Exit", ["Status", "Signal", "OomKilled"].map(small).into()),
        schema(POOL_QUEUE, "PoolQueue", vec![number("Length")]),
        schema(DEADLOCK, "Deadlock", vec![Field::new("Cycle", FieldKind::Array(Box::new(link)))]),
        schema(TRIGGER, "Trigger", vec![text("Condition"), text("Observed")]),
        schema(UNHANDLED_EXCEPTION, "UnhandledException", exception.into()),
        schema(FATAL_SIGNAL, "FatalSignal", vec![small("Cause")]),
    ]
});

impl Vital {
    pub fn schema(&self) -> Arc<EventSchema> {
        let id = match self {
            Vital::CpuQuota(_) => CPU_QUOTA,
            Vital::Memory(_) => MEMORY,
            Vital::Exit(_) => EXIT,
            Vital::PoolQueue(_) => POOL_QUEUE,
            Vital::Deadlock(_) => DEADLOCK,
            Vital::Trigger(_) => TRIGGER,
            Vital::UnhandledException(_) => UNHANDLED_EXCEPTION,
            Vital::FatalSignal(_) => FATAL_SIGNAL,
        };
        SCHEMAS[id as usize - 1].clone()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Payload::default();
        match self {
            Vital::CpuQuota(quota) => {
                out.numbers(&[quota.quota_us, quota.period_us, quota.interval_us]);
                out.numbers(&[quota.periods, quota.throttled_periods, quota.throttled_us]);
                out.text(&quota.cgroup);
            }
            Vital::Memory(memory) => {
                out.numbers(&[memory.resident_bytes, memory.anonymous_bytes]);
                out.numbers(&[memory.limit_bytes.unwrap_or(0), memory.cgroup_bytes, memory.managed_bytes.unwrap_or(0)]);
                out.numbers(&[memory.threads]);
            }
            Vital::Exit(exit) => {
                out.small(exit.status.map_or(-1, i32::from));
                out.small(exit.signal.map_or(0, i32::from));
                out.small(exit.oom_killed.map_or(-1, i32::from));
            }
            Vital::PoolQueue(queue) => out.numbers(&[queue.length]),
            Vital::Deadlock(deadlock) => {
                let count = u16::try_from(deadlock.cycle.len()).unwrap_or(u16::MAX);
                out.0.extend(count.to_le_bytes());
                for link in &deadlock.cycle[..count.into()] {
                    out.small(link.tid.0.cast_signed());
                    out.small(link.waits_for_tid.0.cast_signed());
                    out.text(&link.lock);
                }
            }
            Vital::Trigger(trigger) => {
                out.text(&trigger.condition);
                out.text(&trigger.observed);
            }
            Vital::UnhandledException(exception) => {
                out.text(&exception.type_name);
                out.text(&exception.message);
                out.text(&exception.method);
                out.text(&exception.stack.join("\n"));
                out.text(&exception.inner_type_name);
                out.text(&exception.inner_message);
            }
            Vital::FatalSignal(cause) => out.small(*cause as i32),
        }
        out.0
    }

    /// Returns `None` for another provider's event, one that this version does not know, or a short payload.
    pub fn decode(schema: &EventSchema, payload: &[u8]) -> Option<Vital> {
        if schema.provider != PROVIDER {
            return None;
        }
        let mut fields = Cursor::new(payload);
        Some(match schema.id {
            CPU_QUOTA => Vital::CpuQuota(CpuQuota {
                quota_us: fields.u64()?,
                period_us: fields.u64()?,
                interval_us: fields.u64()?,
                periods: fields.u64()?,
                throttled_periods: fields.u64()?,
                throttled_us: fields.u64()?,
                cgroup: fields.utf16z()?,
            }),
            MEMORY => Vital::Memory(MemoryUse {
                resident_bytes: fields.u64()?,
                anonymous_bytes: fields.u64()?,
                limit_bytes: Some(fields.u64()?).filter(|&limit| limit > 0),
                cgroup_bytes: fields.u64()?,
                managed_bytes: Some(fields.u64()?).filter(|&bytes| bytes > 0),
                threads: if fields.is_empty() { 0 } else { fields.u64()? },
            }),
            EXIT => Vital::Exit(Exit {
                status: u8::try_from(fields.i32()?).ok(),
                signal: u8::try_from(fields.i32()?).ok().filter(|&signal| signal > 0),
                oom_killed: u8::try_from(fields.i32()?).ok().map(|flag| flag != 0),
            }),
            POOL_QUEUE => Vital::PoolQueue(PoolQueue { length: fields.u64()? }),
            DEADLOCK => {
                let links = (0..fields.u16()?).map(|_| decode_link(&mut fields));
                Vital::Deadlock(Deadlock { cycle: links.collect::<Option<_>>()? })
            }
            TRIGGER => Vital::Trigger(Trigger { condition: fields.utf16z()?, observed: fields.utf16z()? }),
            UNHANDLED_EXCEPTION => Vital::UnhandledException(UnhandledException {
                type_name: fields.utf16z()?,
                message: fields.utf16z()?,
                method: fields.utf16z()?,
                stack: later_text(&mut fields)?.lines().map(str::to_owned).collect(),
                inner_type_name: later_text(&mut fields)?,
                inner_message: later_text(&mut fields)?,
            }),
            FATAL_SIGNAL => Vital::FatalSignal(SignalCause::from_number(fields.u32()?)?),
            _ => return None,
        })
    }
}

/// A field that older files lack.
fn later_text(fields: &mut Cursor<'_>) -> Option<String> {
    if fields.is_empty() { Some(String::new()) } else { fields.utf16z() }
}

fn decode_link(fields: &mut Cursor<'_>) -> Option<DeadlockLink> {
    Some(DeadlockLink { tid: Tid(fields.u32()?), waits_for_tid: Tid(fields.u32()?), lock: fields.utf16z()? })
}

/// The bytes of an event's fields.
#[derive(Default)]
struct Payload(Vec<u8>);

impl Payload {
    fn numbers(&mut self, numbers: &[u64]) {
        self.0.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
    }

    fn small(&mut self, number: i32) {
        self.0.extend(number.to_le_bytes());
    }

    fn text(&mut self, text: &str) {
        let units = text.encode_utf16().filter(|&unit| unit != 0);
        self.0.extend(units.chain([0]).flat_map(u16::to_le_bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nettrace::payload;

    #[test]
    fn an_unhandled_exception_is_read_with_its_later_fields_or_without() {
        let plain = UnhandledException { method: "A".into(), ..Default::default() };
        let whole = Vital::UnhandledException(UnhandledException {
            stack: vec!["A".into(), "B".into()],
            inner_type_name: "C".into(),
            inner_message: "D".into(),
            ..plain.clone()
        });
        let (schema, bytes) = (whole.schema(), whole.encode());
        assert_eq!(payload::decode(&schema.fields, &bytes).unwrap().field("Stack").unwrap().as_text(), Some("A\nB"));
        assert_eq!(Vital::decode(&schema, &bytes), Some(whole));
        assert_eq!(Vital::decode(&schema, &bytes[..8]), Some(Vital::UnhandledException(plain)));
        let mut cut_lengths = (0..bytes.len()).filter(|length| ![8, 16, 20].contains(length));
        assert!(cut_lengths.all(|length| Vital::decode(&schema, &bytes[..length]).is_none()));
    }

    #[test]
    fn memory_is_read_with_its_threads_and_without() {
        let older = MemoryUse { resident_bytes: 9, anonymous_bytes: 8, managed_bytes: Some(7), ..Default::default() };
        let whole = Vital::Memory(MemoryUse { threads: 6, ..older });
        let (schema, bytes) = (whole.schema(), whole.encode());
        let shown = payload::decode(&schema.fields, &bytes).unwrap().to_string();
        assert_eq!(shown, "{ResidentBytes=9 AnonymousBytes=8 LimitBytes=0 CgroupBytes=0 ManagedBytes=7 Threads=6}");
        assert_eq!(Vital::decode(&schema, &bytes), Some(whole));
        assert_eq!(Vital::decode(&schema, &bytes[..40]), Some(Vital::Memory(older)));
        let mut cut_lengths = (0..bytes.len()).filter(|&length| length != 40);
        assert!(cut_lengths.all(|length| Vital::decode(&schema, &bytes[..length]).is_none()));
    }

    #[test]
    fn each_row_is_read_back_and_fits_the_fields_that_it_declares() {
        let quota = CpuQuota { quota_us: 1, period_us: 2, throttled_us: 6, cgroup: "/é".into(), ..Default::default() };
        let link = DeadlockLink { tid: Tid(7), waits_for_tid: Tid(8), lock: "Account".into() };
        let rows = [
            (Vital::CpuQuota(quota), r#"ThrottledUs=6 Cgroup="/é"}"#),
            (Vital::Exit(Exit::default()), "{Status=-1 Signal=0 OomKilled=-1}"),
            (Vital::Exit(Exit { status: None, signal: Some(9), oom_killed: Some(true) }), "Signal=9 OomKilled=1}"),
            (Vital::PoolQueue(PoolQueue { length: 5000 }), "{Length=5000}"),
            (Vital::FatalSignal(SignalCause::StackOverflow), "{Cause=4}"),
            (Vital::Deadlock(Deadlock { cycle: vec![link] }), r#"[{Thread=7 WaitsForThread=8 Lock="Account"}]}"#),
            (Vital::Trigger(Trigger { condition: "crash".into(), observed: String::new() }), r#""crash" Observed=""}"#),
        ];
        for (vital, ending) in rows {
            let (schema, bytes) = (vital.schema(), vital.encode());
            let shown = payload::decode(&schema.fields, &bytes).unwrap().to_string();
            assert!(shown.ends_with(ending), "{shown}");
            assert_eq!(Vital::decode(&schema, &bytes), Some(vital));
            assert!((0..bytes.len()).all(|length| Vital::decode(&schema, &bytes[..length]).is_none()));
        }
    }

    #[test]
    fn a_process_that_was_asked_to_end_has_not_crashed() {
        let killed_by = |signal: i32| Exit { signal: Some(signal as u8), ..Default::default() };
        assert_eq!(killed_by(libc::SIGABRT).signal_name().as_deref(), Some("SIGABRT"));
        assert!(killed_by(libc::SIGSEGV).is_crash());
        assert!(!killed_by(libc::SIGTERM).is_crash() && !killed_by(libc::SIGKILL).is_crash());
        assert!(Exit { oom_killed: Some(true), ..killed_by(libc::SIGKILL) }.is_crash());
    }
}
