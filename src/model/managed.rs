//! What a .NET runtime says about the code that it compiles.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One compiled body of a method. Each tier of a method has its own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JitMethod {
    pub start: u64,
    pub size: u32,
    pub method_id: u64,
    pub module_id: u64,
    /// A dynamic method's memory is reused as soon as it is collected.
    pub is_dynamic: bool,
    /// `Namespace.Type.Method(arguments)[Tier]`.
    pub name: Box<str>,
}

/// A place in a program's source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// Without its folder.
    pub file: Arc<str>,
    pub line: u32,
}

impl SourceLine {
    /// `function (file:line)`, the name of a frame at this line.
    pub fn label(&self, function: &str) -> String {
        format!("{function} ({}:{})", self.file, self.line)
    }
}

/// The source line of each run of a compiled method's instructions, by the run's offset in the method.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineTable(pub Vec<(u32, SourceLine)>);

impl LineTable {
    pub fn at(&self, offset: u32) -> Option<&SourceLine> {
        let index = self.0.partition_point(|(start, _)| *start <= offset).saturating_sub(1);
        self.0.get(index).map(|(_, line)| line)
    }
}

/// The source lines of one compiled body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MethodLines {
    pub start: u64,
    pub size: u32,
    pub method_id: u64,
    pub lines: LineTable,
}

impl MethodLines {
    /// The name of a frame at `address`. `None` if these are the lines of another body than `method`.
    pub fn label(&self, method: &JitMethod, address: u64) -> Option<String> {
        if (self.start, self.size, self.method_id) != (method.start, method.size, method.method_id) {
            return None;
        }
        let offset = u32::try_from(address.checked_sub(self.start)?).ok()?;
        Some(self.lines.at(offset)?.label(&method.name))
    }
}

/// Where each of a runtime's threads keeps its next object and its exception. `bpf/crashes.h` is the other end.
#[derive(Debug, Clone, Copy, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct ThreadLayout {
    /// The address of the first link in the list of threads. The rest are offsets.
    pub first_link: u64,
    pub link: u64,
    pub tid: u64,
    /// Of a thread's pointer to the structure that has `pointer`, or 0 if the thread has that itself.
    pub locals: u64,
    pub pointer: u64,
    /// Of a thread's handle to the exception that it has thrown and not caught.
    pub last_thrown: u64,
    /// Of an exception's HRESULT.
    pub error_code: u64,
}
