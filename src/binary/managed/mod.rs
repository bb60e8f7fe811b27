//! The ReadyToRun code in a file: one image, or the many of a single-file app.

mod bundle;
mod cursor;
mod entry_points;
mod image;
mod metadata;
mod modules;
mod names;
mod pe;
mod signature;

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::bundle::Member;
use self::image::Image;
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

pub struct Managed {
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
        let open_sibling = |name: &str| match self.members.iter().find(|member| member.name == name) {
            Some(member) => Some(member.contents.clone()),
            None => {
                Contents::of_file(Arc::new((search.open_in_target)(&Path::new(&search.path).with_file_name(name))?))
                    .ok()
            }
        };
        let start = FileOffset(at.0 - offset + function.offset);
        Ok(image.name(&function, &open_sibling)?.map(|name| Symbol { start, size: function.size.into(), name }))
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
