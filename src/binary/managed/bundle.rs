//! The list of files that a single-file app carries behind its native host.

use super::cursor::Cursor;
use crate::binary::contents::Contents;
use crate::binary::error::{BinaryError, Result};

/// The host keeps the offset of the list in the eight bytes before this mark.
const MARK: [u8; 16] = [0x8b, 0x12, 0x02, 0xb9, 0x6a, 0x61, 0x20, 0x38, 0x72, 0x7b, 0x93, 0x02, 0x14, 0xd7, 0xa0, 0x32];
const MAX_HOST_DATA_BYTES: usize = 4 << 20;
const MAX_LIST_BYTES: usize = 1 << 20;
const ASSEMBLY: u8 = 1;

/// An assembly in a bundle.
pub struct Member {
    pub name: String,
    pub offset: u64,
    pub contents: Contents,
}

/// The assemblies that are stored uncompressed, by offset. The runtime maps only those from the file.
pub fn assemblies(file: &Contents, host_data: &Contents) -> Result<Vec<Member>> {
    let data = host_data.prefix(0, MAX_HOST_DATA_BYTES)?;
    let Some(marked) = data.windows(8 + MARK.len()).find(|window| window.ends_with(&MARK)) else {
        return Ok(Vec::new());
    };
    match Cursor::new(marked).fixed(8)? {
        0 => Ok(Vec::new()),
        offset => parse_list(file, &file.prefix(offset, MAX_LIST_BYTES)?)
            .map_err(|_| BinaryError::Damaged("list of bundled files")),
    }
}

fn parse_list(file: &Contents, list: &[u8]) -> Result<Vec<Member>> {
    let mut list = Cursor::new(list);
    let (major, _minor, count, _id) = (list.u32()?, list.u32()?, list.u32()?, text(&mut list)?);
    if major >= 2 {
        // The places of two configuration files, and flags.
        list.take(40)?;
    }
    let mut members = Vec::new();
    for _ in 0..count {
        let (offset, size) = (list.fixed(8)?, list.fixed(8)?);
        let compressed_size = if major >= 6 { list.fixed(8)? } else { 0 };
        let (kind, name) = (list.u8()?, text(&mut list)?);
        if kind == ASSEMBLY && compressed_size == 0 {
            members.push(Member { name, offset, contents: file.slice(offset, size)? });
        }
    }
    members.sort_unstable_by_key(|member| member.offset);
    Ok(members)
}

/// A length in one or two groups of seven bits, then UTF-8.
fn text(list: &mut Cursor) -> Result<String> {
    let low = usize::from(list.u8()?);
    let len = if low < 0x80 { low } else { low & 0x7f | usize::from(list.u8()?) << 7 };
    Ok(String::from_utf8_lossy(list.take(len)?).into_owned())
}
