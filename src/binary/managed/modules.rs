//! The assemblies whose metadata an image's signatures point into.
//!
//! They are numbered: the image's own, those that it refers to, the manifest that the compiler added, and those that
//! the manifest refers to. The components of a composite image are the first of these last.

use rustc_hash::FxHashMap;

use super::assembly::Assembly;
use super::metadata::Table;
use super::signature::ModuleIndex;
use crate::binary::contents::Contents;

const ASSEMBLY_REF_NAME: usize = 4;
/// Each one that is open holds a descriptor.
const MAX_OPEN_ASSEMBLIES: usize = 32;
const MAX_MANIFEST_ASSEMBLIES: u32 = 4096;

/// Finds the assembly of this simple name, among those that the image was deployed with.
pub type FindAssembly<'a> = &'a dyn Fn(&str) -> Option<Assembly>;

/// The assemblies of one image, by their numbers.
pub struct Modules {
    /// A composite image has none.
    own: Option<Assembly>,
    manifest: Option<Assembly>,
    /// The version id that each assembly of the manifest had when the image was compiled.
    version_ids: Option<Contents>,
    /// Before format 6.3 the manifest had no number of its own.
    manifest_has_index: bool,
    siblings: FxHashMap<ModuleIndex, Option<Assembly>>,
}

impl Modules {
    pub fn new(
        own: Option<Assembly>,
        manifest: Option<Assembly>,
        version_ids: Option<Contents>,
        version: (u16, u16),
    ) -> Self {
        Modules { own, manifest, version_ids, manifest_has_index: version >= (6, 3), siblings: FxHashMap::default() }
    }

    fn own_references(&self) -> u32 {
        self.own.as_ref().map_or(0, |own| own.metadata.row_count(Table::ASSEMBLY_REF))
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
        let last = self.in_manifest(self.manifest.as_ref()?.metadata.row_count(Table::ASSEMBLY_REF));
        (1..=last.min(MAX_MANIFEST_ASSEMBLIES))
            .find(|&index| self.name(index).is_some_and(|name| name == "System.Private.CoreLib"))
    }

    fn name(&self, index: ModuleIndex) -> Option<String> {
        let (Assembly { metadata, .. }, row) = match index <= self.own_references() {
            true => (self.own.as_ref()?, index),
            false => (self.manifest.as_ref()?, index - self.in_manifest(0)),
        };
        metadata.string(metadata.row(Table::ASSEMBLY_REF, row).ok()?[ASSEMBLY_REF_NAME]).ok()
    }

    pub fn get(&mut self, index: ModuleIndex, find: FindAssembly) -> Option<Assembly> {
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
            self.siblings.insert(index, self.open(index, find));
        }
        self.siblings[&index].clone()
    }

    fn open(&self, index: ModuleIndex, find: FindAssembly) -> Option<Assembly> {
        let assembly = find(&self.name(index).filter(|name| !name.contains('/'))?)?;
        // The file is found by its path, so a deployment may have replaced it with a build whose rows differ.
        let position = index.checked_sub(self.in_manifest(1)).map(|row| 16 * u64::from(row));
        let expected = self.version_ids.as_ref().zip(position).and_then(|(ids, position)| ids.array(position).ok());
        let is_same_build = expected
            .is_none_or(|expected| expected == [0; 16] || assembly.metadata.version_id().ok() == Some(expected));
        is_same_build.then_some(assembly)
    }

    pub fn heap_bytes(&self) -> usize {
        let assemblies = [&self.own, &self.manifest].into_iter().chain(self.siblings.values()).flatten();
        assemblies.map(|assembly| 2 * assembly.metadata.heap_bytes()).sum()
    }
}
