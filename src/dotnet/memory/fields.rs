//! The fields of a type, and where they lie in its objects and among its statics.

use std::sync::Arc;

use super::error::{ReadError, Result, ensure};
use super::handles::{Field, MethodTable, Module};
use super::read::ReadExt;
use super::runtime::Runtime;
use super::tables::lock_shifts;

const WHAT: &str = "list of fields";
const MAX_ANCESTORS: usize = 256;

/// An object's fields follow its `MethodTable` pointer.
const OBJECT_HEADER_BYTES: u64 = 8;

// A `FieldDesc` is the type that declares it, then one word of bit fields.
const ROW_MASK: u64 = 0xff_ffff;
const IS_STATIC: u64 = 1 << 24;
const IS_THREAD_STATIC: u64 = 1 << 25;
const OFFSET_MASK: u64 = 0x7ff_ffff;

impl Runtime {
    /// The type's own fields, and then those of each ancestor.
    pub fn fields(&self, table: MethodTable) -> Result<Arc<[Field]>> {
        self.known.fields.get_or_read(table, || {
            let mut fields = Vec::new();
            let mut current = table;
            for _ in 0..MAX_ANCESTORS {
                let shape = self.type_shape(current)?;
                let Some(parent) = shape.parent else {
                    return Ok((fields.into(), self.type_shape(table)?.is_collectible));
                };
                if !shape.is_array {
                    fields.extend(self.own_fields(current, parent)?);
                }
                current = parent;
            }
            Err(ReadError::Invalid(WHAT))
        })
    }

    fn own_fields(&self, table: MethodTable, parent: MethodTable) -> Result<Vec<Field>> {
        let (instance_fields, static_fields) = self.field_counts(table)?;
        let (inherited, _) = self.field_counts(parent)?;
        let count = usize::from(instance_fields.saturating_sub(inherited)) + usize::from(static_fields);
        if count == 0 {
            return Ok(Vec::new());
        }
        let definition = self.definition(table)?;
        let assembly = self.assembly(definition.0)?;
        let words = self.words(self.pointer_in(self.class(table)?, "EEClass", "FieldDescList")?, 2 * count)?;
        let read = |&[owner, bits]: &[u64; 2]| {
            ensure(self.definition(MethodTable(owner))? == definition, WHAT)?;
            Ok(Field {
                name: assembly.field_name((bits & ROW_MASK) as u32)?.into(),
                offset: (bits >> 32 & OFFSET_MASK) as u32,
                element_type: (bits >> 59) as u8,
                is_static: bits & IS_STATIC != 0,
                is_thread_static: bits & IS_THREAD_STATIC != 0,
            })
        };
        words.as_chunks().0.iter().map(read).collect()
    }

    /// The numbers of instance fields, inherited ones too, and of the type's own static fields.
    fn field_counts(&self, table: MethodTable) -> Result<(u16, u16)> {
        let class = self.class(table)?;
        if self.version().major > 8 {
            let count = |field| self.u16_in(class, "EEClass", field);
            return Ok((count("NumInstanceFields")?, count("NumStaticFields")?));
        }
        // The counts follow the class, four bytes each: instance fields, methods, static fields.
        let counts = class.wrapping_add(self.u8(self.address_in(class, "EEClass", "FixedFieldsSize")?)?.into());
        Ok((self.u16(counts)?, self.u16(counts.wrapping_add(8))?))
    }

    pub fn field_offset(&self, table: MethodTable, name: &str) -> Result<u64> {
        let offset = self.fields(table)?.iter().find(|field| &*field.name == name).map(|field| field.offset.into());
        offset.ok_or(ReadError::Invalid(WHAT))
    }

    pub fn field_address(&self, object: u64, name: &str) -> Result<u64> {
        Ok(object.wrapping_add(OBJECT_HEADER_BYTES + self.field_offset(self.type_of(object)?, name)?))
    }

    /// The slot of a static field that holds a reference, and that the type declares itself. `None` until the type
    /// has statics. On .NET 8 it is also `None` for a generic, emitted or collectible type.
    pub fn static_address(&self, table: MethodTable, name: &str) -> Result<Option<u64>> {
        let offset = self.field_offset(table, name)?;
        let base = if self.version().major == 8 { self.statics_on_8(table)? } else { self.statics(table)? };
        Ok((base != 0).then(|| base.wrapping_add(offset)))
    }

    fn statics(&self, table: MethodTable) -> Result<u64> {
        // What is known of the statics lies just before the auxiliary data, and ends with the type.
        let auxiliary = self.pointer_in(table.0, "MethodTable", "AuxiliaryData")?;
        ensure(self.u64(auxiliary.wrapping_sub(8))? == table.0, "record of statics")?;
        let info = auxiliary.wrapping_sub(self.type_size("DynamicStaticsInfo")?);
        // The low bit says that the type's initialiser has not run.
        Ok(self.pointer_in(info, "DynamicStaticsInfo", "GCStatics")? & !1)
    }

    /// All of a module's ordinary types share one array of references.
    fn statics_on_8(&self, table: MethodTable) -> Result<u64> {
        const HAS_OWN_STATICS: u32 = 0x6;
        const REFERENCES: u64 = 32;
        let has_flags = self.type_shape(table)?.component_size == 0;
        if has_flags && self.u32_in(table.0, "MethodTable", "MTFlags")? & HAS_OWN_STATICS != 0 {
            return Ok(0);
        }
        self.u64(self.statics_block_on_8(self.definition(table)?.0)?.wrapping_add(REFERENCES))
    }

    /// The address of the module's `DomainLocalModule`.
    pub fn statics_block_on_8(&self, module: Module) -> Result<u64> {
        let field = self.address_in(module.0, "Module", "Statics")?;
        let is_of_module = |&block: &u64| {
            self.u64(block).and_then(|it| self.pointer_in(it, "DomainAssembly", "Module")) == Ok(module.0)
        };
        let mut blocks = lock_shifts().filter_map(|shift| self.u64(field.wrapping_add(shift.into())).ok());
        blocks.find(is_of_module).ok_or(ReadError::Invalid("record of statics"))
    }
}
