//! One HTML file that works offline: findings, a timeline, a flame graph and tables.
//!
//! The page holds totals by stack and time slice, never single samples. Names reach it only as JSON, and its script
//! shows them only as text. `script/data.js` describes that JSON.

mod assets;
mod data;
mod families;
mod processes;
mod tables;
mod views;

use std::io::{self, Write};

use serde::Serialize;

pub use self::data::{Contents, Finding};

pub fn write(contents: Contents, out: &mut dyn Write) -> io::Result<()> {
    let data = data::collect(contents);
    let page = assets::page();
    out.write_all(page.before_data.as_bytes())?;
    write_json(&data, out)?;
    out.write_all(page.before_cells.as_bytes())?;
    // The browser can paint the graph before it has read these.
    for view in &data.views {
        let id = serde_json::to_value(view.id)?;
        write!(out, r#"<script id="cells-{}" type="application/json">"#, id.as_str().unwrap_or_default())?;
        write_json(&view.cells, out)?;
        writeln!(out, "</script>")?;
    }
    out.write_all(page.end.as_bytes())
}

/// With no `<` left, no name can close the script element.
fn write_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(serde_json::to_string(value)?.replace('<', "\\u003c").as_bytes())
}
