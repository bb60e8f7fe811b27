//! Puts the page's markup, style sheets and script modules into one document.

const MARKUP: &str = include_str!("page.html");
const STYLES: [&str; 2] = [include_str!("theme.css"), include_str!("page.css")];
/// Each comes after those that it imports.
const MODULES: [&str; 22] = [
    include_str!("script/data.js"),
    include_str!("script/dom.js"),
    include_str!("script/format.js"),
    include_str!("script/time.js"),
    include_str!("script/state.js"),
    include_str!("script/stacks.js"),
    include_str!("script/search.js"),
    include_str!("script/boxes.js"),
    include_str!("script/selection.js"),
    include_str!("script/canvas.js"),
    include_str!("script/layout.js"),
    include_str!("script/tiles.js"),
    include_str!("script/flame.js"),
    include_str!("script/axis.js"),
    include_str!("script/timeline.js"),
    include_str!("script/counters.js"),
    include_str!("script/method_weights.js"),
    include_str!("script/methods.js"),
    include_str!("script/findings.js"),
    include_str!("script/routes.js"),
    include_str!("script/controls.js"),
    include_str!("script/main.js"),
];

/// The document, cut where the data goes.
pub struct Page {
    pub before_data: String,
    pub before_cells: String,
    pub end: &'static str,
}

pub fn page() -> Page {
    let (head, rest) = MARKUP.split_once("/*DATA*/").unwrap_or((MARKUP, ""));
    let (middle, end) = rest.split_once("<!--CELLS-->\n").unwrap_or((rest, ""));
    Page {
        before_data: head.replace("/*STYLE*/", &STYLES.concat()),
        before_cells: middle.replace("/*SCRIPT*/", &script()),
        end,
    }
}

/// A module in a page cannot import another, so they share one scope, and their top-level names must differ.
fn script() -> String {
    let mut script = String::from("\"use strict\";\n");
    let mut is_in_import = false;
    for line in MODULES.iter().flat_map(|module| module.lines()) {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else {
            script.push_str(line.strip_prefix("export ").unwrap_or(line));
            script.push('\n');
        }
    }
    script
}

#[test]
fn no_top_level_name_hides_another() {
    let script = script();
    let declared = script.lines().filter_map(|line| {
        let rest = ["const ", "let ", "function ", "class "].iter().find_map(|word| line.strip_prefix(word))?;
        rest.split([' ', '(']).next()
    });
    let mut names = std::collections::BTreeSet::new();
    for name in declared {
        assert!(names.insert(name), "{name} is declared twice");
    }
    assert!(names.contains("showPage"));
}
