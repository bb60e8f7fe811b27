//! The assemblies whose metadata an image's signatures point into.
//!
//! They are numbered: the image's own, those that it refers to, the manifest that the compiler added, and those that
//! the manifest refers to. The components of a composite image are the first of these last.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::metadata::{Metadata, Table};
use super::pe::PeFile;
use super::signature::ModuleIndex;
use crate::binary::contents::Contents;
use crate::binary::error::Result;

const ASSEMBLY_REF_NAME: usize = 4;
/// Each one that is open holds a descriptor.
const MAX_OPEN_ASSEMBLIES: usize = 32;
const MAX_MANIFEST_ASSEMBLIES: u32 = 4096;

/// Opens the file of this name beside the image.
pub type OpenSibling<'a> = &'a dyn Fn(&str) -> Option<Contents>;

pub struct Modules {
    /// A composite image has none.
    own: Option<Arc<Metadata>>,
    manifest: Option<Arc<Metadata>>,
    /// The version id that each assembly of the manifest had when the image was compiled.
    version_ids: Option<Contents>,
    /// Before format 6.3 the manifest had no number of its own.
    manifest_has_index: bool,
    siblings: FxHashMap<ModuleIndex, Option<Arc<Metadata>>>,
}

impl Modules {
    pub fn new(
        own: Option<Metadata>,
        manifest: Option<Metadata>,
        version_ids: Option<Contents>,
        version: (u16, u16),
    ) -> Self {
        let (own, manifest) = (own.map(Arc::new), manifest.map(Arc::new));
        Modules { own, manifest, version_ids, manifest_has_index: version >= (6, 3), siblings: FxHashMap::default() }
    }

    fn own_references(&self) -> u32 {
        self.own.as_ref().map_or(0, |own| own.row_count(Table::ASSEMBLY_REF))
    }

    /// The index of the assembly in a row of the manifest.
    fn in_manifest(&self, row: u32) -> ModuleIndex {
        self.own_references().saturating_add(self.manifest_has_index.into()).saturating_add(row)
    }

    /// The index of the `number`th assembly whose code is in the image.
    pub fn component(&self, number: usize) -> ModuleIndex {
        if self.own.is_some() { 0 } else { self.in_manifest(number as u32 + 1) }
    }

    pub fn core_library(&self) -> Option<ModuleIndex> {
        if self.own.is_some() && self.own_references() == 0 {
            return Some(0);
        }
        let last = self.in_manifest(self.manifest.as_ref()?.row_count(Table::ASSEMBLY_REF));
        (1..=last.min(MAX_MANIFEST_ASSEMBLIES))
            .find(|&index| self.name(index).is_some_and(|name| name == "System.Private.CoreLib"))
    }

    fn name(&self, index: ModuleIndex) -> Option<String> {
        let (metadata, row) = match index <= self.own_references() {
            true => (self.own.as_ref()?, index),
            false => (self.manifest.as_ref()?, index - self.in_manifest(0)),
        };
        metadata.string(metadata.row(Table::ASSEMBLY_REF, row).ok()?[ASSEMBLY_REF_NAME]).ok()
    }

    pub fn get(&mut self, index: ModuleIndex, open: OpenSibling) -> Option<Arc<Metadata>> {
        if index == 0 {
            return self.own.clone();
        }
        if self.manifest_has_index && index == self.in_manifest(0) {
            return self.manifest.clone();
        }
        if !self.siblings.contains_key(&index) {
            if self.siblings.len() == MAX_OPEN_ASSEMBLIES {
                self.siblings.clear();
            }
            self.siblings.insert(index, self.open(index, open).ok().flatten().map(Arc::new));
        }
        self.siblings[&index].clone()
    }

    fn open(&self, index: ModuleIndex, open: OpenSibling) -> Result<Option<Metadata>> {
        let name = self.name(index).filter(|name| !name.contains('/'));
        let Some(contents) = name.and_then(|name| open(&format!("{name}.dll"))) else { return Ok(None) };
        let Some(metadata) = PeFile::parse(&contents)?.map_or(Ok(None), |file| file.metadata())? else {
            return Ok(None);
        };
        // The file is found by its path, so a deployment may have replaced it with a build whose rows differ.
        let position = index.checked_sub(self.in_manifest(1)).map(|row| 16 * u64::from(row));
        let expected = self.version_ids.as_ref().zip(position).and_then(|(ids, position)| ids.array(position).ok());
        let is_same_build =
            expected.is_none_or(|expected| expected == [0; 16] || metadata.version_id().ok() == Some(expected));
        Ok(is_same_build.then_some(metadata))
    }

    pub fn heap_bytes(&self) -> usize {
        (2 + self.siblings.len()) * 2 * size_of::<Metadata>()
    }
}
