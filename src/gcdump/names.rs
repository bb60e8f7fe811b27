//! How a `.gcdump` spells its types and roots. PerfView groups and ranks nodes by these names.

pub const ROOT: &str = "[.NET Roots]";
pub const STATICS: &str = "[static vars]";
pub const THREAD_STATICS: &str = "[thread static vars]";
pub const LOCALS: &str = "[local vars]";
pub const OTHER_ROOTS: &str = "[other roots]";
pub const STRONG_HANDLES: &str = "[strong Handles]";
pub const PINNING_HANDLES: &str = "[pinning Handles]";
pub const FINALIZER_QUEUE: &str = "[finalizer Handles]";
pub const DEPENDENT_HANDLES: &str = "[Dependent Handles]";
pub const FROZEN_OBJECTS: &str = "[frozen objects]";

const STATIC_PREFIX: &str = "[static var ";
const SIZE_CLASS_PREFIX: &str = " (Bytes > ";
const SIZE_CLASSES: [&str; 6] = ["1K", "10K", "100K", "1M", "10M", "100M"];

pub fn static_label(field: &str) -> String {
    format!("{STATIC_PREFIX}{field}]")
}

pub fn static_field(label: &str) -> Option<&str> {
    label.strip_prefix(STATIC_PREFIX)?.strip_suffix(']')
}

/// The runtime's ``List`1[System.Int32[]]`` as `List<System.Int32[]>`.
pub fn from_runtime(name: &str) -> String {
    let mut spelled = String::with_capacity(name.len());
    let mut closers = Vec::new();
    let mut rest = name.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            '`' if rest.peek().is_some_and(char::is_ascii_digit) => {
                while rest.next_if(char::is_ascii_digit).is_some() {}
            }
            '[' => {
                let is_array = matches!(rest.peek(), Some(']' | ',' | '*'));
                spelled.push(if is_array { '[' } else { '<' });
                closers.push(if is_array { ']' } else { '>' });
            }
            ']' => spelled.push(closers.pop().unwrap_or(']')),
            _ => spelled.push(c),
        }
    }
    spelled
}

/// Objects over 1,000 bytes get a type for each power of ten, since `dotnet-gcdump report` shows one size a type.
pub(super) fn size_class(size: u32) -> usize {
    if size <= 1000 { 0 } else { (size.ilog10() as usize - 2).min(SIZE_CLASSES.len()) }
}

pub(super) fn with_size_class(name: &str, class: usize) -> String {
    match class.checked_sub(1) {
        Some(index) => format!("{name}{SIZE_CLASS_PREFIX}{})", SIZE_CLASSES[index]),
        None => name.into(),
    }
}

/// Drops the size class, and undoes what dotnet-gcdump does to the compiler's `<>c`, which it writes as `[]c`.
pub(super) fn from_file(name: &str) -> String {
    let name = name.split_once(SIZE_CLASS_PREFIX).map_or(name, |(name, _)| name);
    let mut pieces = name.split("[]");
    let mut repaired = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        repaired.push_str(if piece.starts_with(char::is_alphanumeric) { "<>" } else { "[]" });
        repaired.push_str(piece);
    }
    repaired
}
