//! The async methods that have not finished, as chains from the innermost await to its outermost caller.
//!
//! Such a method is a state machine in a box, and is on no thread. Each task knows what to continue when it ends,
//! directly or through delegates, wrappers, lists and other tasks, and that leads to the box of its caller.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::heap_copy::Position;
use super::live::LiveHeap;
use crate::dotnet::memory::{MethodTable, Runtime};

/// Faulted, cancelled, or ran to completion.
const FINISHED: u64 = 0x160_0000;
/// The state of a method that is running. Lower ones have ended or yielded, and higher ones number its awaits.
const RUNNING: i32 = -1;
const MAX_CHAIN_LENGTH: usize = 200;
/// A task with several waiters multiplies the chains through it, so the work is bounded for each method.
const STEPS_PER_METHOD: usize = 256;
/// The fields by which a delegate, a wrapper or a list leads on to a continuation.
const LINKS: [&str; 5] = ["_target", "m_action", "_continuation", "m_task", "_items"];

/// An async method, and where it is suspended.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AsyncMethod {
    /// As `Shop.Cart+<PayAsync>d__3`.
    pub state_machine: Arc<str>,
    pub module: Arc<str>,
    /// Which of the method's awaits, from 0. `None` while it runs.
    pub await_index: Option<u32>,
}

/// Equal chains.
#[derive(Debug)]
pub struct AwaitChain {
    pub count: u64,
    /// The type of the task that the innermost method awaits, if it is a task.
    pub awaited: Option<Arc<str>>,
    /// Innermost first.
    pub methods: Vec<AsyncMethod>,
}

/// Where the objects of a type keep what matters here, as indexes of words or bytes from the object's start.
#[derive(Default)]
struct Roles {
    /// The byte offset of a task's flags.
    flags: Option<u64>,
    /// The byte offset of a box's state machine, and its declared type.
    state_machine: Option<(u64, MethodTable)>,
    /// The words that may lead to a continuation.
    links: Vec<Range<usize>>,
}

impl Roles {
    fn of(runtime: &Runtime, method_table: MethodTable) -> Roles {
        let offset = |name| runtime.field_offset(method_table, name).ok().map(|offset| 8 + offset);
        let flags = offset("m_stateFlags").filter(|_| offset("m_continuationObject").is_some());
        let is_box = flags.is_some() || offset("_valueTaskSource").is_some();
        let machine_type = || runtime.type_arguments(method_table).ok()?.pop();
        let state_machine = offset("StateMachine").filter(|_| is_box).and_then(|at| Some((at, machine_type()?)));
        let name = runtime.type_name(method_table).unwrap_or_default();
        let links: &[&str] = match (flags, state_machine) {
            (Some(_), _) => &["m_continuationObject"],
            // A method that returns a pooled `ValueTask`.
            (None, Some(_)) => &["_valueTaskSource"],
            _ if &*name == "System.Object[]" => return Roles { links: vec![0..usize::MAX; 1], ..Roles::default() },
            _ if is_plumbing(&name) || offset("_methodPtr").is_some() => &LINKS,
            // The state machine of an async iterator. Any other type has no such field.
            _ => &["<>v__promiseOfValueOrEnd"],
        };
        let links = links.iter().filter_map(|name| words_of_field(runtime, method_table, name)).collect();
        Roles { flags, state_machine, links }
    }
}

fn is_plumbing(type_name: &str) -> bool {
    ["System.Threading.Tasks.", "System.Runtime.CompilerServices.", "System.Collections.Generic.List`1[System.Object]"]
        .iter()
        .any(|start| type_name.starts_with(start))
}

/// A field reaches to the next one, which gives the extent of a struct without its type.
fn words_of_field(runtime: &Runtime, method_table: MethodTable, name: &str) -> Option<Range<usize>> {
    let start = runtime.field_offset(method_table, name).ok()?;
    let fields = runtime.fields(method_table).ok()?;
    let offsets = fields.iter().filter(|field| !field.is_static).map(|field| u64::from(field.offset));
    let end = offsets.filter(|&offset| offset > start).min();
    Some(1 + start as usize / 8..end.map_or(usize::MAX, |end| 1 + end as usize / 8))
}

/// A heap, with the roles of its types by their layouts' indexes.
struct Tasks<'a> {
    runtime: &'a Runtime,
    live: &'a LiveHeap,
    roles: Vec<Roles>,
}

pub fn await_chains(runtime: &Runtime, live: &LiveHeap) -> Vec<AwaitChain> {
    let roles = live.layouts.all.iter().map(|layout| Roles::of(runtime, layout.method_table)).collect();
    let tasks = Tasks { runtime, live, roles };
    let methods: FxHashMap<Position, AsyncMethod> =
        live.positions().filter_map(|it| Some((it, tasks.method(it)?))).collect();
    let callers: FxHashMap<Position, Vec<Position>> =
        methods.keys().map(|&method| (method, tasks.waiters(method, &methods))).collect();
    let mut awaited = FxHashMap::default();
    for task in live.positions().filter(|&it| tasks.is_pending_task(it) && !methods.contains_key(&it)) {
        for waiter in tasks.links(task).into_iter().flat_map(|link| tasks.through_wrappers(link)) {
            awaited.entry(waiter).or_insert(task);
        }
    }

    let outer: FxHashSet<Position> = callers.values().flatten().copied().collect();
    let mut pending: Vec<Vec<Position>> = methods.keys().filter(|it| !outer.contains(it)).map(|&it| vec![it]).collect();
    let mut counts = BTreeMap::<(Vec<&AsyncMethod>, Option<MethodTable>), u64>::new();
    let mut steps_left = STEPS_PER_METHOD * methods.len();
    while let Some(chain) = pending.pop() {
        let is_growing = chain.len() < MAX_CHAIN_LENGTH && steps_left > 0;
        let next = callers[&chain[chain.len() - 1]].iter().filter(|caller| is_growing && !chain.contains(caller));
        let count = pending.len();
        pending.extend(next.map(|&caller| [chain.as_slice(), &[caller]].concat()));
        steps_left = steps_left.saturating_sub(pending.len() - count);
        if pending.len() == count {
            let task = awaited.get(&chain[0]).map(|&task| live.object(task).0.method_table);
            *counts.entry((chain.iter().map(|it| &methods[it]).collect(), task)).or_default() += 1;
        }
    }
    let chain = |((methods, task), count): ((Vec<&AsyncMethod>, Option<MethodTable>), u64)| AwaitChain {
        count,
        awaited: task.and_then(|task| runtime.type_name(task).ok()),
        methods: methods.into_iter().cloned().collect(),
    };
    counts.into_iter().map(chain).collect()
}

impl Tasks<'_> {
    fn roles(&self, object: Position) -> &Roles {
        &self.roles[self.live.layouts.index_of(self.live.heap.words()[object])]
    }

    /// The bytes from an offset in an object to the end of their word.
    fn bytes_at(&self, object: Position, offset: u64) -> Option<u64> {
        Some(self.live.heap.words().get(object + offset as usize / 8)? >> (8 * (offset % 8)))
    }

    fn is_pending_task(&self, object: Position) -> bool {
        self.roles(object).flags.and_then(|at| self.bytes_at(object, at)).is_some_and(|flags| flags & FINISHED == 0)
    }

    /// The object that holds a box's state machine, the machine's offset in it, and its type.
    fn state_machine(&self, object: Position) -> Option<(Position, u64, MethodTable)> {
        let (offset, declared) = self.roles(object).state_machine?;
        if self.runtime.type_shape(declared).ok()?.is_value_type {
            return Some((object, offset, declared));
        }
        // It is a class in a debug build, and in an async iterator.
        let machine = self.live.find(self.bytes_at(object, offset)?)?;
        Some((machine, 8, self.live.object(machine).0.method_table))
    }

    /// The method in a box, unless it has ended.
    fn method(&self, object: Position) -> Option<AsyncMethod> {
        let (holder, offset, machine) = self.state_machine(object)?;
        let is_pending = match self.roles(object).flags {
            Some(_) => self.is_pending_task(object),
            // A box that is back in its pool has nothing to continue.
            None => !self.links(object).is_empty(),
        };
        let state_offset =
            ["<>1__state", "$State"].iter().find_map(|name| self.runtime.field_offset(machine, name).ok());
        let state =
            state_offset.and_then(|at| self.bytes_at(holder, offset + at)).map_or(RUNNING, |state| state as i32);
        if !is_pending || state < RUNNING {
            return None;
        }
        let module = self.runtime.definition(machine).and_then(|(module, _)| self.runtime.module_name(module));
        Some(AsyncMethod {
            state_machine: self.runtime.type_name(machine).ok()?,
            module: module.unwrap_or_default(),
            await_index: state.try_into().ok(),
        })
    }

    fn links(&self, object: Position) -> Vec<Position> {
        let (layout, words) = self.live.object(object);
        let ranges = &self.roles(object).links;
        let mut found = Vec::new();
        if !ranges.is_empty() {
            layout.visit_references(words, |index, address| {
                if ranges.iter().any(|range| range.contains(&index)) {
                    found.extend(self.live.find(address));
                }
            });
        }
        found
    }

    /// The tasks and boxes that a continuation stands for.
    fn through_wrappers(&self, continuation: Position) -> Vec<Position> {
        self.search(vec![continuation], |it| self.roles(it).flags.is_some() || self.roles(it).state_machine.is_some())
    }

    /// The methods that await this one, perhaps through tasks such as that of `Task.WhenAll`.
    fn waiters(&self, method: Position, methods: &FxHashMap<Position, AsyncMethod>) -> Vec<Position> {
        let mut links = self.links(method);
        if let Some((machine, ..)) = self.state_machine(method).filter(|&(holder, ..)| holder != method) {
            links.extend(self.links(machine));
        }
        self.search(links, |it| methods.contains_key(&it))
    }

    /// Follows links from each of `pending`, up to the objects that are wanted.
    fn search(&self, mut pending: Vec<Position>, is_wanted: impl Fn(Position) -> bool) -> Vec<Position> {
        let mut seen = FxHashSet::default();
        let mut found = Vec::new();
        while let Some(object) = pending.pop() {
            if !seen.insert(object) {
                continue;
            }
            if is_wanted(object) {
                found.push(object);
            } else {
                pending.extend(self.links(object));
            }
        }
        found
    }
}
