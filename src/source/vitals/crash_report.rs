//! Reads what a .NET runtime prints of an unhandled exception, since the process dies before it sends that event.

use crate::nettrace::vitals::UnhandledException;
use crate::symbols::{is_framework_function, short_name};

const HEADING: &str = "Unhandled exception.";
const FRAME_PREFIX: &str = "   at ";

/// `None` unless the text starts as `Exception.ToString` does. Its end may be cut.
pub fn parse(text: &str) -> Option<UnhandledException> {
    let text = text.strip_prefix(HEADING).unwrap_or(text).trim_start();
    let first_line = text.lines().next()?;
    // The type may be followed by an error code.
    let type_name = first_line.split([':', ' ']).next().filter(|name| !name.is_empty())?;
    let message = first_line.split_once(": ").map_or("", |(_, message)| message);
    let frames = text.lines().filter_map(|line| line.strip_prefix(FRAME_PREFIX)?.split_once('('));
    let own = frames.map(|(path, _)| path).find(|path| !is_framework_function(path));
    Some(UnhandledException {
        type_name: type_name.to_owned(),
        message: message.to_owned(),
        method: own.map(method_name).unwrap_or_default(),
    })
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
        let UnhandledException { type_name, message, method } = parse(text).unwrap();
        [type_name, message, method]
    }

    #[test]
    fn the_first_frame_outside_the_framework_is_the_thrower() {
        let text = "Unhandled exception. System.Net.Sockets.SocketException (111): Refused: db\n   \
                    at System.Net.Sockets.Socket.Connect(EndPoint remoteEP)\n   \
                    at Shop.Till.<>c__DisplayClass1_0.<Open>b__0() in /src/Till.cs:line 3\n   at Shop.Till.Clo";
        assert_eq!(fields(text), ["System.Net.Sockets.SocketException", "Refused: db", "Till.Open"]);
        assert_eq!(fields("Oops\n   at System.Linq.Enumerable.Fir"), ["Oops", "", ""]);
        assert_eq!(parse("Unhandled exception. "), None);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn a_type_is_one_word_of_the_text(text in "(Unhandled exception\\.|\n   at |[.<>(): é\n]|Till){0,12}") {
            if let Some(exception) = parse(&text) {
                prop_assert!(text.contains(&exception.type_name) && !exception.type_name.contains([' ', '\n']));
            }
        }
    }
}
