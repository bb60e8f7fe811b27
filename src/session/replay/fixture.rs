//! A short capture that replays on any machine and in any build, since it brings all that is read of the host.
//!
//! `records.jsonl.gz` has the options, and then a step on each line. `host.gz` has a [`SavedHost`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, bail};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::capture;
use super::player::{Player, Replayed, Step};
use crate::pipeline;
use crate::process::{FileId, MappedFile};
use crate::record::{Record, RecordKind};
use crate::resolve::Host;
use crate::session::destination::OutputPlan;
use crate::symbols::KernelSymbols;
use crate::sys::guarded_file::GuardedFile;
use crate::sys::root::Root;

const RECORDS: &str = "records.jsonl.gz";
const HOST: &str = "host.gz";
const MOST_ROWS: usize = 200;
const PAGE_BYTES: u64 = 256;

/// The pages that have been asked of each file, by path.
type PagesRead = Arc<Mutex<BTreeMap<String, BTreeSet<u64>>>>;

/// What a replay reads beside its records.
#[derive(Default, Serialize, Deserialize)]
struct SavedHost {
    /// By path: its size, and some of its pages by their numbers.
    files: BTreeMap<String, (u64, BTreeMap<u64, Vec<u8>>)>,
    /// By path.
    perf_maps: BTreeMap<String, Vec<u8>>,
    vdso: Vec<u8>,
    kallsyms: String,
}

/// Turns the start of a capture into a fixture. The recording's binaries must still be there.
pub fn make_fixture(capture: &Path, folder: &Path) -> anyhow::Result<()> {
    let Host { kernel, vdso, .. } = Host::current();
    let mut host = SavedHost { vdso, ..SavedHost::default() };
    let (options, steps) = capture::read(capture, 1)?;
    let mut lines = GzEncoder::new(File::create(folder.join(RECORDS))?, Compression::best());
    writeln!(lines, "{}", serde_json::to_string(&pipeline::Options { header_keys: Vec::new(), ..options })?)?;
    let mut rows = 0;
    for step in steps {
        let mut step = step?;
        step.batch.records.retain(|record| {
            rows += usize::from(record.is_row());
            !matches!(record.body, RecordKind::Note(_) | RecordKind::KernelCodeLoaded { .. })
                && (rows <= MOST_ROWS || !record.is_row())
        });
        for record in &mut step.batch.records {
            host.take_from(record, kernel.as_ref());
        }
        writeln!(lines, "{}", serde_json::to_string(&step)?)?;
    }
    lines.finish()?;

    let nowhere = OutputPlan { memory: Some(Arc::new(tempfile::tempfile()?)), ..OutputPlan::default() };
    let (_, pages_read) = play(folder, &host, nowhere, |path| File::open(path).ok())?;
    for (path, numbers) in pages_read {
        let bytes = fs::read(&path)?;
        let page = |number: u64| Some((number, bytes.chunks(PAGE_BYTES as usize).nth(number as usize)?.to_vec()));
        host.files.insert(path, (bytes.len() as u64, numbers.into_iter().filter_map(page).collect()));
    }
    postcard::to_io(&host, GzEncoder::new(File::create(folder.join(HOST))?, Compression::best()))?.finish()?;
    Ok(())
}

pub fn replay(folder: &Path, output: OutputPlan) -> anyhow::Result<Replayed> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(folder.join(HOST)).context("the folder is no fixture")?).read_to_end(&mut bytes)?;
    let host: SavedHost = postcard::from_bytes(&bytes)?;
    let (replayed, pages_read) = play(folder, &host, output, |path| host.rebuild(path))?;
    for (path, numbers) in pages_read {
        let (size, pages) = &host.files[&path];
        if let Some(number) = numbers.iter().find(|&number| number * PAGE_BYTES < *size && !pages.contains_key(number))
        {
            bail!(
                "the fixture lacks page {number} of {path}\nfix: record it again, with the line in its file `command`"
            );
        }
    }
    Ok(replayed)
}

fn play(
    folder: &Path,
    host: &SavedHost,
    output: OutputPlan,
    open: impl Fn(&str) -> Option<File>,
) -> anyhow::Result<(Replayed, BTreeMap<String, BTreeSet<u64>>)> {
    // The processes get a root of their own, so that nothing is found on this machine.
    let root_folder = tempfile::tempdir()?;
    fs::create_dir(root_folder.path().join("tmp"))?;
    for (path, bytes) in &host.perf_maps {
        fs::write(root_folder.path().join("tmp").join(Path::new(path).file_name().context("a path is empty")?), bytes)?;
    }
    let root = Arc::new(Root::at(root_folder.path())?);
    let kernel = KernelSymbols::parse(host.kallsyms.as_bytes(), "")?;
    let mut lines = BufReader::new(GzDecoder::new(File::open(folder.join(RECORDS))?)).lines();
    let options = serde_json::from_str(&lines.next().context("the fixture has no records")??)?;
    let mut player =
        Player::start(options, Host { kernel: Some(kernel), vdso: host.vdso.clone(), ..Host::default() }, output)?;
    let pages_read = PagesRead::default();
    for line in lines {
        let mut step: Step = serde_json::from_str(&line?)?;
        for record in &mut step.batch.records {
            if let RecordKind::Described(info) = &mut record.body {
                info.root = Some(root.clone());
                info.user = nix::unistd::geteuid().as_raw();
            }
        }
        player.play(step, |path| watched(open(path)?, path, &pages_read));
    }
    let replayed = player.finish()?;
    let pages_read = pages_read.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok((replayed, pages_read))
}

fn watched(file: File, path: &str, pages_read: &PagesRead) -> Option<MappedFile> {
    let id = FileId::of(&file.metadata().ok()?);
    let (path, pages_read) = (path.to_owned(), pages_read.clone());
    pages_read.lock().ok()?.insert(path.clone(), BTreeSet::new());
    let note = move |bytes: Range<u64>| {
        let mut pages_read = pages_read.lock().unwrap_or_else(PoisonError::into_inner);
        pages_read.entry(path.clone()).or_default().extend(bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES));
    };
    Some(MappedFile { id, file: Arc::new(GuardedFile::trusted(file).watched(Box::new(note))) })
}

impl SavedHost {
    /// Saves the perf map and the kernel's symbols that a record needs, and clears what it says of this machine.
    fn take_from(&mut self, record: &mut Record, kernel: Option<&KernelSymbols>) {
        let unpacked = if let RecordKind::RawMessage(raw) = &record.body {
            raw.open().and_then(|it| it.row()).map(RecordKind::from)
        } else {
            None
        };
        let addresses = match unpacked.as_ref().unwrap_or(&record.body) {
            RecordKind::Sample(sample) => &sample.stack.kernel[..],
            RecordKind::WaitEnded(wait) => &wait.stack.kernel,
            RecordKind::Event(event) => &event.stack.kernel,
            _ => &[],
        };
        for symbol in
            addresses.iter().flat_map(|&address| [address, address - 1]).filter_map(|address| kernel?.lookup(address))
        {
            let line = format!("{:x} t {}\n", symbol.start, symbol.name);
            if !self.kallsyms.contains(&line) {
                let _ = writeln!(self.kallsyms, "{line}{:x} t _etext", symbol.start + symbol.size);
            }
        }
        if let RecordKind::Described(info) = &mut record.body {
            info.cgroup.clear();
            info.container.clear();
            let path = format!("/tmp/perf-{}.map", info.own_pid);
            self.perf_maps.extend(fs::read(&path).ok().map(|bytes| (path, bytes)));
        }
    }

    fn rebuild(&self, path: &str) -> Option<File> {
        let (size, pages) = self.files.get(path)?;
        let file = tempfile::tempfile().ok()?;
        file.set_len(*size).ok()?;
        for (number, page) in pages {
            file.write_all_at(page, number * PAGE_BYTES).ok()?;
        }
        Some(file)
    }
}
