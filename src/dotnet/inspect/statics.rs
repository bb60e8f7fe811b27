//! The static fields that hold objects.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::dotnet::memory::{Field, MethodTable, Module, ReadExt, Result, Runtime};
use crate::gcdump::names;

/// The element types of numbers and pointers. Every other static is a reference, or a struct in a box.
const PLAIN_VALUES: [RangeInclusive<u8>; 3] = [0x02..=0x0d, 0x0f..=0x0f, 0x18..=0x1b];
/// Where a `Module` of .NET 8 may have its table of constructed types. The locks before it differ by CPU.
const TYPE_TABLE_PLACES_8: RangeInclusive<u64> = 968..=1096;
const MAX_CONSTRUCTED_TYPES: usize = 1 << 20;

/// Each field as `Type.Field`, with the address of its slot, which lies in an array in the heap and never moves.
///
/// A field that cannot be read is left out. Its object is still live, through that array.
pub fn static_slots(runtime: &Runtime) -> Vec<(String, u64)> {
    let mut types = BTreeSet::new();
    for module in runtime.modules().unwrap_or_default() {
        types.extend(runtime.loaded_types(module).unwrap_or_default());
        types.extend(runtime.with_cached_pages(|| constructed_types(runtime, module)));
    }
    runtime.with_cached_pages(|| types.into_iter().flat_map(|it| slots_of(runtime, it).unwrap_or_default()).collect())
}

/// Such as `Cache<Order>`, each of which has statics of its own.
fn constructed_types(runtime: &Runtime, module: Module) -> Vec<MethodTable> {
    let places = runtime.offset("Module", "AvailableTypeParams").map_or(TYPE_TABLE_PLACES_8, |offset| offset..=offset);
    let tables = places.step_by(8).filter_map(|offset| runtime.u64(module.0.wrapping_add(offset)).ok());
    let own_tables = tables.filter(|&table| runtime.u64(table) == Ok(module.0));
    own_tables.flat_map(|table| hash_table_values(runtime, table).unwrap_or_default()).map(MethodTable).collect()
}

/// The buckets follow their count and two more words. A chain ends in an odd number.
fn hash_table_values(runtime: &Runtime, table: u64) -> Result<Vec<u64>> {
    let buckets = runtime.u64(table.wrapping_add(16))?;
    let count = (runtime.u64(buckets)? as usize).min(MAX_CONSTRUCTED_TYPES);
    let mut values = Vec::new();
    for mut entry in runtime.words(buckets.wrapping_add(24), count)? {
        while entry != 0 && entry.is_multiple_of(8) && values.len() < MAX_CONSTRUCTED_TYPES {
            values.push(runtime.u64(entry)? & !1);
            entry = runtime.u64(entry.wrapping_add(8))?;
        }
    }
    Ok(values)
}

fn slots_of(runtime: &Runtime, owner: MethodTable) -> Option<Vec<(String, u64)>> {
    // The statics of a type that can be unloaded may have moved since the heap was copied.
    let shape = runtime.type_shape(owner).ok().filter(|shape| !shape.is_collectible && !shape.is_array)?;
    let fields = runtime.fields(owner).ok()?;
    let inherited = shape.parent.and_then(|parent| runtime.fields(parent).ok()).unwrap_or_default();
    let own = &fields[..fields.len().saturating_sub(inherited.len())];
    let mut slots = Vec::new();
    for field in own.iter().filter(|field| holds_object(field)) {
        let slot = runtime.static_address(owner, &field.name).ok()?;
        if let Some(slot) =
            slot.or_else(|| Some(generic_statics_on_8(runtime, owner)?.wrapping_add(field.offset.into())))
        {
            let owner = names::from_runtime(&runtime.type_name(owner).ok()?);
            slots.push((format!("{owner}.{}", member_name(&field.name)), slot));
        }
    }
    Some(slots)
}

fn holds_object(field: &Field) -> bool {
    field.is_static && !field.is_thread_static && !PLAIN_VALUES.iter().any(|types| types.contains(&field.element_type))
}

/// In .NET 8, a constructed type has a number in a table of its module's, and that entry leads to its statics.
fn generic_statics_on_8(runtime: &Runtime, owner: MethodTable) -> Option<u64> {
    if runtime.version().major != 8 || runtime.type_arguments(owner).ok()?.is_empty() {
        return None;
    }
    // Shortly before its dictionaries are its static fields, which point back at it, and then that number.
    let dictionaries = runtime.pointer_in(owner.0, "MethodTable", "PerInstInfo").ok()?;
    let mut places = (3..=5).map(|words| dictionaries.wrapping_sub(8 * words));
    let place = places.find(|&place| runtime.u64(place).and_then(|fields| runtime.u64(fields)) == Ok(owner.0))?;
    let number = runtime.u64(place.wrapping_add(8)).ok()?;
    let block = runtime.statics_block_on_8(loader_module(runtime, owner).ok()?).ok()?;
    let [entries, count] = runtime.words(block.wrapping_add(8), 2).ok()?[..] else { return None };
    let entry = runtime.u64(entries.wrapping_add(number.wrapping_mul(16))).ok().filter(|_| number < count)?;
    runtime.u64(entry).ok().filter(|&base| base != 0)
}

/// The module that a type was loaded into. For a constructed type, that may be the module of an argument.
pub fn loader_module(runtime: &Runtime, table: MethodTable) -> Result<Module> {
    if runtime.version().major == 8 {
        return runtime.pointer_in(table.0, "MethodTable", "Module").map(Module);
    }
    let auxiliary = runtime.pointer_in(table.0, "MethodTable", "AuxiliaryData")?;
    runtime.pointer_in(auxiliary, "MethodTableAuxiliaryData", "LoaderModule").map(Module)
}

/// The field behind a property goes by the property's name.
fn member_name(field: &str) -> &str {
    field.strip_prefix('<').and_then(|name| name.strip_suffix(">k__BackingField")).unwrap_or(field)
}
