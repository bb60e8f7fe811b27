//! Finds the runtime among a process's ELF images, and reads its exports and version from memory.
//!
//! The file is not opened: it may have been replaced, or lie on another machine.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Sym64};
use object::pod::{self, Pod};

use super::error::{OpenError, ReadError, Result, ensure};
use super::handles::Version;
use super::read::ReadExt;
use crate::dotnet::recognise::version_from_mapping;
use crate::model::Memory;

const LIBRARY: &str = "libcoreclr.so";
const VERSION_MARK: &[u8] = b"@(#)Version ";
/// Builds that are not official releases carry this number.
const PLACEHOLDER_MAJOR: u32 = 42;
const OLDEST_MAJOR: u32 = 8;
const MAX_DATA_BYTES: u64 = 4 << 20;
const MAX_DYNAMIC_BYTES: u64 = 16 << 10;
const MAX_CHAIN: u32 = 256;

/// The image that holds a runtime of a version that can be read: `libcoreclr.so`, or a single-file app.
#[derive(Debug, Clone, Copy)]
pub struct RuntimeImage {
    pub version: Version,
    pub(super) dac_table: Option<u64>,
    pub(super) descriptor: Option<u64>,
}

impl RuntimeImage {
    /// `images` has the start and path of each mapping whose file offset is 0.
    pub fn find<'a>(
        memory: &dyn Memory,
        images: impl IntoIterator<Item = (u64, &'a str)>,
    ) -> std::result::Result<RuntimeImage, OpenError> {
        let images = images.into_iter().map(|(start, path)| (start, path.trim_end_matches(" (deleted)")));
        let mut failure = OpenError::NoRuntime;
        for (start, path) in images.filter(|(_, path)| may_hold_runtime(path)) {
            let is_library = path.ends_with(LIBRARY);
            match RuntimeImage::read(memory, start, path) {
                Ok(image) => return Ok(image),
                Err(error @ OpenError::UnknownVersion(_)) => return Err(error),
                // Only old runtimes export nothing for debuggers.
                Err(OpenError::NoRuntime) if is_library => {
                    return Err(OpenError::UnknownVersion(version_from_mapping(path).unwrap_or("(unknown)").into()));
                }
                Err(error) if is_library => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    fn read(memory: &dyn Memory, start: u64, path: &str) -> std::result::Result<RuntimeImage, OpenError> {
        let elf = LoadedElf::read(memory, start)?;
        let dac_table = elf.export("g_dacTable")?;
        let descriptor = elf.export("DotNetRuntimeContractDescriptor")?;
        if dac_table.is_none() && descriptor.is_none() {
            return Err(OpenError::NoRuntime);
        }
        let version = elf.version()?.or_else(|| parse_version(version_from_mapping(path)?));
        match version {
            Some(version) if version.major >= OLDEST_MAJOR => Ok(RuntimeImage { version, dac_table, descriptor }),
            Some(version) => Err(OpenError::UnknownVersion(version.to_string())),
            None => Err(OpenError::UnknownVersion("(unknown)".into())),
        }
    }
}

/// A single-file app can have any name, but it is no library, assembly or device. Reading a device could disturb it.
fn may_hold_runtime(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_other_library = name.ends_with(".so") || name.contains(".so.") || name.ends_with(".dll");
    let is_device = path.starts_with("/dev/") && !path.starts_with("/dev/shm/");
    name == LIBRARY || path.starts_with('/') && !is_other_library && !is_device
}

fn parse_version(text: &str) -> Option<Version> {
    let mut numbers = text.split(['.', '-', ' ']).map(|part| part.parse().ok());
    Some(Version { major: numbers.next()??, minor: numbers.next()??, patch: numbers.next()?? })
}

/// An ELF file as the loader has mapped it.
struct LoadedElf<'a> {
    memory: &'a dyn Memory,
    start: u64,
    /// What turns an address in the file into one in the process.
    bias: u64,
    segments: Vec<ProgramHeader64<LE>>,
}

fn records<T: Pod>(memory: &dyn Memory, address: u64, count: usize) -> Result<Vec<T>> {
    let bytes = memory.bytes(address, count * size_of::<T>())?;
    let (records, _) = pod::slice_from_bytes(&bytes, count).map_err(|()| ReadError::Unreadable(address))?;
    Ok(records.to_vec())
}

impl<'a> LoadedElf<'a> {
    fn read(memory: &'a dyn Memory, start: u64) -> Result<Self> {
        ensure(memory.array(start)? == *b"\x7fELF\x02\x01", "ELF header")?;
        let header = records::<FileHeader64<LE>>(memory, start, 1)?[0];
        let table = start.wrapping_add(header.e_phoff.get(LE));
        let segments: Vec<ProgramHeader64<LE>> = records(memory, table, header.e_phnum.get(LE).into())?;
        let first = segments.iter().find(|it| it.p_type.get(LE) == elf::PT_LOAD);
        let first = first.ok_or(ReadError::Invalid("ELF header"))?;
        let bias = start.wrapping_sub(first.p_vaddr.get(LE).wrapping_sub(first.p_offset.get(LE)));
        Ok(LoadedElf { memory, start, bias, segments })
    }

    /// The address that an entry of the dynamic section gives.
    fn dynamic(&self, tag: u64) -> Result<Option<u64>> {
        let Some(segment) = self.segments.iter().find(|it| it.p_type.get(LE) == elf::PT_DYNAMIC) else {
            return Ok(None);
        };
        let count = segment.p_filesz.get(LE).min(MAX_DYNAMIC_BYTES) as usize / 8;
        let words = self.memory.words(self.bias.wrapping_add(segment.p_vaddr.get(LE)), count)?;
        let value = words.as_chunks().0.iter().find(|[found, _]| *found == tag).map(|&[_, value]| value);
        // glibc relocates these in place, and musl does not.
        Ok(value.map(|value| if value < self.start { self.bias.wrapping_add(value) } else { value }))
    }

    /// Looks a symbol up in the GNU hash table.
    fn export(&self, name: &str) -> Result<Option<u64>> {
        const STRINGS: u64 = 5;
        const SYMBOLS: u64 = 6;
        const GNU_HASH: u64 = 0x6fff_fef5;
        let (Some(table), Some(symbols), Some(strings)) =
            (self.dynamic(GNU_HASH)?, self.dynamic(SYMBOLS)?, self.dynamic(STRINGS)?)
        else {
            return Ok(None);
        };
        let [bucket_count, first_symbol, filter_words] = self.memory.u32s(table, 3)?[..] else { return Ok(None) };
        let Some(bucket) = elf::gnu_hash(name.as_bytes()).checked_rem(bucket_count) else { return Ok(None) };
        let buckets = table.wrapping_add(16 + 8 * u64::from(filter_words));
        let chains = buckets.wrapping_add(4 * u64::from(bucket_count));
        let first = self.memory.u32(buckets.wrapping_add(4 * u64::from(bucket)))?;
        if first < first_symbol.max(1) {
            return Ok(None);
        }
        for index in first..first.saturating_add(MAX_CHAIN) {
            let address = symbols.wrapping_add(u64::from(index) * size_of::<Sym64<LE>>() as u64);
            let symbol = records::<Sym64<LE>>(self.memory, address, 1)?[0];
            if self.memory.c_string(strings.wrapping_add(symbol.st_name.get(LE).into()))? == name {
                return Ok(Some(self.bias.wrapping_add(symbol.st_value.get(LE))));
            }
            let is_last = self.memory.u32(chains.wrapping_add(4 * u64::from(index - first_symbol)))? & 1 == 1;
            if is_last {
                break;
            }
        }
        Ok(None)
    }

    /// From the mark that the build leaves in the image's data. `8.0.1525.16413` there is release 8.0.15.
    fn version(&self) -> Result<Option<Version>> {
        let is_data =
            |it: &&ProgramHeader64<LE>| it.p_type.get(LE) == elf::PT_LOAD && it.p_flags.get(LE).0 & elf::PF_W.0 != 0;
        for segment in self.segments.iter().filter(is_data).take(8) {
            let address = self.bias.wrapping_add(segment.p_vaddr.get(LE));
            let data = self.memory.bytes(address, segment.p_filesz.get(LE).min(MAX_DATA_BYTES) as usize)?;
            let marked = data.windows(VERSION_MARK.len() + 16).filter_map(|it| it.strip_prefix(VERSION_MARK));
            let mut versions = marked.filter_map(|text| parse_version(&String::from_utf8_lossy(text)));
            if let Some(version) = versions.find(|version| version.major != PLACEHOLDER_MAJOR) {
                return Ok(Some(Version { patch: version.patch / 100, ..version }));
            }
        }
        Ok(None)
    }
}
