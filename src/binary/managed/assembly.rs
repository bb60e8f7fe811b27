//! One assembly's metadata, wherever it lies, and the names in it.

use std::sync::Arc;

use super::cursor::DAMAGED;
use super::metadata::{Metadata, Pools, Table};
use super::names::Speller;
use super::pdb::{OpenPdb, Pdb};
use super::pe::PeFile;
use crate::binary::contents::Contents;
use crate::binary::error::Result;
use crate::model::SharedMemory;

/// Far more than any real assembly has.
const MAX_TYPES: u32 = 1 << 20;

/// An assembly in a file or in a process's memory. Clones share it.
#[derive(Clone)]
pub struct Assembly {
    pub(super) metadata: Arc<Metadata>,
    file: Option<Arc<PeFile>>,
}

/// What an assembly says of a method that it defines.
pub struct MethodRow {
    pub name: String,
    pub signature: Vec<u8>,
    /// Its `MethodImplOptions`.
    pub implementation_flags: u16,
}

impl Assembly {
    /// `None` for a file with no metadata.
    pub(super) fn of_file(file: Arc<PeFile>) -> Result<Option<Assembly>> {
        Ok(file.metadata()?.map(|metadata| Assembly { metadata: Arc::new(metadata), file: Some(file) }))
    }

    /// `is_mapped` says that the image is laid out by section, rather than as in its file.
    pub fn in_memory(memory: SharedMemory, base: u64, is_mapped: bool) -> Result<Assembly> {
        Assembly::of_file(Arc::new(PeFile::in_memory(memory, base, is_mapped)?))?.ok_or(DAMAGED)
    }

    pub fn of_metadata(bytes: Vec<u8>) -> Result<Assembly> {
        Metadata::parse(&Contents::of_bytes(bytes)).map(Assembly::without_file)
    }

    pub fn of_pools(pools: Pools) -> Assembly {
        Assembly::without_file(Metadata::of_pools(pools))
    }

    pub(super) fn without_file(metadata: Metadata) -> Assembly {
        Assembly { metadata: Arc::new(metadata), file: None }
    }

    /// Its simple name, such as `System.Linq`.
    pub fn name(&self) -> Result<String> {
        let [_, _, _, _, _, name, ..] = self.metadata.row(Table::ASSEMBLY, 1)?;
        self.metadata.string(name)
    }

    pub fn type_count(&self) -> u32 {
        self.metadata.row_count(Table::TYPE_DEF).min(MAX_TYPES)
    }

    /// As in `Namespace.Outer+Inner`.
    pub fn type_name(&self, row: u32) -> Result<String> {
        Speller::new(&mut |_| Some(self.metadata.clone())).defined_type(row)
    }

    /// The row of the type that `type_name` calls `name`.
    pub fn find_type(&self, name: &str) -> Result<Option<u32>> {
        for row in 1..=self.type_count() {
            let [_, last_part, ..] = self.metadata.row(Table::TYPE_DEF, row)?;
            if name.ends_with(&self.metadata.string(last_part)?) && self.type_name(row)? == name {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    pub fn field_name(&self, row: u32) -> Result<String> {
        let [_, name, ..] = self.metadata.row(Table::FIELD, row)?;
        self.metadata.string(name)
    }

    pub fn method(&self, row: u32) -> Result<MethodRow> {
        let [_, implementation_flags, _, name, signature, ..] = self.metadata.row(Table::METHOD_DEF, row)?;
        Ok(MethodRow {
            name: self.metadata.string(name)?,
            signature: self.metadata.blob(signature)?,
            implementation_flags: implementation_flags as u16,
        })
    }

    /// The types of a method's arguments, between commas. `assembly` is asked only if the signature cites its types.
    pub fn arguments(signature: &[u8], assembly: impl Fn() -> Option<Assembly>) -> Result<String> {
        Speller::new(&mut |_| Some(assembly()?.metadata)).arguments(signature)
    }

    /// The PDB that is embedded in it, or else the one that `open` finds. It fails if that is of another build.
    pub fn pdb(&self, open: OpenPdb) -> Result<Option<Pdb>> {
        self.file.as_ref().map_or(Ok(None), |file| Pdb::of(file, open))
    }
}
