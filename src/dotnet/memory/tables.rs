//! The offsets that a runtime does not publish. They are those of x86-64, and `checks` tries them on the process.

use super::layout::{Layout, SIZE};

type Table = &'static [(&'static str, &'static [(&'static str, u32)])];

/// Each lock inside a structure is 8 bytes larger on arm64. So a field behind locks may lie up to this much further.
const MAX_LOCK_GROWTH: u32 = 256;

/// The distances from its place in a table at which a field behind locks is looked for.
pub fn lock_shifts() -> impl Iterator<Item = u32> {
    (0..=MAX_LOCK_GROWTH).step_by(8)
}

/// What .NET 10 publishes, and had not changed since 8.
const BEFORE_10: Table = &[
    ("RangeSectionFragment", &[("Next", 0), ("RangeBegin", 8), ("RangeEndOpen", 16), ("RangeSection", 24)]),
    ("RangeSection", &[("RangeBegin", 0), ("RangeEndOpen", 8), ("Flags", 16), ("R2RModule", 32), ("HeapList", 40)]),
    ("CodeHeapListNode", &[("StartAddress", 16), ("EndAddress", 24), ("MapBase", 32), ("HeaderMap", 40)]),
    ("RealCodeHeader", &[("MethodDesc", 24), ("NumUnwindInfos", 32), ("UnwindInfos", 36)]),
    ("MethodDesc", &[("Flags3AndTokenRemainder", 0), ("ChunkIndex", 2), ("Flags", 6)]),
    ("MethodDescChunk", &[(SIZE, 24), ("MethodTable", 0), ("FlagsAndTokenRange", 18)]),
    ("MethodDescVersioningState", &[("NativeCodeVersionNode", 16)]),
    ("NativeCodeVersionNode", &[("NativeCode", 0), ("MethodDesc", 8), ("Next", 24)]),
    ("MethodTable", &[("MTFlags", 0), ("BaseSize", 4), ("MTFlags2", 8), ("NumVirtuals", 12)]),
    ("MethodTable", &[("ParentMethodTable", 16), ("Module", 24), ("EEClassOrCanonMT", 40), ("PerInstInfo", 48)]),
    ("EEClass", &[("MethodTable", 16), ("FieldDescList", 24)]),
    ("ParamTypeDesc", &[("TypeArg", 16)]),
    ("ModuleLookupMap", &[("Next", 0), ("TableData", 8), ("Count", 16)]),
    ("PEAssembly", &[("PEImage", 8)]),
    ("PEImage", &[("LoadedImageLayout", 120)]),
    ("PEImageLayout", &[("Base", 8), ("Size", 16), ("Flags", 20)]),
    ("ArrayListBase", &[("Count", 0), ("FirstBlock", 8)]),
    ("ArrayListBlock", &[("Next", 0), ("Size", 8), ("ArrayStart", 16)]),
    ("String", &[("m_StringLength", 8), ("m_FirstChar", 12)]),
];

/// What no version publishes.
const FROM_8_TO_10: Table =
    &[("RealCodeHeader", &[("DebugInfo", 0)]), ("NativeCodeVersionNode", &[("OptimizationTier", 36)])];

const ONLY_8: Table = &[
    ("MethodDesc", &[(SIZE, 8)]),
    ("InstantiatedMethodDesc", &[(SIZE, 32)]),
    ("StoredSigMethodDesc", &[("Sig", 8), ("cSig", 16)]),
    ("DynamicMethodDesc", &[("MethodName", 24)]),
    ("Module", &[("LoaderAllocator", 248), ("PEAssembly", 272), ("Flags", 280)]),
    ("Module", &[("TypeDefToMethodTableMap", 752), ("Statics", 1224)]),
    ("PEAssembly", &[("MetadataImport", 24)]),
    ("PEImage", &[("PathFlags", 8), ("Path", 16)]),
    ("EEClass", &[("FixedFieldsSize", 50)]),
    ("AppDomain", &[("VersioningStates", 2520), ("DomainAssemblyList", 2544)]),
    ("DomainAssembly", &[("Module", 24)]),
    ("LoaderAllocator", &[("CallCountingManager", 2344)]),
    ("PatchpointInfo", &[(SIZE, 32), ("NumberOfLocals", 8)]),
];

const ONLY_9: Table = &[
    ("MethodDesc", &[(SIZE, 16), ("CodeData", 8)]),
    ("MethodDescCodeData", &[("VersioningState", 0)]),
    ("InstantiatedMethodDesc", &[(SIZE, 40)]),
    ("Module", &[("PEAssembly", 280)]),
    ("MethodTable", &[("AuxiliaryData", 32)]),
    ("DynamicStaticsInfo", &[(SIZE, 24), ("GCStatics", 0)]),
    ("EEClass", &[("NumInstanceFields", 50), ("NumStaticFields", 54)]),
    ("AppDomain", &[("DomainAssemblyList", 1824)]),
    ("Assembly", &[("Module", 16)]),
    ("LoaderAllocator", &[("CallCountingManager", 2664)]),
    ("PatchpointInfo", &[(SIZE, 32), ("NumberOfLocals", 8)]),
];

const ONLY_10: Table =
    &[("LoaderAllocator", &[("CallCountingManager", 1992)]), ("PatchpointInfo", &[(SIZE, 40), ("NumberOfLocals", 16)])];

/// The slots of `g_dacTable` that hold the addresses of globals.
const SLOTS_OF_8: &[(&str, usize)] = &[
    ("ExecutionManagerCodeRangeMapAddress", 0),
    ("AppDomain", 21),
    ("ObjectMethodTable", 40),
    ("StringMethodTable", 43),
    ("FreeObjectMethodTable", 54),
];
const SLOTS_OF_9: &[(&str, usize)] = &[("ExecutionManagerCodeRangeMapAddress", 0)];

/// Adds what `layout` lacks. A version later than those here gets nothing, and is read by its descriptor alone.
pub fn complete(layout: &mut Layout, major: u32, dac_slots: &[u64]) {
    let (tables, slots): (&[Table], _) = match major {
        8 => (&[BEFORE_10, FROM_8_TO_10, ONLY_8], SLOTS_OF_8),
        9 => (&[BEFORE_10, FROM_8_TO_10, ONLY_9], SLOTS_OF_9),
        10 => (&[FROM_8_TO_10, ONLY_10], &[][..]),
        _ => return,
    };
    for &(name, fields) in tables.iter().copied().flatten() {
        for &(field, offset) in fields {
            if layout.offset(name, field).is_none() {
                layout.set(name, field, offset);
            }
        }
    }
    for &(name, slot) in slots {
        if let Some(&address) = dac_slots.get(slot) {
            layout.globals.entry(name.into()).or_insert(address);
        }
    }
}
