//! The names and fields of the CLR's native events, which a trace's metadata leaves out.

use super::provider::{CLR_PROVIDER, RUNDOWN_PROVIDER, SAMPLE_PROFILER_PROVIDER};
use crate::model::{Field, FieldKind};

/// An event's id, its name, and its fields as `Name:type`. `ci` is the CLR instance id.
type Layout = (u32, &'static str, &'static str);

const METHOD: &str =
    "MethodID:u64 ModuleID:u64 MethodStartAddress:u64 MethodSize:u32 MethodToken:u32 MethodFlags:u32 ci ReJITID:u64";
const METHOD_VERBOSE: &str = "MethodID:u64 ModuleID:u64 MethodStartAddress:u64 MethodSize:u32 MethodToken:u32 \
    MethodFlags:u32 MethodNamespace:z MethodName:z MethodSignature:z ci ReJITID:u64";
const IL_MAP: &str = "MethodID:u64 ReJITID:u64 MethodExtent:u8 CountOfMapEntries:u16";
const MODULE: &str = "ModuleID:u64 AssemblyID:u64 ModuleFlags:u32 Reserved1:u32 ModuleILPath:z ModuleNativePath:z ci";
const DOMAIN_MODULE: &str =
    "ModuleID:u64 AssemblyID:u64 AppDomainID:u64 ModuleFlags:u32 Reserved1:u32 ModuleILPath:z ModuleNativePath:z ci";
const ASSEMBLY: &str = "AssemblyID:u64 AppDomainID:u64 BindingID:u64 AssemblyFlags:u32 FullyQualifiedAssemblyName:z ci";
const APP_DOMAIN: &str = "AppDomainID:u64 AppDomainFlags:u32 AppDomainName:z AppDomainIndex:u32 ci";
const THREAD: &str = "ManagedThreadID:u64 AppDomainID:u64 Flags:u32 ManagedThreadIndex:u32 OSThreadID:u32 ci";
const WORKERS: &str = "ActiveWorkerThreadCount:u32 RetiredWorkerThreadCount:u32 ci";
const HANDLER: &str = "EntryEIP:u64 MethodID:u64 MethodName:z ci";
const SAMPLED_OBJECT: &str = "Address:p TypeID:p ObjectCountForTypeSample:u32 TotalSizeForTypeSample:u64 ci";
const RUNTIME: &str = "ci Sku:u16 BclMajorVersion:u16 BclMinorVersion:u16 BclBuildNumber:u16 BclQfeNumber:u16 \
    VMMajorVersion:u16 VMMinorVersion:u16 VMBuildNumber:u16 VMQfeNumber:u16 StartupFlags:u32 StartupMode:u8 \
    CommandLine:z ComObjectGuid:guid RuntimeDllPath:z";
const HEAP_STATS: &str = "GenerationSize0:u64 TotalPromotedSize0:u64 GenerationSize1:u64 TotalPromotedSize1:u64 \
    GenerationSize2:u64 TotalPromotedSize2:u64 GenerationSize3:u64 TotalPromotedSize3:u64 \
    FinalizationPromotedSize:u64 FinalizationPromotedCount:u64 PinnedObjectCount:u32 SinkBlockCount:u32 \
    GCHandleCount:u32 ci GenerationSize4:u64 TotalPromotedSize4:u64";
const ALLOCATION_TICK: &str = "AllocationAmount:u32 AllocationKind:u32 ci AllocationAmount64:u64 TypeID:p TypeName:z \
    HeapIndex:u32 Address:p ObjectSize:u64";
const ALLOCATION_SAMPLED: &str =
    "AllocationKind:u32 ci TypeID:p TypeName:z Address:p ObjectSize:u64 SampledByteOffset:u64";
const JITTING_STARTED: &str =
    "MethodID:u64 ModuleID:u64 MethodToken:u32 MethodILSize:u32 MethodNamespace:z MethodName:z MethodSignature:z ci";
const EXCEPTION: &str = "ExceptionType:z ExceptionMessage:z ExceptionEIP:p ExceptionHRESULT:u32 ExceptionFlags:u16 ci";
const HEAP_HISTORY: &str = "ci FreeListAllocated:p FreeListRejected:p EndOfSegAllocated:p CondemnedAllocated:p \
    PinnedAllocated:p PinnedAllocatedAdvance:p RunningFreeListEfficiency:u32 CondemnReasons0:u32 CondemnReasons1:u32 \
    CompactMechanisms:u32 ExpandMechanisms:u32 HeapIndex:u32";
const GLOBAL_HISTORY: &str = "FinalYoungestDesired:u64 NumHeaps:u32 CondemnedGeneration:u32 Gen0ReductionCount:u32 \
    Reason:u32 GlobalMechanisms:u32 ci PauseMode:u32 MemoryPressure:u32";
const POOL_LIMITS: &str =
    "MinWorkerThreads:u16 MaxWorkerThreads:u16 MinIOCompletionThreads:u16 MaxIOCompletionThreads:u16 ci";
const ASSEMBLY_LOAD: &str = "ci AssemblyName:z AssemblyPath:z RequestingAssembly:z AssemblyLoadContext:z";

const RUNTIME_EVENTS: &[Layout] = &[
    (1, "GCStart", "Count:u32 Depth:u32 Reason:u32 Type:u32 ci ClientSequenceNumber:u64"),
    (2, "GCEnd", "Count:u32 Depth:u32 ci"),
    (3, "GCRestartEEEnd", "ci"),
    (4, "GCHeapStats", HEAP_STATS),
    (5, "GCCreateSegment", "Address:u64 Size:u64 Type:u32 ci"),
    (6, "GCFreeSegment", "Address:u64 ci"),
    (7, "GCRestartEEBegin", "ci"),
    (8, "GCSuspendEEEnd", "ci"),
    (9, "GCSuspendEEBegin", "Reason:u32 Count:u32 ci"),
    (10, "GCAllocationTick", ALLOCATION_TICK),
    (11, "GCCreateConcurrentThread", "ci"),
    (12, "GCTerminateConcurrentThread", "ci"),
    (13, "GCFinalizersEnd", "Count:u32 ci"),
    (14, "GCFinalizersBegin", "ci"),
    (15, "BulkType", "Count:u32 ci"),
    (20, "GCSampledObjectAllocationHigh", SAMPLED_OBJECT),
    (23, "GCGenerationRange", "Generation:u8 RangeStart:p RangeUsedLength:u64 RangeReservedLength:u64 ci"),
    (29, "FinalizeObject", "TypeID:p ObjectID:p ci"),
    (30, "SetGCHandle", "HandleID:p ObjectID:p Kind:u32 Generation:u32 AppDomainID:u64 ci"),
    (31, "DestroyGCHandle", "HandleID:p ci"),
    (32, "GCSampledObjectAllocationLow", SAMPLED_OBJECT),
    (33, "PinObjectAtGCTime", "HandleID:p ObjectID:p ObjectSize:u64 TypeName:z ci"),
    (35, "GCTriggered", "Reason:u32 ci"),
    (39, "GCDynamicEvent", "Name:z DataSize:u32"),
    (50, "ThreadPoolWorkerThreadStart", WORKERS),
    (51, "ThreadPoolWorkerThreadStop", WORKERS),
    (54, "ThreadPoolWorkerThreadAdjustmentSample", "Throughput:f64 ci"),
    (55, "ThreadPoolWorkerThreadAdjustmentAdjustment", "AverageThroughput:f64 NewWorkerThreadCount:u32 Reason:u32 ci"),
    (56, "ThreadPoolWorkerThreadAdjustmentStats", "Duration:f64 Throughput:f64 ThreadWave:f64 ThroughputWave:f64"),
    (57, "ThreadPoolWorkerThreadWait", WORKERS),
    (58, "YieldProcessorMeasurement", "ci NsPerYield:f64 EstablishedNsPerYield:f64"),
    (59, "ThreadPoolMinMaxThreads", POOL_LIMITS),
    (60, "ThreadPoolWorkingThreadCount", "Count:u32 ci"),
    (61, "ThreadPoolEnqueue", "WorkID:p ci"),
    (62, "ThreadPoolDequeue", "WorkID:p ci"),
    (70, "ThreadCreating", "ID:p ci"),
    (71, "ThreadRunning", "ID:p ci"),
    (80, "ExceptionThrown", EXCEPTION),
    (81, "ContentionStart", "ContentionFlags:u8 ci LockID:p AssociatedObjectID:p LockOwnerThreadID:u64"),
    (85, "ThreadCreated", THREAD),
    (86, "ThreadTerminated", "ManagedThreadID:u64 AppDomainID:u64 ci"),
    (90, "ContentionLockCreated", "LockID:p AssociatedObjectID:p ci"),
    (91, "ContentionStop", "ContentionFlags:u8 ci DurationNs:f64"),
    (141, "MethodLoad", METHOD),
    (142, "MethodUnload", METHOD),
    (143, "MethodLoadVerbose", METHOD_VERBOSE),
    (144, "MethodUnloadVerbose", METHOD_VERBOSE),
    (145, "MethodJittingStarted", JITTING_STARTED),
    (146, "MethodJitMemoryAllocatedForCode", "MethodID:u64 ModuleID:u64 JitHotCodeRequestSize:u64"),
    (151, "DomainModuleLoad", DOMAIN_MODULE),
    (152, "ModuleLoad", MODULE),
    (153, "ModuleUnload", MODULE),
    (154, "AssemblyLoad", ASSEMBLY),
    (155, "AssemblyUnload", ASSEMBLY),
    (156, "AppDomainLoad", APP_DOMAIN),
    (157, "AppDomainUnload", APP_DOMAIN),
    (187, "RuntimeInformationStart", RUNTIME),
    (190, "MethodILToNativeMap", IL_MAP),
    (200, "IncreaseMemoryPressure", "BytesAllocated:u64 ci"),
    (201, "DecreaseMemoryPressure", "BytesFreed:u64 ci"),
    (202, "GCMarkWithType", "HeapNum:u32 ci Type:u32 Bytes:u64"),
    (203, "GCJoin", "Heap:u32 JoinTime:u32 JoinType:u32 ci JoinID:u32"),
    (204, "GCPerHeapHistory", HEAP_HISTORY),
    (205, "GCGlobalHeapHistory", GLOBAL_HISTORY),
    (208, "GCLOHCompact", "ci Count:u16"),
    (209, "GCFitBucketInfo", "ci BucketKind:u16 TotalSize:u64 Count:u16"),
    (250, "ExceptionCatchStart", HANDLER),
    (251, "ExceptionCatchStop", ""),
    (252, "ExceptionFinallyStart", HANDLER),
    (253, "ExceptionFinallyStop", ""),
    (254, "ExceptionFilterStart", HANDLER),
    (255, "ExceptionFilterStop", ""),
    (256, "ExceptionThrownStop", ""),
    (280, "TieredCompilationSettings", "ci Flags:u32"),
    (281, "TieredCompilationPause", "ci"),
    (282, "TieredCompilationResume", "ci NewMethodCount:u32"),
    (283, "TieredCompilationBackgroundJitStart", "ci PendingMethodCount:u32"),
    (284, "TieredCompilationBackgroundJitStop", "ci PendingMethodCount:u32 JittedMethodCount:u32"),
    (290, "AssemblyLoadStart", ASSEMBLY_LOAD),
    (291, "AssemblyLoadStop", ASSEMBLY_LOAD),
    (292, "ResolutionAttempted", "ci AssemblyName:z Stage:u16 AssemblyLoadContext:z Result:u16"),
    (296, "KnownPathProbed", "ci FilePath:z Source:u16 Result:u32"),
    (301, "WaitHandleWaitStart", "WaitSource:u8 AssociatedObjectID:p ci"),
    (302, "WaitHandleWaitStop", "ci"),
    (303, "AllocationSampled", ALLOCATION_SAMPLED),
];

const RUNDOWN_EVENTS: &[Layout] = &[
    (10, "GCSettingsRundown", "HardLimit:u64 LOHThreshold:u64"),
    (144, "MethodDCEndVerbose", METHOD_VERBOSE),
    (146, "DCEndComplete", "ci"),
    (148, "DCEndInit", "ci"),
    (150, "MethodDCEndILToNativeMap", IL_MAP),
    (152, "DomainModuleDCEnd", DOMAIN_MODULE),
    (154, "ModuleDCEnd", MODULE),
    (156, "AssemblyDCEnd", ASSEMBLY),
    (158, "AppDomainDCEnd", APP_DOMAIN),
    (159, "ThreadDC", THREAD),
    (187, "RuntimeInformationDCStart", RUNTIME),
];

/// An event's name and its leading fields. An older version of the event has only the first of them.
pub fn clr_layout(provider: &str, id: u32, pointer_size: usize) -> Option<(&'static str, Vec<Field>)> {
    let layouts = match provider {
        CLR_PROVIDER => RUNTIME_EVENTS,
        RUNDOWN_PROVIDER => RUNDOWN_EVENTS,
        SAMPLE_PROFILER_PROVIDER => &[(0, "ThreadSample", "Type:u32")],
        _ => return None,
    };
    let (_, name, fields) = layouts.iter().find(|layout| layout.0 == id)?;
    Some((name, fields.split_whitespace().map(|text| field(text, pointer_size)).collect::<Option<_>>()?))
}

fn field(text: &str, pointer_size: usize) -> Option<Field> {
    let (name, kind) = if text == "ci" { ("ClrInstanceID", "u16") } else { text.split_once(':')? };
    let kind = match (kind, pointer_size) {
        ("u8", _) => FieldKind::U8,
        ("u16", _) => FieldKind::U16,
        ("u32", _) | ("p", 4) => FieldKind::U32,
        ("u64" | "p", _) => FieldKind::U64,
        ("f64", _) => FieldKind::F64,
        ("guid", _) => FieldKind::Guid,
        ("z", _) => FieldKind::Utf16String,
        _ => return None,
    };
    Some(Field::new(name, kind))
}

#[test]
fn every_layout_is_well_formed() {
    for (provider, layouts) in [(CLR_PROVIDER, RUNTIME_EVENTS), (RUNDOWN_PROVIDER, RUNDOWN_EVENTS)] {
        for &(id, name, _) in layouts {
            assert_eq!(clr_layout(provider, id, 8).map(|layout| layout.0), Some(name));
        }
    }
}
