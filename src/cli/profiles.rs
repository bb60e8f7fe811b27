//! `ucollect list-profiles`.

use std::process::ExitCode;

use super::columns;
use crate::dotnet::{CLR_KEYWORDS, Profile};

pub fn run() -> anyhow::Result<ExitCode> {
    let mut rows = Vec::new();
    for profile in Profile::ALL {
        let default = if Profile::DEFAULT.contains(&profile) { " (default)" } else { "" };
        rows.push([profile.name().to_owned(), format!("{}{default}", profile.describe())]);
        rows.extend(profile.providers().iter().map(|provider| [String::new(), format!("  {provider}")]));
    }
    let (alias, meaning) = Profile::WALL_CLOCK;
    rows.push([alias.to_owned(), format!("The same as {}", meaning.map(Profile::name).join(","))]);
    let mut lines = columns::align(&rows, &[]);
    lines.extend([String::new(), "Keywords for --clrevents, to be joined with +:".to_owned()]);
    let names = CLR_KEYWORDS.map(|(name, _)| name);
    lines.extend(names.chunks(5).map(|names| format!("  {}", names.join(" "))));
    columns::print(&lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}
