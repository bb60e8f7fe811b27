//! Works out a request's route from its path and the values of the route's parameters.
//!
//! No event gives a request's template. The runtime only lists those that were matched, which supply the spelling.

use std::borrow::Cow;

const LEAST_ID_LENGTH: usize = 16;

/// The path with `{name}` in place of each value. `values` reads `[name, value],[name, value]`.
pub fn pattern(path: &str, values: &str) -> String {
    let pairs = match values.strip_prefix('[').and_then(|list| list.strip_suffix(']')) {
        Some(list) => list.split("],[").filter_map(name_and_value).collect(),
        None => Vec::new(),
    };
    let naming = naming_values(&pairs);
    let mut segments: Vec<_> = path.trim_matches('/').split('/').map(Cow::Borrowed).collect();
    // From the right, since a value can equal a fixed word before it.
    for &(name, value) in pairs.iter().rev().filter(|(name, value)| !naming.contains(name) && !value.is_empty()) {
        replace_value(&mut segments, name, value.trim_matches('/'));
    }
    if pairs.is_empty() {
        for segment in segments.iter_mut().filter(|segment| looks_like_id(segment)) {
            *segment = Cow::Borrowed("{id}");
        }
    }
    let mut pattern = String::with_capacity(2 * path.len());
    pattern.extend(segments.iter().flat_map(|segment| ["/", segment]));
    pattern
}

fn name_and_value(pair: &str) -> Option<(&str, &str)> {
    let (name, rest) = pair.split_once(',')?;
    Some((name, rest.strip_prefix(' ')?))
}

/// The values by which MVC or Razor Pages tell their routes apart. Elsewhere these names are plain parameters.
fn naming_values(pairs: &[(&str, &str)]) -> &'static [&'static str] {
    let value = |wanted: &str| pairs.iter().find(|(name, _)| *name == wanted).map(|&(_, value)| value);
    if value("controller").is_some() && value("action").is_some() {
        &["controller", "action", "area"]
    } else if value("page").is_some_and(|page| page.starts_with('/')) {
        &["page", "area"]
    } else {
        &[]
    }
}

fn replace_value(segments: &mut Vec<Cow<'_, str>>, name: &str, value: &str) {
    let rest: Vec<_> = if value.contains('/') { value.split('/').map(Cow::Borrowed).collect() } else { Vec::new() };
    if !rest.is_empty() && segments.ends_with(&rest) {
        segments.truncate(segments.len() - rest.len());
        segments.push(format!("{{*{name}}}").into());
    } else if let Some(segment) = segments.iter_mut().rfind(|segment| *segment == value) {
        *segment = ["{", name, "}"].concat().into();
    } else if let Some((segment, at)) =
        segments.iter_mut().rev().find_map(|segment| word_in(segment, value).map(|at| (segment, at)))
    {
        segment.to_mut().replace_range(at..at + value.len(), &format!("{{{name}}}"));
    }
}

/// Where `word` stands by itself in a segment such as `report.pdf`, or after the letters of one such as `v2`.
fn word_in(segment: &str, word: &str) -> Option<usize> {
    let is_whole = |&at: &usize| {
        let joins = |c: char| {
            c == '{'
                || c == '}'
                || c.is_alphanumeric() && word.starts_with(|it: char| it.is_numeric() == c.is_numeric())
        };
        !segment[..at].ends_with(joins) && !segment[at + word.len()..].starts_with(joins)
    };
    segment.rmatch_indices(word).map(|(at, _)| at).find(is_whole).filter(|_| !word.is_empty())
}

/// For an application without routing.
fn looks_like_id(segment: &str) -> bool {
    let is_number = !segment.is_empty() && segment.bytes().all(|byte| byte.is_ascii_digit());
    is_number
        || segment.len() >= LEAST_ID_LENGTH && segment.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// The template that a pattern or a path fits best: the one with the most fixed words.
pub fn template_of<'a>(pattern: &str, templates: &'a [String]) -> Option<&'a str> {
    let rated = templates.iter().filter_map(|template| Some((fit(pattern, template)?, template.as_str())));
    rated.max_by_key(|&(rating, _)| rating).map(|(_, template)| template)
}

/// How many segments agree exactly, or `None` if any cannot.
fn fit(pattern: &str, template: &str) -> Option<usize> {
    let mut given = pattern.split('/').filter(|segment| !segment.is_empty());
    let mut rating = 0;
    for wanted in template.split('/').filter(|segment| !segment.is_empty()) {
        let parameter = parameter_name(wanted);
        match (given.next(), parameter) {
            // One such template serves many actions, unless the pattern has the parameter too.
            (segment, Some(name @ ("controller" | "action"))) if segment.and_then(parameter_name) != Some(name) => {
                return None;
            }
            (_, Some(_)) if wanted.starts_with("{*") => return Some(rating),
            (Some(segment), Some(name)) => rating += usize::from(parameter_name(segment) == Some(name)),
            (Some(segment), None) if segment.eq_ignore_ascii_case(wanted) => rating += 2,
            (None, Some(_)) if wanted.ends_with("?}") || wanted.contains('=') => {}
            _ => return None,
        }
    }
    given.next().is_none().then_some(rating + 1)
}

fn parameter_name(segment: &str) -> Option<&str> {
    segment.split_once('{')?.1.trim_start_matches('*').split([':', '=', '?', '}']).next()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_become_parameters() {
        assert_eq!(pattern("/orders/orders/", "[id, orders]"), "/orders/{id}");
        assert_eq!(pattern("/a/1/b/1", "[x, 1],[y, 1]"), "/a/{x}/b/{y}");
        assert_eq!(pattern("/files/a/b.txt", "[path, a/b.txt]"), "/files/{*path}");
        assert_eq!(pattern("/v2/report.pdf", "[version, 2],[name, report],[kind, pdf]"), "/v{version}/{name}.{kind}");
        assert_eq!(pattern("/Cart/Show/7", "[controller, Cart],[action, Show],[id, 7]"), "/Cart/Show/{id}");
        assert_eq!(pattern("/users/41/photo", ""), "/users/{id}/photo");
    }

    #[test]
    fn only_mvc_and_razor_pages_name_a_route_by_its_values() {
        assert_eq!(pattern("/news/7", "[page, 7]"), "/news/{page}");
        assert_eq!(pattern("/weather/kent/show", "[area, kent],[action, show]"), "/weather/{area}/{action}");
        assert_eq!(pattern("/News/List/7", "[controller, News],[action, List],[page, 7]"), "/News/List/{page}");
        assert_eq!(pattern("/Admin/Users/7", "[area, Admin],[page, /Users],[id, 7]"), "/Admin/Users/{id}");
        let templates = ["/news/{page=1}", "/jobs/{action}"].map(String::from);
        assert_eq!(template_of("/news", &templates), Some("/news/{page=1}"));
        assert_eq!(template_of("/jobs/{action}", &templates), Some("/jobs/{action}"));
        assert_eq!(template_of("/jobs/List", &templates), None);
    }

    #[test]
    fn the_most_exact_template_is_taken() {
        let templates =
            ["/orders/{id:int}", "orders/new", "/files/{*path}", "{controller=Home}/{action=Index}", "/{*rest}"]
                .map(String::from);
        assert_eq!(template_of("/orders/{id}", &templates), Some("/orders/{id:int}"));
        assert_eq!(template_of("/Orders/New", &templates), Some("orders/new"));
        assert_eq!(template_of("/files/{path}", &templates), Some("/files/{*path}"));
        assert_eq!(template_of("/Cart/Show", &templates[..4]), None);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn any_path_gives_a_pattern(path in "[/a1é{}.]{0,12}", value in "[/a1é{}.]{0,3}") {
            let pattern = pattern(&path, &format!("[x, {value}]"));
            prop_assert!(pattern.starts_with('/'));
            let catch_all = ["/{*all}".to_owned()];
            prop_assert!(template_of(&pattern, &catch_all).is_some());
        }
    }
}
