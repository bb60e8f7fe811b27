//! A place in code, as views show it.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CodeKind {
    Managed,
    Jit,
    Gc,
    #[default]
    Native,
    Kernel,
    /// No code: a process at the root of its stacks, the marker of a cut stack, or a type.
    Label,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: String,
    /// The file's name without its folder.
    pub module: String,
    pub kind: CodeKind,
    /// It is the application's, not .NET's or the system's.
    pub is_own: bool,
    pub is_named: bool,
}

impl Frame {
    pub fn label(name: impl Into<String>, kind: CodeKind) -> Frame {
        Frame { name: name.into(), module: String::new(), kind, is_own: false, is_named: true }
    }
}
