//! What a .NET runtime says about the code that it compiles.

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
