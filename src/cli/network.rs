//! The options that use the network.

use std::cell::RefCell;
use std::env;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

use super::{UsageError, say, units};
use crate::analysis::FindDebugFile;
use crate::model::printable;
use crate::network::{Endpoint, SymbolServers, is_debug_file_of, path_by_build_id};
use crate::output::push::{Label, PushOptions, Server, parse_headers};

const MICROSOFT_SYMBOL_SERVER: &str = "https://msdl.microsoft.com/download/symbols";
const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";
const DEFAULT_PUSH_INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_PUSH_INTERVAL: Duration = Duration::from_secs(1);

/// Where debug files may be fetched.
#[derive(clap::Args, Default)]
pub struct SymbolServerArgs {
    /// Fetch debug files from this .NET symbol server or debuginfod; `microsoft` has the runtime's. May repeat
    #[arg(long, value_name = "URL|microsoft", value_parser = symbol_server)]
    symbol_server: Vec<Endpoint>,
}

/// Where a report may find debug files.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Names for stripped code")]
pub struct DebugFileArgs {
    /// A debug file, or a folder of them; may repeat
    #[arg(long, value_name = "PATH")]
    symbols: Vec<PathBuf>,
    #[command(flatten)]
    servers: SymbolServerArgs,
}

impl DebugFileArgs {
    pub fn finder(&self) -> anyhow::Result<FindDebugFile> {
        if let Some(missing) = self.symbols.iter().find(|path| !path.exists()) {
            let text =
                format!("--symbols {} does not exist\nfix: name a debug file, or their folder", missing.display());
            return Err(UsageError(text).into());
        }
        let places = self.symbols.clone();
        let fetched = RefCell::new(self.servers.debug_files()?);
        Ok(Rc::new(move |build_id, file_name| {
            let mut local = places.iter().flat_map(|place| debug_file_paths(place, build_id, file_name));
            local
                .find(|path| is_debug_file_of(path, build_id))
                .or_else(|| fetched.borrow_mut().find(build_id, file_name))
        }))
    }
}

fn debug_file_paths(place: &Path, build_id: &str, file_name: &str) -> Vec<PathBuf> {
    let by_name = ["debug", "dbg"].map(|extension| place.join(format!("{file_name}.{extension}")));
    [place.to_owned(), path_by_build_id(place, build_id), place.join(file_name)].into_iter().chain(by_name).collect()
}

fn symbol_server(text: &str) -> Result<Endpoint, String> {
    let url = if text.trim().eq_ignore_ascii_case("microsoft") { MICROSOFT_SYMBOL_SERVER } else { text };
    url.parse().map_err(|error| format!("{error}, or the word `microsoft`"))
}

impl SymbolServerArgs {
    /// For a recording, which uses the network only if the command line says so.
    pub fn for_recording(&self) -> anyhow::Result<Option<SymbolServers>> {
        if self.symbol_server.iter().any(Endpoint::has_credentials) {
            let text = "a password in --symbol-server would be written into the trace\n\
                        fix: record without it, and name that server in DEBUGINFOD_URLS for `ucollect report`";
            return Err(UsageError(text.into()).into());
        }
        if self.symbol_server.is_empty() {
            return Ok(None);
        }
        Ok(Some(SymbolServers::new(self.symbol_server.clone(), cache_folder()?)))
    }

    /// For reading a trace. With no server, the files that were fetched earlier are still found.
    fn debug_files(&self) -> anyhow::Result<DebugFiles> {
        let mut servers = self.symbol_server.clone();
        // gdb allows words such as `ima:enforcing` among the URLs.
        let listed = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        for word in listed.split_whitespace().filter(|word| !word.starts_with("ima:")) {
            match word.parse() {
                Ok(server) => servers.push(server),
                Err(error) => say(&format!("warning: an entry of DEBUGINFOD_URLS is ignored: {error}")),
            }
        }
        match cache_folder() {
            Ok(cache) => Ok(DebugFiles(Some(SymbolServers::new(servers, cache)))),
            Err(_) if servers.is_empty() => Ok(DebugFiles(None)),
            Err(error) => Err(error),
        }
    }
}

fn cache_folder() -> anyhow::Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let base = named.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("there is no folder to keep debug files in\nfix: set XDG_CACHE_HOME")?.join("ucollect"))
}

/// Finds debug files while the user waits, and says how that goes.
struct DebugFiles(Option<SymbolServers>);

impl DebugFiles {
    pub fn find(&mut self, build_id: &str, file_name: &str) -> Option<PathBuf> {
        let servers = self.0.as_mut()?;
        let mut bar = None;
        let mut show_progress = |received, total| {
            bar.get_or_insert_with(|| progress_bar(file_name, total)).set_position(received);
        };
        let mut problems = Vec::new();
        let file = servers.debug_file(build_id, &mut show_progress, &mut problems);
        if let Some(bar) = bar {
            bar.finish_and_clear();
            if file.is_some() {
                say(&format!("Fetched the symbols of {file_name} into {}", servers.cache().display()));
            }
        }
        for problem in problems {
            say(&format!("warning: {problem}"));
        }
        file
    }
}

/// It is drawn only on a terminal.
fn progress_bar(file_name: &str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "Fetching the symbols of {msg}: {bytes} of {total_bytes}"),
        None => (ProgressBar::no_length(), "Fetching the symbols of {msg}: {bytes}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_message(printable(file_name).to_string())
}

/// Where a recording sends its profiles.
#[derive(clap::Args)]
#[command(next_help_heading = "Fleets")]
pub struct PushArgs {
    /// Send profiles to otlp=URL or pyroscope=URL, and write a file only with -o. Headers come from
    /// OTEL_EXPORTER_OTLP_HEADERS. May repeat
    #[arg(long, value_name = "PROTOCOL=URL")]
    push: Vec<Server>,
    /// How often to send them [default: 10s]
    #[arg(long, value_name = "T", value_parser = push_interval, requires = "push")]
    push_interval: Option<Duration>,
    /// A label for every profile. May repeat
    #[arg(long, value_name = "KEY=VALUE", requires = "push")]
    label: Vec<Label>,
}

fn push_interval(text: &str) -> Result<Duration, String> {
    let interval = units::duration(text)?;
    if interval < SHORTEST_PUSH_INTERVAL { Err("it must be 1s or longer".into()) } else { Ok(interval) }
}

impl PushArgs {
    pub fn options(&self) -> anyhow::Result<Option<PushOptions>> {
        if self.push.is_empty() {
            return Ok(None);
        }
        if self.push.iter().any(|server| server.endpoint.has_credentials()) {
            let text = format!(
                "a password in --push is visible to every user of this host\n\
                 fix: set {HEADERS_VARIABLE}='Authorization=Basic%20BASE64' instead"
            );
            return Err(UsageError(text).into());
        }
        let headers = parse_headers(&env::var(HEADERS_VARIABLE).unwrap_or_default()).map_err(|number| {
            UsageError(format!(
                "item {number} of {HEADERS_VARIABLE} is no header\n\
                 fix: write it as KEY=VALUE,KEY=VALUE, with %2C for a comma in a value"
            ))
        })?;
        Ok(Some(PushOptions {
            servers: self.push.clone(),
            interval: self.push_interval.unwrap_or(DEFAULT_PUSH_INTERVAL),
            host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            labels: self.label.clone(),
            headers,
        }))
    }
}
