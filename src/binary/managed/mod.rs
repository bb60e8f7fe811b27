//! Assemblies, their PDBs, and the ReadyToRun code in a file: one image, or the many of a single-file app.

mod assembly;
mod bundle;
mod cursor;
mod entry_points;
mod functions;
mod il_map;
mod image;
mod metadata;
mod modules;
mod names;
mod pdb;
mod pe;
mod siblings;
mod signature;

use rustc_hash::FxHashMap;

pub use self::assembly::Assembly;
use self::bundle::Member;
pub use self::functions::{FUNCTION_WORDS, RuntimeFunction};
pub use self::il_map::{IlMap, IlMapFormat};
pub use self::image::Image;
pub use self::metadata::{Pool, PoolTable, Pools};
pub use self::pdb::{OpenPdb, Pdb};
pub use self::siblings::open_pdbs;
use super::contents::Contents;
use super::error::{Lazy, Result};
use super::{DebugSearch, Symbol};
use crate::model::FileOffset;

/// A precompiled method's main body, or one of its funclets.
pub struct ManagedFunction {
    pub start: FileOffset,
    pub size: u32,
    /// Starts with the function's `UNWIND_INFO`.
    pub unwind_info: Vec<u8>,
}

/// The ReadyToRun images in one file.
pub(super) struct Managed {
    members: Vec<Member>,
    /// By the offset of their member.
    images: FxHashMap<u64, Lazy<Image>>,
}

impl Managed {
    pub fn single(contents: Contents) -> Managed {
        Managed { members: vec![Member { name: String::new(), offset: 0, contents }], images: FxHashMap::default() }
    }

    /// `host_data` starts with the initialised data of the ELF file that the bundle starts with.
    pub fn bundle(contents: &Contents, host_data: &Contents) -> Result<Managed> {
        Ok(Managed { members: bundle::assemblies(contents, host_data)?, images: FxHashMap::default() })
    }

    /// The image that holds `at`, and the offset of `at` in it.
    fn image<'a>(
        members: &[Member],
        images: &'a mut FxHashMap<u64, Lazy<Image>>,
        at: FileOffset,
    ) -> Result<Option<(&'a mut Image, u64)>> {
        let Some(member) = member_at(members, at) else { return Ok(None) };
        let image = images.entry(member.offset).or_default().get_or_load(|| Image::parse(&member.contents))?;
        Ok(image.map(|image| (image, at.0 - member.offset)))
    }

    pub fn member_name(&self, at: FileOffset) -> Option<&str> {
        member_at(&self.members, at).map(|member| &*member.name).filter(|name| !name.is_empty())
    }

    pub fn holds(&mut self, at: FileOffset) -> Result<bool> {
        Ok(Self::image(&self.members, &mut self.images, at)?.is_some())
    }

    pub fn symbol(&mut self, at: FileOffset, search: &DebugSearch) -> Result<Option<Symbol>> {
        let Some((image, offset)) = Self::image(&self.members, &mut self.images, at)? else { return Ok(None) };
        let Some(function) = image.function(offset)? else { return Ok(None) };
        let name = image.name(&function, &|name| siblings::find_assembly(name, &self.members, search))?;
        let start = FileOffset(at.0 - offset + function.offset);
        Ok(name.map(|name| Symbol { start, size: function.size.into(), name }))
    }

    /// The method at `at` as `name (file:line)`, if its assembly has a PDB.
    pub fn line(&mut self, at: FileOffset, search: &DebugSearch) -> Result<Option<String>> {
        let Some((image, offset)) = Self::image(&self.members, &mut self.images, at)? else { return Ok(None) };
        let Some(function) = image.function(offset)? else { return Ok(None) };
        let find = |name: &str| siblings::find_assembly(name, &self.members, search);
        let Some(source) = image.source_line(&function, offset, &find, &|name| open_pdbs(name, search))? else {
            return Ok(None);
        };
        Ok(image.name(&function, &find)?.map(|name| source.label(&name)))
    }

    pub fn function(&mut self, at: FileOffset, info_bytes: usize) -> Result<Option<ManagedFunction>> {
        let Some((image, offset)) = Self::image(&self.members, &mut self.images, at)? else { return Ok(None) };
        let Some(function) = image.function(offset)? else { return Ok(None) };
        let start = FileOffset(at.0 - offset + function.offset);
        Ok(Some(ManagedFunction { start, size: function.size, unwind_info: image.unwind_info(&function, info_bytes)? }))
    }

    pub fn identity(&mut self, at: FileOffset) -> Result<Option<String>> {
        Self::image(&self.members, &mut self.images, at)?
            .map_or(Ok(None), |(image, offset)| image.file.identity(offset))
    }

    pub fn heap_bytes(&self) -> usize {
        let members = self.members.iter().map(|member| size_of::<Member>() + member.name.len());
        members.chain(self.images.values().filter_map(Lazy::loaded).map(Image::heap_bytes)).sum()
    }
}

fn member_at(members: &[Member], at: FileOffset) -> Option<&Member> {
    let before = &members[..members.partition_point(|member| member.offset <= at.0)];
    before.last().filter(|member| at.0 - member.offset < member.contents.len())
}

#[cfg(test)]
mod tests;
