//! The size of an object in a copied heap, and which of its words are references.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::heap_copy::{HeapCopy, Position};
use super::statics::loader_module;
use crate::dotnet::memory::{MethodTable, ReadError, ReadExt, Result, Runtime};

const MIN_OBJECT_BYTES: u64 = 22;
const MAX_SERIES: u64 = 1 << 16;
/// Words that are no type are remembered too, up to this many in all.
const MAX_REMEMBERED: usize = 1 << 20;

/// Where a type keeps its references, from the description that lies below its method table.
#[derive(Debug)]
enum References {
    /// Each run is its first word, and its length in bytes less the object's size.
    Runs(Vec<(usize, i64)>),
    /// An array of structs: from the word `first` on, so many references and then so many words to skip, repeated.
    Repeating { first: usize, pattern: Vec<(usize, usize)> },
}

/// What all objects of a type have in common.
#[derive(Debug)]
pub struct Layout {
    pub method_table: MethodTable,
    /// It fills a gap between objects.
    pub is_free: bool,
    base_size: u64,
    component_size: u64,
    references: References,
    /// An object of a collectible type also keeps its assembly alive, through the object at this address.
    allocator: Option<u64>,
}

impl Layout {
    fn read(runtime: &Runtime, method_table: MethodTable, allocators: &FxHashMap<u64, u64>) -> Result<Layout> {
        let shape = runtime.type_shape(method_table)?;
        let count = if shape.has_references { runtime.u64(method_table.0.wrapping_sub(8))?.cast_signed() } else { 0 };
        if count.unsigned_abs() > MAX_SERIES || u64::from(shape.base_size) < MIN_OBJECT_BYTES {
            return Err(ReadError::Invalid("layout of a type"));
        }
        let length = if count >= 0 { 2 * count } else { 1 - count }.cast_unsigned();
        let mut description = runtime.words(method_table.0.wrapping_sub(8 + 8 * length), length as usize)?;
        description.reverse();
        let allocator = || {
            let module = loader_module(runtime, method_table).ok()?;
            allocators.get(&runtime.pointer_in(module.0, "Module", "LoaderAllocator").ok()?).copied()
        };
        Ok(Layout {
            method_table,
            is_free: shape.is_free,
            base_size: shape.base_size.into(),
            component_size: shape.component_size.into(),
            references: References::parse(count < 0, &description),
            allocator: shape.is_collectible.then(allocator).flatten(),
        })
    }

    /// `object` starts at the object, and may go on beyond it. The size includes the header word before it.
    #[inline]
    pub fn size(&self, object: &[u64]) -> u64 {
        let length = object.get(1).map_or(0, |word| word & 0xffff_ffff);
        self.base_size + self.component_size * length
    }

    /// Gives `visit` the index and the value of each word of the object that is a reference, and not null.
    #[inline]
    pub fn visit_references(&self, object: &[u64], mut visit: impl FnMut(usize, u64)) {
        if let Some(allocator) = self.allocator {
            visit(0, allocator);
        }
        self.references.visit(object, self.size(object), visit);
    }
}

impl References {
    /// `description` runs from the method table downwards, without its count.
    fn parse(is_repeating: bool, description: &[u64]) -> References {
        let in_words = |bytes: u64| (bytes as u32 / 8) as usize;
        match description {
            [first, items @ ..] if is_repeating => References::Repeating {
                first: in_words(*first),
                pattern: items.iter().map(|item| (*item as u32 as usize, in_words(item >> 32))).collect(),
            },
            _ => {
                References::Runs(description.chunks_exact(2).map(|it| (in_words(it[0]), it[1].cast_signed())).collect())
            }
        }
    }

    #[inline]
    fn visit(&self, object: &[u64], size: u64, mut visit: impl FnMut(usize, u64)) {
        let end = ((size / 8) as usize).saturating_sub(1).min(object.len());
        let mut visit_run = |first: usize, count: usize| {
            let words = object.get(first..first.saturating_add(count).min(end)).unwrap_or_default();
            for (index, &word) in (first..).zip(words).filter(|(_, word)| **word != 0) {
                visit(index, word);
            }
        };
        match self {
            References::Runs(runs) => {
                for &(first, length) in runs {
                    visit_run(first, (size.saturating_add_signed(length) / 8) as usize);
                }
            }
            References::Repeating { first, pattern } => {
                let mut next = *first;
                for &(count, skip) in pattern.iter().cycle() {
                    if next >= end || count == 0 {
                        break;
                    }
                    visit_run(next, count);
                    next += count + skip;
                }
            }
        }
    }
}

/// The layouts of the types that have been met.
#[derive(Default)]
pub struct Layouts {
    indexes: FxHashMap<u64, Option<u32>>,
    pub all: Vec<Layout>,
    /// From the runtime's own record of a loader allocator to the object that stands for it.
    allocators: FxHashMap<u64, u64>,
}

impl Layouts {
    /// `long_weak` are the objects in such handles, among which are all loader allocators.
    pub fn new(runtime: &Runtime, heap: &HeapCopy, long_weak: &[u64]) -> Layouts {
        let allocator_type = runtime.core_type("System.Reflection.LoaderAllocator").ok().flatten();
        let type_at = |object: u64| heap.word_at(object).map(|word| MethodTable(type_pointer(word)));
        let field = |object: u64, name: &str| {
            heap.word_at(object.wrapping_add(8 + runtime.field_offset(type_at(object)?, name).ok()?))
        };
        let objects = long_weak.iter().copied().filter(|&it| allocator_type.is_some() && type_at(it) == allocator_type);
        let pair = |object| Some((field(field(object, "m_scout")?, "m_nativeLoaderAllocator")?, object));
        Layouts { allocators: objects.filter_map(pair).collect(), ..Layouts::default() }
    }

    /// The index of the layout of the object that `words` start with, if they do hold a whole object.
    #[inline]
    pub fn learn(&mut self, runtime: &Runtime, words: &[u64]) -> Option<usize> {
        let key = type_pointer(*words.first()?);
        let index = match self.indexes.get(&key) {
            Some(&known) => known?,
            None => self.read(runtime, key)?,
        } as usize;
        (self.all[index].size(words) <= 8 * (words.len() as u64 + 1)).then_some(index)
    }

    #[cold]
    fn read(&mut self, runtime: &Runtime, key: u64) -> Option<u32> {
        let layout = Layout::read(runtime, MethodTable(key), &self.allocators).ok();
        let index = layout.is_some().then_some(self.all.len() as u32);
        self.all.extend(layout);
        if index.is_some() || self.indexes.len() < MAX_REMEMBERED {
            self.indexes.insert(key, index);
        }
        index
    }

    /// For an object that `learn` has accepted.
    #[inline]
    pub fn index_of(&self, first_word: u64) -> usize {
        self.indexes[&type_pointer(first_word)].unwrap_or_default() as usize
    }

    /// Gives `visit` the positions of each object in a region, live or dead, until it returns false.
    ///
    /// The space that a thread has yet to allocate from holds no objects, and is stepped over a word at a time.
    pub fn walk(
        &mut self,
        runtime: &Runtime,
        words: &[u64],
        region: Range<Position>,
        mut visit: impl FnMut(Range<Position>) -> bool,
    ) {
        let mut position = region.start;
        while position < region.end {
            let rest = &words[position..region.end];
            let Some(index) = (rest[0] != 0).then(|| self.learn(runtime, rest)).flatten() else {
                position += 1;
                continue;
            };
            let end = position + self.all[index].size(rest).div_ceil(8) as usize;
            if !self.all[index].is_free && !visit(position..end) {
                return;
            }
            position = end;
        }
    }
}

/// A collection marks an object in the low bits of its first word.
#[inline]
pub fn type_pointer(first_word: u64) -> u64 {
    first_word & !7
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn visited(references: &References, words: u64) -> Vec<usize> {
        let mut indexes = Vec::new();
        references.visit(&[1; 64], 8 * (words + 1), |index, _| indexes.push(index));
        indexes
    }

    #[test]
    fn references_are_found_in_classes_and_in_arrays_of_structs() {
        // An object of 6 words and a header, with runs of 2 references from word 1 and of 1 from word 5.
        let runs = References::parse(false, &[8, (16 - 56_i64).cast_unsigned(), 40, (8 - 56_i64).cast_unsigned()]);
        assert_eq!(visited(&runs, 6), [1, 2, 5]);
        // Two structs that are each two references and a number.
        assert_eq!(visited(&References::parse(true, &[16, 8 << 32 | 2]), 8), [2, 3, 5, 6]);
    }

    proptest! {
        #![proptest_config(crate::dotnet::testing::seeded())]

        #[test]
        fn no_description_leads_out_of_the_object(
            is_repeating: bool,
            description in prop::collection::vec(prop_oneof![any::<u64>(), 0..100_u64], 0..6),
            words in 0..80_u64,
        ) {
            let indexes = visited(&References::parse(is_repeating, &description), words);
            prop_assert!(indexes.iter().all(|&index| (index as u64) < words));
        }
    }
}
