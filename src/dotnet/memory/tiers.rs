//! Works out a compiled body's tier, by the rules that the runtime's rundown follows.
//!
//! A method's first body has no record of its own. Each later one has a node in a list, which gives its tier.

use std::cell::Cell;

use super::error::{ReadError, Result, ensure};
use super::handles::{CompiledMethod, MethodDesc, Module};
use super::read::ReadExt;
use super::runtime::Runtime;
use super::tables::lock_shifts;
use crate::dotnet::code_events::Compilation;

const WHAT: &str = "list of a method's versions";
const MAX_VERSIONS: usize = 1 << 10;
const MAX_PROBES: u64 = 1 << 10;

const IS_TIERED: u16 = 0x8000;
const KIND_MASK: u16 = 7;
const INSTANTIATED: u16 = 5;
const HAS_OWN_SLOT: u16 = 0x08;
const HAS_IMPLEMENTATIONS: u16 = 0x10;
const HAS_CODE_SLOT: u16 = 0x20;
/// `MethodImplOptions`.
const NO_OPTIMIZATION: u16 = 0x40;
const AGGRESSIVE_OPTIMIZATION: u16 = 0x200;
/// A module built for debugging lacks this flag.
const ALLOWS_OPTIMIZATION: u32 = 0x800;

/// By `NativeCodeVersion::OptimizationTier`.
const TIERS: [Compilation; 6] = [
    Compilation::Tier0,
    Compilation::Tier1,
    Compilation::Tier1Osr,
    Compilation::Optimized,
    Compilation::Tier0Instrumented,
    Compilation::Tier1Instrumented,
];

impl Runtime {
    /// `None` for a version of .NET whose rules are not known, and for code that no thread can call yet.
    pub(super) fn tier(&self, code: &CompiledMethod, module: Module, options: u16) -> Result<Option<Compilation>> {
        if self.offset("LoaderAllocator", "CallCountingManager").is_err() {
            return Ok(None);
        }
        if !self.is_tiered(code.method)? {
            let is_for_debugging = self.u32_in(module.0, "Module", "Flags")? & ALLOWS_OPTIMIZATION == 0;
            let is_unoptimized = is_for_debugging || options & NO_OPTIMIZATION != 0;
            return Ok(Some(if is_unoptimized { Compilation::MinOpts } else { Compilation::Optimized }));
        }
        if self.first_code(code.method)? != code.start {
            return self.later_tier(code);
        }
        Ok(Some(if options & AGGRESSIVE_OPTIMIZATION != 0 {
            Compilation::Tier1
        } else if self.is_call_counting_off(code.method, module)? {
            Compilation::Optimized
        } else {
            Compilation::Tier0
        }))
    }

    /// Whether the runtime has finished with this body. Until then its tier cannot be told.
    pub fn is_published(&self, code: &CompiledMethod) -> Result<bool> {
        let has_tiers = self.offset("LoaderAllocator", "CallCountingManager").is_ok() && self.is_tiered(code.method)?;
        Ok(!has_tiers || self.first_code(code.method)? == code.start || self.later_tier(code)?.is_some())
    }

    fn is_tiered(&self, method: MethodDesc) -> Result<bool> {
        Ok(self.u16_in(method.0, "MethodDesc", "Flags3AndTokenRemainder")? & IS_TIERED != 0)
    }

    /// The start of the method's first body, from the last of the optional slots behind its record.
    fn first_code(&self, method: MethodDesc) -> Result<u64> {
        let flags = self.u16_in(method.0, "MethodDesc", "Flags")?;
        ensure(flags & HAS_CODE_SLOT != 0, "record of a method")?;
        let kind = if flags & KIND_MASK == INSTANTIATED { "InstantiatedMethodDesc" } else { "MethodDesc" };
        let own_slot = if flags & HAS_OWN_SLOT != 0 { 8 } else { 0 };
        let implementations = if flags & HAS_IMPLEMENTATIONS != 0 { 16 } else { 0 };
        Ok(self.u64(method.0.wrapping_add(self.type_size(kind)? + own_slot + implementations))? & !1)
    }

    fn later_tier(&self, code: &CompiledMethod) -> Result<Option<Compilation>> {
        let Some(state) = self.versioning_state(code.method)? else { return Ok(None) };
        let mut node = self.pointer_in(state, "MethodDescVersioningState", "NativeCodeVersionNode")?;
        for _ in 0..MAX_VERSIONS {
            if node == 0 {
                return Ok(None);
            }
            let field = |field| self.pointer_in(node, "NativeCodeVersionNode", field);
            ensure(field("MethodDesc")? == code.method.0, WHAT)?;
            if field("NativeCode")? == code.start {
                let tier = self.u32_in(node, "NativeCodeVersionNode", "OptimizationTier")?;
                return Ok(TIERS.get(tier as usize).copied());
            }
            node = field("Next")?;
        }
        Err(ReadError::Invalid(WHAT))
    }

    fn versioning_state(&self, method: MethodDesc) -> Result<Option<u64>> {
        if self.version().major == 8 {
            let states = self.address_in(self.variable("AppDomain")?, "AppDomain", "VersioningStates")?;
            return Ok(behind_locks(&self.known.versioning_shift, |shift| {
                self.hashed_entry(states.wrapping_add(shift), method, |state| Ok(self.u64(state)? == method.0))
            }));
        }
        let data = self.pointer_in(method.0, "MethodDesc", "CodeData")?;
        let state = if data == 0 { 0 } else { self.pointer_in(data, "MethodDescCodeData", "VersioningState")? };
        Ok((state != 0).then_some(state))
    }

    /// When the JIT is asked for quick code and optimises it anyway, the runtime notes that among its call counts.
    fn is_call_counting_off(&self, method: MethodDesc, module: Module) -> Result<bool> {
        const FIRST_VERSION: u32 = 2;
        const METHOD: u64 = 8;
        const STAGE: u64 = 26;
        const DISABLED: u8 = 4;
        let allocator = self.pointer_in(module.0, "Module", "LoaderAllocator")?;
        let manager = self.address_in(allocator, "LoaderAllocator", "CallCountingManager")?;
        let is_wanted =
            |entry: u64| Ok(self.u32(entry)? == FIRST_VERSION && self.u64(entry.wrapping_add(METHOD))? == method.0);
        let entry = behind_locks(&self.known.call_counting_shift, |shift| {
            self.hashed_entry(self.u64(manager.wrapping_add(shift))?, method, is_wanted)
        });
        entry.map_or(Ok(false), |entry| Ok(self.u8(entry.wrapping_add(STAGE))? == DISABLED))
    }

    /// Searches an `SHash` of pointers whose key is a method. It probes by double hashing.
    fn hashed_entry(
        &self,
        table: u64,
        method: MethodDesc,
        is_wanted: impl Fn(u64) -> Result<bool>,
    ) -> Result<Option<u64>> {
        const DELETED: u64 = u64::MAX;
        let slots = self.u64(table)?;
        let [size, count, occupied, limit] = self.u32s(table.wrapping_add(8), 4)?[..] else { return Ok(None) };
        let size = u64::from(size);
        ensure(size > 1 && count <= occupied && occupied <= limit && u64::from(limit) == size * 3 / 4, "hash table")?;
        let hash = method.0 & 0xffff_ffff;
        for probe in 0..size.min(MAX_PROBES) {
            let index = (hash + probe * (hash % (size - 1) + 1)) % size;
            match self.u64(slots.wrapping_add(8 * index))? {
                0 => break,
                entry if entry != DELETED && is_wanted(entry)? => return Ok(Some(entry)),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Searches a table whose place depends on the size of locks. An empty one cannot be recognised, so its place is
/// settled by the first entry that is found.
fn behind_locks(settled: &Cell<Option<u32>>, search: impl Fn(u64) -> Result<Option<u64>>) -> Option<u64> {
    if let Some(shift) = settled.get() {
        return search(shift.into()).ok()?;
    }
    let (shift, entry) = lock_shifts().find_map(|shift| Some((shift, search(shift.into()).ok()??)))?;
    settled.set(Some(shift));
    Some(entry)
}
