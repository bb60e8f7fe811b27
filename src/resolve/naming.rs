//! Names an address of a process, and puts the mapping and symbol that a reader needs into the file.

use std::ops::Range;
use std::sync::Arc;

use crate::model::FileOffset;
use crate::nettrace::vocabulary::{
    DOTNET_CODE_MAPPING, JIT_MAPPING, KERNEL_MAPPING, MARKER_MAPPING, UNNAMED_DOTNET_CODE,
};
use crate::output::file::placement::{Image, Placer};
use crate::output::file::trace_writer::TraceWriter;
use crate::process::{Mapping, MappingKind};
use crate::resolve::code_cache::CodeCache;
use crate::resolve::process::{AttachState, Process};
use crate::symbols::is_framework_module;
use crate::unwind::Site;

const KERNEL_TEXT: Range<u64> = 0xffff_ffff_8000_0000..0xffff_ffff_ff00_0000;
/// The distance between the made-up addresses of inlined frames.
const INLINED_SIZE: u64 = 2;

/// What stands in the file for one frame.
#[derive(Debug, Clone, Copy)]
pub struct Label {
    address: u64,
    /// More than one where functions were inlined.
    count: u8,
    pub is_named: bool,
    /// An index into the process's own methods, or 0.
    pub own_method: u16,
}

impl Label {
    fn at(address: u64, is_named: bool) -> Label {
        Label { address, count: 1, is_named, own_method: 0 }
    }

    /// Outermost first.
    #[inline]
    pub fn addresses(self) -> impl Iterator<Item = u64> {
        (0..u64::from(self.count)).rev().map(move |index| self.address + index * INLINED_SIZE)
    }
}

pub struct Namer<'a> {
    pub process: &'a mut Process,
    pub library: &'a mut CodeCache,
    pub trace: &'a mut TraceWriter,
}

impl Namer<'_> {
    #[inline]
    pub fn label(&mut self, site: Site) -> Label {
        match self.process.sites.get(site).and_then(|known| known.label) {
            Some(label) => label,
            None => self.find_label(site),
        }
    }

    /// A frame that is no code, such as the root of a cut stack.
    pub fn marker(&mut self, text: &str) -> Label {
        Label::at(self.placer().address_in_body(MARKER_MAPPING, text, 0, 0), true)
    }

    #[cold]
    fn find_label(&mut self, site: Site) -> Label {
        let address = site.instruction();
        let label = match self.process.code.mapping(address).cloned() {
            _ if address >= 1 << 63 && self.process.code.mapping(address).is_none() => self.kernel_label(address),
            Some(mapping) if mapping.kind == MappingKind::Generated => self.generated_label(address),
            Some(mapping) => self.file_label(&mapping, address),
            // It is not remembered, since the mapping may yet be found.
            None => return Label { is_named: false, ..self.marker("[unmapped code]") },
        };
        *self.process.sites.entry(site).label.insert(label)
    }

    fn placer(&mut self) -> Placer<'_> {
        self.process.placer(self.trace)
    }

    fn kernel_label(&mut self, address: u64) -> Label {
        let symbol = self.library.kernel.as_ref().and_then(|symbols| symbols.lookup(address));
        let mut placer = self.process.placer(self.trace);
        let placed = match &symbol {
            // Modules and BPF programs come and go, and their addresses are reused.
            Some(symbol) if symbol.module.is_some() || !KERNEL_TEXT.contains(&address) => {
                let name = format!("{} [{}]", symbol.name, symbol.module.unwrap_or("kernel"));
                placer.address_in_body(KERNEL_MAPPING, &name, symbol.size, address - symbol.start)
            }
            None if !KERNEL_TEXT.contains(&address) => placer.address_in_body(KERNEL_MAPPING, "[unnamed code]", 0, 0),
            symbol => {
                let image =
                    Image { path: KERNEL_MAPPING.into(), range: KERNEL_TEXT, offset: FileOffset(0), file: None };
                let placed = placer.image(&image, || None);
                placer.address_in(placed, address, symbol.as_ref().map(|it| (it.start..it.start + it.size, it.name)))
            }
        };
        Label::at(placed, symbol.is_some())
    }

    fn file_label(&mut self, mapping: &Mapping, address: u64) -> Label {
        let at = mapping.file_offset(address);
        let mut known = self.library.binaries.get(mapping, self.process.info.root.as_ref(), self.trace.now);
        let symbol = known.as_mut().and_then(|known| known.symbol(at));
        let mut binary = known.map(|known| &mut known.binary);
        let assembly = binary.as_mut().and_then(|binary| binary.bundled_assembly(at));
        let path = assembly.map_or_else(|| mapping.path.clone(), |name| format!("{}/{name}", mapping.path).into());
        let is_own = mapping.kind == MappingKind::File && !is_framework_module(&path);
        let own_method =
            symbol.as_ref().filter(|_| is_own).map_or(0, |symbol| self.process.busy.own_method(&symbol.name));

        let mut placer = self.process.placer(self.trace);
        let image = Image {
            path,
            range: mapping.range.clone(),
            offset: mapping.offset,
            file: mapping.file.as_ref().map(|file| file.id),
        };
        let placed = placer.image(&image, || binary.as_mut()?.identity(at));
        let inlined = binary.filter(|_| self.library.with_inlines).map(|binary| binary.inlined(at)).unwrap_or_default();
        if !inlined.is_empty() {
            let names: Vec<&str> = inlined.iter().take(u8::MAX.into()).map(String::as_str).collect();
            let address = placer.bodies(&mapping.path, &names, INLINED_SIZE);
            return Label { address, count: names.len() as u8, is_named: true, own_method };
        }
        let range = symbol.as_ref().map(|symbol| {
            let start = symbol.start.0.max(mapping.offset.0).wrapping_add(mapping.bias());
            let end = symbol.start.0.saturating_add(symbol.size).min(mapping.file_offset(mapping.range.end).0);
            (start..end.wrapping_add(mapping.bias()), symbol.name.as_str())
        });
        Label { own_method, ..Label::at(placer.address_in(placed, address, range), symbol.is_some()) }
    }

    fn generated_label(&mut self, address: u64) -> Label {
        let is_dotnet = self.process.names != AttachState::None;
        let fallback_module = if is_dotnet { DOTNET_CODE_MAPPING } else { JIT_MAPPING };
        let (module, name, start, size): (Option<Arc<str>>, Box<str>, u64, u64) =
            if let Some(loaded) = self.process.code.method(address) {
                let method = &loaded.method;
                let module = self.process.code.module_path(method.module_id).filter(|path| !path.is_empty());
                (module.cloned(), method.name.clone(), method.start, method.size.into())
            } else if let Some((start, size, name)) = self.process.perf_map_entry(address, self.trace.now) {
                (None, name, start, size)
            } else if let Some(slot) = self.process.reserve_late_name(address, self.trace) {
                return Label::at(slot, false);
            } else {
                let name = if is_dotnet { UNNAMED_DOTNET_CODE } else { "[unnamed code]" };
                return Label::at(self.placer().address_in_body(fallback_module, name, 0, 0), false);
            };
        let module = module.as_deref().unwrap_or(fallback_module);
        let own_method = if is_framework_module(module) { 0 } else { self.process.busy.own_method(&name) };
        Label { own_method, ..Label::at(self.placer().address_in_body(module, &name, size, address - start), true) }
    }
}
