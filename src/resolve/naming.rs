//! Names the addresses of a process, and gives each frame its id in the trie.

use std::sync::Arc;

use super::code_cache::CodeCache;
use super::process::Process;
use crate::model::{MARKER_MAPPING, StackEnd, Timestamp, UNMAPPED_CODE};
use crate::process::{Mapping, MappingKind};
use crate::stacks::{FrameId, Image, MethodName, NamedFrame, NodeId, StackTrie};
use crate::unwind::Site;

/// Beyond this many, a process's images are forgotten and described again.
const MAX_IMAGES: usize = 4096;

/// Builds the stacks of one process at one moment.
pub struct Namer<'a> {
    pub process: &'a mut Process,
    pub cache: &'a mut CodeCache,
    pub stacks: &'a mut StackTrie,
    pub now: Timestamp,
}

impl Namer<'_> {
    /// The stack in which `caller` calls the code at `site`.
    #[inline]
    pub fn push(&mut self, caller: NodeId, site: Site) -> NodeId {
        let known = self.process.sites.get(site).and_then(|known| known.frame);
        let frame = known.unwrap_or_else(|| self.find_frame(site));
        self.stacks.push(caller, frame)
    }

    /// The empty stack, or the marker of a cut one.
    #[inline]
    pub fn root(&mut self, end: StackEnd) -> NodeId {
        let Some(text) = end.marker() else { return NodeId::EMPTY };
        let known = self.process.sites.markers[end as usize];
        let marker = known.unwrap_or_else(|| self.intern(NamedFrame::Named(MethodName::new(MARKER_MAPPING, text))));
        self.process.sites.markers[end as usize] = Some(marker);
        self.stacks.push(NodeId::EMPTY, marker)
    }

    #[cold]
    fn find_frame(&mut self, site: Site) -> FrameId {
        let address = site.instruction();
        let frame = match self.process.code.mapping(address) {
            Some(mapping) if mapping.kind == MappingKind::Generated => self.generated_frame(address),
            Some(mapping) => self.file_frame(&mapping, address),
            None if address >= 1 << 63 => {
                self.stacks.intern(self.process.key, None, self.cache.kernel.frame(address), |_| 0)
            }
            // It is not remembered, since the mapping may yet be found.
            None => return self.intern(NamedFrame::Unnamed(MethodName::new(MARKER_MAPPING, UNMAPPED_CODE))),
        };
        self.process.sites.entry(site).frame = Some(frame);
        frame
    }

    fn intern(&mut self, frame: NamedFrame) -> FrameId {
        let Process { key, busy, .. } = self.process;
        self.stacks.intern(*key, None, frame, |frame| frame.name().map_or(0, |name| busy.tag(frame.module(), name)))
    }

    fn generated_frame(&mut self, address: u64) -> FrameId {
        let Process { generated, code, info, sites, .. } = self.process;
        let frame = generated.frame(address, self.now, code, info, sites);
        if self.cache.with_inlines
            && let (NamedFrame::Named(plain), Some(memory), Some(loaded)) =
                (&frame, &mut generated.memory, code.method(address))
            && let Some(name) = memory.line(
                &loaded.method,
                address,
                &self.cache.binaries.debug_search(&plain.module, info.root.as_ref()),
            )
        {
            let with_line = NamedFrame::Named(MethodName { module: plain.module.clone(), name: name.into() });
            return self
                .stacks
                .intern(self.process.key, None, with_line, |_| self.process.busy.tag(&plain.module, &plain.name));
        }
        self.intern(frame)
    }

    fn file_frame(&mut self, mapping: &Mapping, address: u64) -> FrameId {
        let at = mapping.file_offset(address);
        let mut known = self.cache.binaries.get(mapping, self.process.info.root.as_ref(), self.now);
        let symbol = known.as_mut().and_then(|known| known.symbol(at));
        let mut binary = known.map(|known| &mut known.binary);
        let assembly = binary.as_mut().and_then(|binary| binary.bundled_assembly(at));
        let path = assembly.map_or_else(|| mapping.path.clone(), |name| format!("{}/{name}", mapping.path).into());

        let inlined = binary.as_mut().filter(|_| self.cache.with_inlines).map(|binary| binary.inlined(at));
        let mut frame = None;
        for name in inlined.iter().flatten().rev() {
            // Samples count for the function that the others were inlined into.
            let physical = symbol.as_ref().filter(|_| frame.is_none());
            let tag = |_: &NamedFrame| physical.map_or(0, |symbol| self.process.busy.tag(&path, &symbol.name));
            let named = NamedFrame::Named(MethodName { module: path.clone(), name: name.as_str().into() });
            frame = Some(self.stacks.intern(self.process.key, frame, named, tag));
        }
        if let Some(innermost) = frame {
            return innermost;
        }

        let file = mapping.file.as_ref().map(|file| file.id);
        let mut image = Image { path, range: mapping.range.clone(), offset: mapping.offset, file, identity: None };
        let images = &mut self.process.images;
        let image = match images.get(&image.range.start).filter(|known| known.is_same_mapping(&image)) {
            Some(known) => known.clone(),
            None => {
                if images.len() >= MAX_IMAGES {
                    images.clear();
                }
                image.identity = binary.and_then(|binary| binary.identity(at)).map(Arc::from);
                images.entry(image.range.start).insert_entry(Arc::new(image)).get().clone()
            }
        };
        if symbol.is_none() {
            self.cache.binaries.fetch_debug_file(mapping);
        }
        self.intern(match symbol {
            Some(symbol) => NamedFrame::in_symbol(image, symbol),
            None => NamedFrame::InImage { image, address, symbol: None },
        })
    }
}
