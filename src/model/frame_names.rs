//! The names of modules that are no files, and of frames that have no name.

pub const KERNEL_MAPPING: &str = "vmlinux";
/// Holds the marker frames of cut stacks.
pub const MARKER_MAPPING: &str = "[ucollect]";
/// Holds a .NET runtime's stubs, and its compiled code that has no name or no assembly.
pub const DOTNET_CODE_MAPPING: &str = "[dotnet]";
/// Holds the managed code that was sampled before a slow runtime had named it. Its symbols follow their samples.
pub const LATE_NAMES_MAPPING: &str = "(assembly unknown).dll";
/// Holds the generated code of other runtimes.
pub const JIT_MAPPING: &str = "[jit]";

pub const UNNAMED_DOTNET_CODE: &str = "[stub or unnamed code]";
pub const UNNAMED_CODE: &str = "[unnamed code]";
pub const UNMAPPED_CODE: &str = "[unmapped code]";
