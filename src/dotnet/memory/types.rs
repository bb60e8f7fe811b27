//! Types: their shape, where they are defined, and their names.

use std::sync::Arc;

use super::error::{ReadError, Result, ensure};
use super::handles::{MethodTable, Module, TypeShape};
use super::read::ReadExt;
use super::runtime::Runtime;

const HAS_COMPONENT_SIZE: u32 = 1 << 31;
const HAS_REFERENCES: u32 = 1 << 24;
const GENERICS_MASK: u32 = 0x30;
const CATEGORY_MASK: u32 = 0xc_0000;
const ARRAY: u32 = 0x8_0000;
const VALUE_TYPE: u32 = 0x4_0000;
const IS_VECTOR: u32 = 0x2_0000;
const COLLECTIBLE_ON_8: u32 = 0x1000_0000;
const COLLECTIBLE: u32 = 0x20_0000;
/// Marks a handle of a pointer or a type variable, which have no `MethodTable`.
const IS_TYPE_DESC: u64 = 2;
const POINTER: u8 = 0x0f;
/// The size of an array with no bounds and no elements.
const MIN_ARRAY_BYTES: u32 = 24;
const MAX_ARRAY_RANK: u32 = 32;
const MAX_TYPE_ARGUMENTS: u16 = 256;
const MAX_NESTING: usize = 48;
/// Arguments are left out past this length. They can repeat, so a name could otherwise double at every level.
const MAX_NAME_BYTES: usize = 2 << 10;

impl Runtime {
    pub fn type_of(&self, object: u64) -> Result<MethodTable> {
        // The collector keeps its marks in the low bits.
        Ok(MethodTable(self.u64(object)? & !7))
    }

    /// Fails unless a type is there: its class must point back at it.
    pub fn type_shape(&self, table: MethodTable) -> Result<TypeShape> {
        self.known.shapes.get_or_read(table, || {
            let is_free = table.0 == self.variable("FreeObjectMethodTable")?;
            if !is_free {
                let owner = self.pointer_in(self.class(table)?, "EEClass", "MethodTable")?;
                ensure(owner == self.canonical(table)?.0, "record of a type")?;
            }
            let flags = self.type_flags(table)?;
            let parent = self.pointer_in(table.0, "MethodTable", "ParentMethodTable")?;
            let collectible = if self.version().major == 8 { COLLECTIBLE_ON_8 } else { COLLECTIBLE };
            let shape = TypeShape {
                base_size: self.u32_in(table.0, "MethodTable", "BaseSize")?,
                component_size: if flags & HAS_COMPONENT_SIZE != 0 { flags & 0xffff } else { 0 },
                has_references: flags & HAS_REFERENCES != 0,
                is_array: flags & CATEGORY_MASK == ARRAY,
                is_value_type: flags & CATEGORY_MASK == VALUE_TYPE,
                is_free,
                is_collectible: flags & collectible != 0,
                parent: (parent != 0).then_some(MethodTable(parent)),
            };
            Ok((shape, shape.is_collectible))
        })
    }

    fn type_flags(&self, table: MethodTable) -> Result<u32> {
        self.u32_in(table.0, "MethodTable", "MTFlags")
    }

    /// The instance of a generic type whose code and class this one shares, or else the type itself.
    fn canonical(&self, table: MethodTable) -> Result<MethodTable> {
        let link = self.pointer_in(table.0, "MethodTable", "EEClassOrCanonMT")?;
        Ok(if link & 3 == 0 { table } else { MethodTable(link & !3) })
    }

    /// The address of the type's `EEClass`.
    pub(super) fn class(&self, table: MethodTable) -> Result<u64> {
        self.pointer_in(self.canonical(table)?.0, "MethodTable", "EEClassOrCanonMT")
    }

    /// The module that defines a type, and its row in that module's `TypeDef` table.
    pub fn definition(&self, table: MethodTable) -> Result<(Module, u32)> {
        let flags = self.u32_in(table.0, "MethodTable", "MTFlags2")?;
        if self.version().major == 8 {
            return Ok((self.defining_module_on_8(self.canonical(table)?)?, flags >> 16));
        }
        Ok((Module(self.pointer_in(table.0, "MethodTable", "Module")?), flags >> 8))
    }

    /// The field holds the module that the type is loaded into. If another defines it, that is in an optional slot.
    fn defining_module_on_8(&self, table: MethodTable) -> Result<Module> {
        const HAS_OTHER_MODULE: u16 = 0x10;
        const HAS_ONLY_INTERFACES: u16 = 0x2;
        let slots = self.u16_in(table.0, "MethodTable", "MTFlags2")?;
        if slots & HAS_OTHER_MODULE == 0 {
            return self.pointer_in(table.0, "MethodTable", "Module").map(Module);
        }
        // Two slots are in the structure itself, and the interfaces always take the second. More follow the vtable.
        let index = if slots & 0xf == HAS_ONLY_INTERFACES { 0 } else { u64::from((slots & 0xf).count_ones()) };
        let vtable_chunks = u64::from(self.u16_in(table.0, "MethodTable", "NumVirtuals")?.div_ceil(8));
        let words = if index < 2 { index } else { index + vtable_chunks };
        self.u64(self.address_in(table.0, "MethodTable", "PerInstInfo")?.wrapping_add(8 * words)).map(Module)
    }

    pub fn element_type(&self, array: MethodTable) -> Result<MethodTable> {
        self.pointer_in(array.0, "MethodTable", "PerInstInfo").map(MethodTable)
    }

    pub fn type_arguments(&self, table: MethodTable) -> Result<Vec<MethodTable>> {
        let flags = self.type_flags(table)?;
        if flags & HAS_COMPONENT_SIZE != 0 || flags & GENERICS_MASK == 0 {
            return Ok(Vec::new());
        }
        // There is a dictionary for each generic ancestor. The type's own is the last, and starts with its arguments.
        let dictionaries = self.pointer_in(table.0, "MethodTable", "PerInstInfo")?;
        let depth = self.u16(dictionaries.wrapping_sub(4))?;
        let count = self.u16(dictionaries.wrapping_sub(2))?;
        ensure(depth > 0 && count <= MAX_TYPE_ARGUMENTS, "list of type arguments")?;
        let own = self.u64(dictionaries.wrapping_add(8 * u64::from(depth - 1)))?;
        Ok(self.words(own, count.into())?.into_iter().map(MethodTable).collect())
    }

    /// As the runtime's events spell it: ``Outer`1+Inner[System.Int32]``, or `System.Byte[]`.
    pub fn type_name(&self, table: MethodTable) -> Result<Arc<str>> {
        self.nested_type_name(table, 0)
    }

    fn nested_type_name(&self, table: MethodTable, depth: usize) -> Result<Arc<str>> {
        ensure(depth < MAX_NESTING, "nesting of a type")?;
        if table.0 & IS_TYPE_DESC != 0 {
            return self.type_desc_name(table.0 & !IS_TYPE_DESC, depth);
        }
        self.known.type_names.get_or_read(table, || {
            let shape = self.type_shape(table)?;
            let name = if shape.is_free {
                "Free".to_owned()
            } else if shape.is_array {
                let element = self.nested_type_name(self.element_type(table)?, depth + 1)?;
                format!("{element}[{}]", self.array_bounds(table, shape)?)
            } else {
                let (module, row) = self.definition(table)?;
                self.with_arguments(self.assembly(module)?.type_name(row)?, table, depth)?
            };
            Ok((name.into(), shape.is_collectible))
        })
    }

    fn with_arguments(&self, mut name: String, table: MethodTable, depth: usize) -> Result<String> {
        let arguments = self.type_arguments(table)?;
        for (index, &argument) in arguments.iter().enumerate() {
            name.push(if index == 0 { '[' } else { ',' });
            name.push_str(&self.nested_type_name(argument, depth + 1)?);
            if name.len() > MAX_NAME_BYTES {
                let end = (0..=MAX_NAME_BYTES).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0);
                name.replace_range(end.., "…");
                break;
            }
        }
        if !arguments.is_empty() {
            name.push(']');
        }
        Ok(name)
    }

    /// What stands between an array's brackets.
    fn array_bounds(&self, array: MethodTable, shape: TypeShape) -> Result<String> {
        if self.type_flags(array)? & IS_VECTOR != 0 {
            return Ok(String::new());
        }
        // Each dimension adds its length and its lower bound.
        match shape.base_size.saturating_sub(MIN_ARRAY_BYTES) / 8 {
            1 => Ok("*".into()),
            rank @ 2..=MAX_ARRAY_RANK => Ok(",".repeat(rank as usize - 1)),
            _ => Err(ReadError::Invalid("rank of an array")),
        }
    }

    fn type_desc_name(&self, address: u64, depth: usize) -> Result<Arc<str>> {
        if self.u8(address)? != POINTER {
            return Ok("?".into());
        }
        let target = MethodTable(self.pointer_in(address, "ParamTypeDesc", "TypeArg")?);
        Ok(format!("{}*", self.nested_type_name(target, depth + 1)?).into())
    }
}
