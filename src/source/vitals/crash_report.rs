//! Reads what a .NET runtime prints of an unhandled exception, since the process dies before it sends that event.

use crate::nettrace::vitals::{OUT_OF_MEMORY, UnhandledException};
use crate::symbols::{is_framework_function, short_name};
use crate::sys::bpf::LastObjects;

const FRAME_PREFIX: &str = "   at ";
const INNER_PREFIX: &str = " ---> ";
/// A printed frame has no assembly. These are the framework's types outside its usual namespaces, and the compiler's.
const OTHER_FRAMEWORK_PREFIXES: [&str; 5] =
    ["Interop.", "Internal.", "MS.Internal.", "<PrivateImplementationDetails>", "<>"];
/// A string has its type, its length, its characters and a NUL.
const LENGTH_OFFSET: usize = 8;
const CHARACTERS_OFFSET: usize = 12;
/// A report that was followed by more allocations is of an exception that the program logged, and lived through.
const MOST_BYTES_AFTER: usize = 128;
const MOST_FRAMES: usize = 64;
const E_OUTOFMEMORY: u32 = 0x8007_000e;

pub fn unhandled_exception(objects: &LastObjects) -> Option<UnhandledException> {
    match find(&objects.bytes) {
        Some(report) => parse(&report),
        None if objects.error_code == E_OUTOFMEMORY => {
            Some(UnhandledException { type_name: OUT_OF_MEMORY.to_owned(), ..UnhandledException::default() })
        }
        None => None,
    }
}

/// The report among a thread's last objects. `bytes` end where its next object would start.
fn find(bytes: &[u8]) -> Option<String> {
    let last_string_at = |start: usize| {
        let object = &bytes[start..];
        let length = u32::from_ne_bytes(*object.get(LENGTH_OFFSET..)?.first_chunk()?) as usize;
        let (characters, after) = object.get(CHARACTERS_OFFSET..)?.split_at_checked(2 * length)?;
        let units = characters.as_chunks().0.iter().map(|&unit| u16::from_ne_bytes(unit));
        let is_last = after.starts_with(&[0, 0]) && after.len() <= MOST_BYTES_AFTER;
        is_last.then(|| String::from_utf16_lossy(&units.collect::<Vec<_>>()))
    };
    let is_report =
        |text: &String| text.starts_with(char::is_alphabetic) && text.contains(FRAME_PREFIX) && !text.contains('\0');
    (0..bytes.len()).step_by(8).rev().filter_map(last_string_at).find(is_report)
}

/// The text is that of `Exception.ToString`.
fn parse(text: &str) -> Option<UnhandledException> {
    let (type_name, message) = type_and_message(text.lines().next()?)?;
    let frames = text.lines().filter_map(|line| line.strip_prefix(FRAME_PREFIX)?.split_once('('));
    let paths = frames.map(|(path, _)| path);
    let own = paths.clone().find(|path| is_own(path));
    // Each inner exception is announced before any frame, the innermost last.
    let heading = text.lines().take_while(|line| !line.starts_with(FRAME_PREFIX));
    let innermost = heading.filter_map(|line| line.strip_prefix(INNER_PREFIX)).last();
    let (inner_type_name, inner_message) = innermost.and_then(type_and_message).unwrap_or_default();
    Some(UnhandledException {
        type_name,
        message,
        method: own.map(method_name).unwrap_or_default(),
        stack: paths.take(MOST_FRAMES).map(method_name).collect(),
        inner_type_name,
        inner_message,
    })
}

fn type_and_message(line: &str) -> Option<(String, String)> {
    // The type may be followed by an error code.
    let type_name = line.split([':', ' ']).next().filter(|name| !name.is_empty())?;
    let message = line.split_once(": ").map_or("", |(_, message)| message);
    Some((type_name.to_owned(), message.to_owned()))
}

fn is_own(path: &str) -> bool {
    !is_framework_function(path) && !OTHER_FRAMEWORK_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}

/// The report writes a dot before a closure's class, where a method's own name has a plus.
fn method_name(path: &str) -> String {
    short_name(&format!("{}()", path.replace(".<>", "+<>")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fields(text: &str) -> [String; 3] {
        let UnhandledException { type_name, message, method, .. } = parse(text).unwrap();
        [type_name, message, method]
    }

    #[test]
    fn the_first_frame_outside_the_framework_is_the_thrower() {
        let text = "System.Net.Sockets.SocketException (111): Refused: db\n   \
                    at System.Net.Sockets.Socket.Connect(EndPoint remoteEP)\n   \
                    at Shop.Till.<>c__DisplayClass1_0.<Open>b__0() in /src/Till.cs:line 3\n   at Shop.Till.Clo";
        assert_eq!(fields(text), ["System.Net.Sockets.SocketException", "Refused: db", "Till.Open"]);
        assert_eq!(parse(text).unwrap().stack, ["Socket.Connect", "Till.Open"]);
        assert_eq!(fields("Oops\n   at System.Linq.Enumerable.Fir"), ["Oops", "", ""]);
        assert_eq!(parse(""), None);
    }

    #[test]
    fn a_wrapped_exception_is_traced_to_the_innermost_and_past_the_frameworks_global_types() {
        let text = "System.AggregateException: Errors\n ---> System.TypeInitializationException: Broken\n \
                    ---> System.IO.IOException: No file\n   at Interop.ThrowExceptionForIoErrno(String path)\n   \
                    at Settings.Load()\n ---> (Inner Exception #1) System.Exception: Later";
        assert_eq!(fields(text), ["System.AggregateException", "Errors", "Settings.Load"]);
        let UnhandledException { inner_type_name, inner_message, .. } = parse(text).unwrap();
        assert_eq!([inner_type_name, inner_message], ["System.IO.IOException", "No file"]);
    }

    #[test]
    fn a_report_counts_only_as_the_last_object() {
        let report = "Oops\n   at Till.Close()";
        let characters = report.encode_utf16().chain([0]).flat_map(u16::to_ne_bytes);
        let mut bytes = [vec![7; 24], (report.len() as u32).to_ne_bytes().into(), characters.collect()].concat();
        assert_eq!(find(&bytes).as_deref(), Some(report));
        bytes.extend([0; 200]);
        assert_eq!(find(&bytes), None);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_bytes_panic(bytes in prop::collection::vec(prop_oneof![Just(0), 0..20_u8, any::<u8>()], 0..80)) {
            prop_assert_eq!(find(&bytes), None);
        }

        #[test]
        fn a_type_is_one_word_of_the_text(text in "(\n   at |[.<>(): é\n]|Till){0,12}") {
            if let Some(exception) = parse(&text) {
                prop_assert!(text.contains(&exception.type_name) && !exception.type_name.contains([' ', '\n']));
            }
        }
    }
}
