//! Fetches debug files by build id into a cache, from .NET symbol servers and from debuginfod.

use std::fs::DirBuilder;
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::http::StatusCode;

use super::http::{self, Endpoint};
use crate::binary::DebugSymbols;
use crate::model::FetchProblem;

const MAX_FILE_BYTES: u64 = 2 << 30;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// Is told the bytes that have arrived, and their total if the server gave it.
pub type Progress<'a> = &'a mut dyn FnMut(u64, Option<u64>);

/// The servers to ask, in order, and the folder that keeps their answers.
pub struct SymbolServers {
    servers: Vec<Endpoint>,
    cache: PathBuf,
    client: Agent,
}

impl SymbolServers {
    pub fn new(servers: Vec<Endpoint>, cache: PathBuf) -> SymbolServers {
        let client = http::client().timeout_global(Some(DOWNLOAD_TIMEOUT)).build().new_agent();
        SymbolServers { servers, cache, client }
    }

    /// It is laid out as a `--symbols` folder.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// The debug file of a build, from the cache or else from the first server that has it.
    pub fn debug_file(
        &mut self,
        build_id: &str,
        progress: Progress<'_>,
        problems: &mut Vec<FetchProblem>,
    ) -> Option<PathBuf> {
        // The id comes from a target or a trace, and goes into a path and a URL.
        if !(4..=128).contains(&build_id.len()) || !build_id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let build_id = build_id.to_ascii_lowercase();
        let path = path_by_build_id(&self.cache, &build_id);
        if is_debug_file_of(&path, &build_id) {
            return Some(path);
        }
        for server in self.servers.clone() {
            match self.fetch(&server, &build_id, &path, progress) {
                Ok(true) => return Some(path),
                Ok(false) => {}
                Err(problem) => {
                    if matches!(problem, FetchProblem::Unreachable { .. }) {
                        // Each further file would wait for it again.
                        self.servers.retain(|other| *other != server);
                    }
                    problems.push(problem);
                }
            }
        }
        None
    }

    /// Returns whether the server had the file. A URL does not tell its protocol, so both are tried.
    fn fetch(
        &self,
        server: &Endpoint,
        build_id: &str,
        path: &Path,
        progress: Progress<'_>,
    ) -> Result<bool, FetchProblem> {
        let debuginfod = format!("/buildid/{build_id}/debuginfo");
        let symbol_server = format!("/_.debug/elf-buildid-sym-{build_id:0<40}/_.debug");
        let mut answers = Vec::new();
        for key in [debuginfod, symbol_server] {
            let response = self.client.get(server.join(&key)).call();
            let response = response.map_err(|error| unreachable(server, error))?;
            if response.status() != StatusCode::OK {
                answers.push(response.status());
                continue;
            }
            let file = download(server, response.into_body(), path, progress)?;
            if !is_debug_file_of(file.path(), build_id) {
                return Err(FetchProblem::WrongFile { server: server.to_string(), build_id: build_id.to_owned() });
            }
            file.persist(path).map_err(|error| cannot_cache(path, error.error))?;
            return Ok(true);
        }
        // Servers refuse the other protocol's path in various ways, so one "not found" settles it.
        if answers.contains(&StatusCode::NOT_FOUND) {
            return Ok(false);
        }
        Err(unreachable(server, format_args!("it answers {}", answers[0])))
    }
}

/// Saves a body beside `path`, under a name that no reader looks for.
fn download(
    server: &Endpoint,
    body: ureq::Body,
    path: &Path,
    progress: Progress<'_>,
) -> Result<NamedTempFile, FetchProblem> {
    let too_large = || FetchProblem::TooLarge { server: server.to_string(), limit_gib: MAX_FILE_BYTES >> 30 };
    let total = body.content_length();
    if total.is_some_and(|total| total > MAX_FILE_BYTES) {
        return Err(too_large());
    }
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| cannot_cache(folder, error))?;
    let mut file = NamedTempFile::new_in(folder).map_err(|error| cannot_cache(folder, error))?;

    let mut reader = body.into_reader();
    let mut chunk = vec![0; 64 << 10];
    let mut received = 0;
    loop {
        let count = reader.read(&mut chunk).map_err(|error| unreachable(server, error))?;
        if count == 0 {
            return Ok(file);
        }
        received += count as u64;
        if received > MAX_FILE_BYTES {
            return Err(too_large());
        }
        file.write_all(&chunk[..count]).map_err(|error| cannot_cache(folder, error))?;
        progress(received, total);
    }
}

/// Where gdb would look in `folder`. `build_id` has four or more hexadecimal digits.
pub fn path_by_build_id(folder: &Path, build_id: &str) -> PathBuf {
    folder.join(format!(".build-id/{}/{}.debug", &build_id[..2], &build_id[2..]))
}

pub fn is_debug_file_of(path: &Path, build_id: &str) -> bool {
    DebugSymbols::open(path).is_some_and(|symbols| symbols.build_id().as_deref() == Some(build_id))
}

fn unreachable(server: &Endpoint, cause: impl ToString) -> FetchProblem {
    FetchProblem::Unreachable { server: server.to_string(), cause: cause.to_string() }
}

fn cannot_cache(path: &Path, error: io::Error) -> FetchProblem {
    FetchProblem::CannotCache { path: path.display().to_string(), cause: error.to_string() }
}
