//! Finds and removes the bracketed parts of a function's name.

/// Where the parenthesis that closes `name` opens, if it follows a function's name.
pub fn argument_list_at(name: &str) -> Option<usize> {
    name.strip_suffix(')')?;
    let mut depth = 0;
    let at = name.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    })?;
    (!name[..at].ends_with(' ')).then_some(at)
}

pub fn without_brackets(text: &str, open: char, close: char) -> String {
    let mut depth = 0_usize;
    let is_outside = |&c: &char| {
        let was_outside = depth == 0;
        depth = (depth + usize::from(c == open)).saturating_sub(usize::from(c == close));
        was_outside && depth == 0
    };
    text.chars().filter(is_outside).collect()
}
