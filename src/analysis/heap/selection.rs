//! Finds the types that a typed name means.

use super::types::Contents;
use crate::gcdump::names;

const MAX_SUGGESTIONS: usize = 4;
const KEYWORDS: [(&str, &str); 7] = [
    ("int", "int32"),
    ("uint", "uint32"),
    ("long", "int64"),
    ("ulong", "uint64"),
    ("short", "int16"),
    ("float", "single"),
    ("bool", "boolean"),
];

/// No type of the heap fits a name. It holds the nearest ones.
#[derive(Debug)]
pub struct NoSuchType(pub Vec<String>);

/// Tries the whole name, then without namespaces, then without type arguments, then any part. Case is ignored.
pub fn select_types<'a>(contents: &Contents<'a>, typed: &str) -> Result<Vec<&'a str>, NoSuchType> {
    let all = || contents.types.iter().map(|row| row.name);
    if let Some(name) = all().find(|&name| name == typed) {
        return Ok(vec![name]);
    }
    let wanted = names::from_runtime(&typed.replace(' ', "")).to_lowercase();
    let short = without_namespaces(&wanted);
    let is_qualified = short.len() < wanted.len();
    let tests: [&dyn Fn(&str) -> bool; 5] = [
        &|name| name == wanted,
        &|name| name.replace('+', ".").ends_with(&format!(".{}", wanted.replace('+', "."))),
        &|name| (!is_qualified || wanted.contains('<')) && without_namespaces(name) == short,
        &|name| {
            name.ends_with('>')
                && name.split('<').next().is_some_and(|it| it == wanted || without_namespaces(it) == wanted)
        },
        &|name| !wanted.is_empty() && name.contains(&wanted),
    ];
    for fits in tests {
        let found: Vec<&str> = all().filter(|name| fits(&name.to_lowercase())).collect();
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let mut nearest: Vec<&str> = all().collect();
    nearest.sort_by_cached_key(|name| strsim::levenshtein(&without_namespaces(&name.to_lowercase()), &short));
    Err(NoSuchType(nearest.into_iter().take(MAX_SUGGESTIONS).map(str::to_owned).collect()))
}

/// `a.list<b.c+d,int>` as `list<d,int32>`.
fn without_namespaces(name: &str) -> String {
    const ENDS: [char; 4] = ['<', '>', ',', '['];
    let mut short = String::new();
    for piece in name.split_inclusive(ENDS) {
        let piece = piece.rsplit(['.', '+']).next().unwrap_or(piece);
        let (word, end) = piece.split_at(piece.trim_end_matches(ENDS).len());
        short.push_str(KEYWORDS.iter().find(|(keyword, _)| *keyword == word).map_or(word, |(_, name)| name));
        short.push_str(end);
    }
    short
}
