//! An ELF core file, from the kernel or from the runtime's `createdump`, as the memory of its process.

mod extend;
mod layout;
mod memory;
#[cfg(test)]
mod tests;

pub use extend::add_mapped_images;
pub use layout::{CoreError, CoreLayout, CoreThread, FileMapping};
pub use memory::CoreMemory;

#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8]) {
    if let Ok(layout) = CoreLayout::parse(data, data.len() as u64) {
        assert!(layout.segments.iter().all(|it| it.offset + (it.range.end - it.range.start) <= data.len() as u64));
        assert!(layout.files.iter().all(|file| file.range.start < file.range.end));
        layout.gaps_in(0..u64::MAX);
    }
}
