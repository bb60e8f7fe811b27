//! Portable PDBs: which source line each part of a method's IL comes from.

use std::collections::hash_map::Entry;
use std::io::Read;
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use object::LittleEndian as LE;
use object::pe::ImageDebugDirectory;
use rustc_hash::FxHashMap;

use super::cursor::{Cursor, DAMAGED};
use super::metadata::{Metadata, Table};
use super::pe::{DEBUG_CODEVIEW, DEBUG_NAME_OFFSET, PeFile};
use crate::binary::contents::{Contents, MAX_NAME_BYTES};
use crate::binary::error::{BinaryError, Result, check_limit};
use crate::model::SourceLine;
use crate::sys::guarded_file::GuardedFile;

const DEBUG_EMBEDDED_PDB: u32 = 17;
const MAX_EMBEDDED_BYTES: u64 = 64 << 20;
const MAX_POINTS_BYTES: usize = 1 << 20;

/// Opens each file of this name that might be the PDB, the likeliest first.
pub type OpenPdb<'a> = &'a dyn Fn(&str) -> Vec<GuardedFile>;

/// The PDB of one build of an assembly.
pub struct Pdb {
    metadata: Metadata,
    inflated_bytes: usize,
}

/// Where the IL of a statement starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SequencePoint {
    pub il_offset: u32,
    pub source: SourceLine,
}

impl Pdb {
    pub(super) fn of(assembly: &PeFile, open: OpenPdb) -> Result<Option<Pdb>> {
        let entries = assembly.debug_entries()?;
        let find = |kind| entries.iter().find(|entry| entry.typ.get(LE).0 == kind);
        if let Some(entry) = find(DEBUG_EMBEDDED_PDB) {
            return Pdb::embedded(assembly, entry).map(Some);
        }
        // Precompiling adds a record for a PDB of the native code, before the one for the IL.
        let mut records = entries.iter().filter(|entry| entry.typ.get(LE).0 == DEBUG_CODEVIEW);
        records.next_back().map_or(Ok(None), |entry| Pdb::in_file(assembly, entry, open))
    }

    fn embedded(assembly: &PeFile, entry: &ImageDebugDirectory) -> Result<Pdb> {
        const DAMAGED: BinaryError = BinaryError::Damaged("embedded PDB");
        let record = assembly.at(entry.address_of_raw_data.get(LE))?.slice(0, entry.size_of_data.get(LE).into())?;
        if record.array(0)? != *b"MPDB" {
            return Err(DAMAGED);
        }
        let size = u64::from(record.u32(4)?);
        check_limit("embedded PDB", size, MAX_EMBEDDED_BYTES)?;
        let mut bytes = Vec::new();
        DeflateDecoder::new(record.tail(8)?.reader()).take(size).read_to_end(&mut bytes).map_err(|_| DAMAGED)?;
        Ok(Pdb { inflated_bytes: bytes.len(), metadata: Metadata::parse(&Contents::of_bytes(bytes))? })
    }

    fn in_file(assembly: &PeFile, entry: &ImageDebugDirectory, open: OpenPdb) -> Result<Option<Pdb>> {
        let record = assembly.at(entry.address_of_raw_data.get(LE))?;
        let id = [&record.array::<16>(4)?[..], &entry.time_date_stamp.get(LE).to_le_bytes()].concat();
        let path = record.c_string(DEBUG_NAME_OFFSET)?;
        let mut outcome = Ok(None);
        for file in open(file_name(&path)) {
            let contents = Contents::of_file(Arc::new(file))?;
            outcome = match Metadata::parse(&contents) {
                Ok(metadata) if metadata.pdb_id().is_ok_and(|found| found[..] == id) => {
                    return Ok(Some(Pdb { metadata, inflated_bytes: 0 }));
                }
                Ok(_) => Err(BinaryError::OtherBuild("PDB")),
                Err(_) if contents.prefix(0, 9)? == b"Microsoft" => {
                    Err(BinaryError::Unsupported("a PDB in the Windows format"))
                }
                Err(_) => Err(BinaryError::Damaged("PDB")),
            };
        }
        outcome
    }

    /// The statements of the method in a row of the `MethodDef` table, in order. Code that the compiler hides is
    /// left out.
    pub fn sequence_points(&self, method: u32) -> Result<Vec<SequencePoint>> {
        if self.metadata.row_count(Table::METHOD_DEBUG_INFORMATION) == 0 {
            return Ok(Vec::new());
        }
        let [document, points, ..] = self.metadata.row(Table::METHOD_DEBUG_INFORMATION, method)?;
        let points = decode_points(&self.metadata.long_blob(points, MAX_POINTS_BYTES)?, document)?;
        let mut files = FxHashMap::<u32, Arc<str>>::default();
        let with_file = |RawPoint { il_offset, document, line }| {
            let file = match files.entry(document) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(file_name(&self.document_path(document)?).into()),
            };
            Ok(SequencePoint { il_offset, source: SourceLine { file: file.clone(), line } })
        };
        points.into_iter().map(with_file).collect()
    }

    /// A path is stored as its separator, and a list of parts that documents share.
    fn document_path(&self, document: u32) -> Result<String> {
        let [name, ..] = self.metadata.row(Table::DOCUMENT, document)?;
        let blob = self.metadata.blob(name)?;
        let mut cursor = Cursor::new(&blob);
        let separator = Some(cursor.u8()?).filter(|&byte| byte != 0);
        let mut path = Vec::new();
        while cursor.position < blob.len() && path.len() < MAX_NAME_BYTES {
            if cursor.position > 1 {
                path.extend(separator);
            }
            path.extend(self.metadata.blob(cursor.compressed()?)?);
        }
        Ok(String::from_utf8_lossy(&path).into_owned())
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Pdb>() + self.inflated_bytes
    }
}

/// A path in a PDB is that of the build, which may have been on Windows.
fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A sequence point whose document is still a row.
#[derive(Debug, PartialEq, Eq)]
struct RawPoint {
    il_offset: u32,
    document: u32,
    line: u32,
}

/// Each record gives its distance from the one before. `document` is 0 if the method spans several.
fn decode_points(blob: &[u8], mut document: u32) -> Result<Vec<RawPoint>> {
    let mut points: Vec<RawPoint> = Vec::new();
    if blob.is_empty() {
        return Ok(points);
    }
    let mut cursor = Cursor::new(blob);
    let _locals_signature = cursor.compressed()?;
    if document == 0 {
        document = cursor.compressed()?;
    }
    let mut last_offset: Option<u32> = None;
    while cursor.position < blob.len() {
        let step = cursor.compressed()?;
        if step == 0 && last_offset.is_some() {
            document = cursor.compressed()?;
            continue;
        }
        let il_offset = *last_offset.insert(last_offset.unwrap_or(0).checked_add(step).ok_or(DAMAGED)?);
        // A point that spans no lines and no columns is hidden.
        if (cursor.compressed()?, cursor.compressed()?) == (0, 0) {
            continue;
        }
        let line = match points.last() {
            None => cursor.compressed()?,
            Some(last) => last.line.checked_add_signed(cursor.compressed_signed()?).ok_or(DAMAGED)?,
        };
        let _column = cursor.compressed()?;
        points.push(RawPoint { il_offset, document, line });
    }
    Ok(points)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn points_follow_changes_of_document_and_skip_hidden_code() {
        let header = [0, 1];
        let (first, hidden, other_document) = ([0, 0, 9, 40, 5], [4, 0, 0], [0, 2]);
        let three_lines_back = [6, 1, 0x7f, 0x7b, 0];
        let blob = [&header[..], &first, &hidden, &other_document, &three_lines_back].concat();
        let expected =
            [RawPoint { il_offset: 0, document: 1, line: 40 }, RawPoint { il_offset: 10, document: 2, line: 37 }];
        assert_eq!(decode_points(&blob, 0).unwrap(), expected);
    }

    proptest! {
        #![proptest_config(crate::binary::fixtures::seeded(2000))]

        #[test]
        fn points_are_in_order_whatever_the_bytes(blob in prop::collection::vec(any::<u8>(), 0..40)) {
            let points = decode_points(&blob, 1).unwrap_or_default();
            prop_assert!(points.is_sorted_by_key(|point| point.il_offset));
        }
    }
}
