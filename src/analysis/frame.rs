//! A place in code, as views show it.

use serde::Serialize;

/// An index into a trace's frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

/// The part of the system that code belongs to.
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

/// A function, or a place in one that has no name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: String,
    /// The file's name without its folder.
    pub module: String,
    pub kind: CodeKind,
    /// It is the application's, not .NET's or the system's.
    pub is_own: bool,
    pub is_named: bool,
    /// Only if lines were asked for, since each line is then a frame of its own.
    pub line: Option<SourceLine>,
}

/// A line of a source file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

impl Frame {
    pub fn label(name: impl Into<String>, kind: CodeKind) -> Frame {
        Frame { name: name.into(), module: String::new(), kind, is_own: false, is_named: true, line: None }
    }
}

/// A file's name without its folder.
pub fn module_name(path: &str) -> &str {
    path.trim_end_matches(" (deleted)").rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Parts a symbol such as `name (file:line)`.
pub fn split_line(symbol: &str) -> (&str, Option<SourceLine>) {
    let split = || {
        let (rest, line) = symbol.strip_suffix(')')?.rsplit_once(':')?;
        let line = line.parse().ok()?;
        // A path can hold brackets too, as `Program Files (x86)` does.
        let mut depth = 1;
        let open = rest.rfind(|c| {
            depth += i32::from(c == ')') - i32::from(c == '(');
            depth == 0
        })?;
        Some((rest[..open].strip_suffix(' ')?, Some(SourceLine { file: rest[open + 1..].to_owned(), line })))
    };
    split().unwrap_or((symbol, None))
}

#[test]
fn a_line_is_parted_from_its_function() {
    let line = SourceLine { file: r"C:\src (old)\Cart.cs".into(), line: 12 };
    assert_eq!(split_line(r"Cart.Add(int32)[Tier1] (C:\src (old)\Cart.cs:12)"), ("Cart.Add(int32)[Tier1]", Some(line)));
    assert_eq!(split_line("f(a::b)"), ("f(a::b)", None));
}
