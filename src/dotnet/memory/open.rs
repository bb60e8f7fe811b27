//! Opens a runtime: finds its image, puts its layout together, and has it checked.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::sync::Arc;

use super::error::OpenError;
use super::image::RuntimeImage;
use super::layout::Layout;
use super::read::ReadExt;
use super::runtime::Runtime;
use super::{descriptor, tables};
use crate::model::{Pid, SharedMemory};

/// The table has 129 to 158 slots. Other data follows it.
const DAC_SLOTS: usize = 160;

impl Runtime {
    pub fn of_process(pid: Pid) -> Result<Runtime, OpenError> {
        let (memory, image) = open_process(pid)?;
        Runtime::open(memory, &image)
    }

    /// `images` has the start and path of each mapping whose file offset is 0.
    pub fn find<'a>(
        memory: SharedMemory,
        images: impl IntoIterator<Item = (u64, &'a str)>,
    ) -> Result<Runtime, OpenError> {
        let image = RuntimeImage::find(&*memory, images)?;
        Runtime::open(memory, &image)
    }

    pub fn open(memory: SharedMemory, image: &RuntimeImage) -> Result<Runtime, OpenError> {
        let dac_slots = image.dac_table.map_or(Ok(Vec::new()), |table| memory.words(table, DAC_SLOTS))?;
        // The runtime fills the table as it starts.
        if dac_slots.first() == Some(&0) {
            return Err(OpenError::Starting);
        }
        let mut layout = image.descriptor.map_or(Ok(Layout::default()), |it| descriptor::read(&*memory, it))?;
        tables::complete(&mut layout, image.version.major, &dac_slots);
        Runtime::unchecked(memory, image.version, layout, dac_slots).checked()
    }
}

/// A live process's memory, which keeps to this address space across an exec, and the runtime's image in it.
pub fn open_process(pid: Pid) -> Result<(SharedMemory, RuntimeImage), OpenError> {
    // The main thread may have ended, and then has no address space.
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let folder = thread?.path();
        let maps = match fs::read(folder.join("maps")) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error.into()),
            maps => maps.unwrap_or_default(),
        };
        if !maps.is_empty() {
            let memory = File::open(folder.join("mem"))?;
            let image = RuntimeImage::find(&memory, String::from_utf8_lossy(&maps).lines().filter_map(image_start))?;
            return Ok((Arc::new(memory), image));
        }
    }
    Err(OpenError::NoRuntime)
}

/// The start and path in a line of `/proc/PID/maps`, if it maps the start of a file privately.
fn image_start(line: &str) -> Option<(u64, &str)> {
    let [range, access, offset, _device, _inode, path] = *Vec::from_iter(line.splitn(6, ' ')) else { return None };
    let start = u64::from_str_radix(range.split_once('-')?.0, 16).ok()?;
    (access.ends_with('p') && offset.bytes().all(|digit| digit == b'0')).then(|| (start, path.trim_start()))
}
