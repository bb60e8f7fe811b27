//! Names a compiled method as the runtime's own events do.

use super::error::{Result, ensure};
use super::handles::{CompiledMethod, MethodDesc, MethodTable, Module};
use super::read::ReadExt;
use super::runtime::Runtime;
use crate::binary::managed::Assembly;
use crate::dotnet::code_events::method_name;
use crate::model::JitMethod;

const KIND_MASK: u16 = 7;
/// A `DynamicMethod` or an IL stub.
const DYNAMIC: u16 = 7;
/// A method's row is split between it and its chunk.
const ROW_BITS: u32 = 12;
const MAX_SIGNATURE_BYTES: u32 = 4 << 10;

impl Runtime {
    /// Code that can be freed may change while it is read. To be sure of it, read it twice.
    pub fn jit_method(&self, code: &CompiledMethod) -> Result<JitMethod> {
        if code.can_be_freed {
            self.forget_collectible();
        }
        self.jit_method_as_known(code)
    }

    /// Like `jit_method`, but trusts what has been read of collectible types since they were last forgotten.
    pub(super) fn jit_method_as_known(&self, code: &CompiledMethod) -> Result<JitMethod> {
        let method = code.method;
        let owner = self.owner(method)?;
        let (module, _) = self.definition(owner)?;
        let is_dynamic = self.is_dynamic(method)?;
        let name = if is_dynamic {
            let name = self.c_string(self.pointer_in(method.0, "DynamicMethodDesc", "MethodName")?)?;
            let len = self.u32_in(method.0, "StoredSigMethodDesc", "cSig")?;
            ensure(len <= MAX_SIGNATURE_BYTES, "signature of a dynamic method")?;
            let signature = self.bytes(self.pointer_in(method.0, "StoredSigMethodDesc", "Sig")?, len as usize)?;
            let arguments = Assembly::arguments(&signature, || self.assembly(module).ok())?;
            method_name("dynamicClass", &name, Some(&arguments), self.tier(code, module, 0)?)
        } else {
            let assembly = self.assembly(module)?;
            let row = assembly.method(self.method_row(method)?)?;
            let tier = self.tier(code, module, row.implementation_flags)?;
            let arguments = Assembly::arguments(&row.signature, || Some(assembly.clone()))?;
            method_name(&self.type_name(owner)?, &row.name, Some(&arguments), tier)
        };
        Ok(JitMethod { start: code.start, size: code.size, method_id: method.0, module_id: module.0, is_dynamic, name })
    }

    /// The module that defines a method, and its row in the `MethodDef` table. `None` for a dynamic method.
    pub fn method_definition(&self, method: MethodDesc) -> Result<Option<(Module, u32)>> {
        if self.is_dynamic(method)? {
            return Ok(None);
        }
        Ok(Some((self.definition(self.owner(method)?)?.0, self.method_row(method)?)))
    }

    fn is_dynamic(&self, method: MethodDesc) -> Result<bool> {
        Ok(self.u16_in(method.0, "MethodDesc", "Flags")? & KIND_MASK == DYNAMIC)
    }

    /// Methods lie in chunks, whose header has what they share.
    fn chunk(&self, method: MethodDesc) -> Result<u64> {
        let index = self.u8(self.address_in(method.0, "MethodDesc", "ChunkIndex")?)?;
        Ok(method.0.wrapping_sub(self.type_size("MethodDescChunk")? + 8 * u64::from(index)))
    }

    fn owner(&self, method: MethodDesc) -> Result<MethodTable> {
        self.pointer_in(self.chunk(method)?, "MethodDescChunk", "MethodTable").map(MethodTable)
    }

    fn method_row(&self, method: MethodDesc) -> Result<u32> {
        let bits = self.layout.globals.get("MethodDescTokenRemainderBitCount").map_or(ROW_BITS, |&bits| bits as u32);
        ensure((8..=16).contains(&bits), "size of a method's token")?;
        let high = u32::from(self.u16_in(self.chunk(method)?, "MethodDescChunk", "FlagsAndTokenRange")?);
        let low = u32::from(self.u16_in(method.0, "MethodDesc", "Flags3AndTokenRemainder")?);
        Ok((high << bits | low & ((1 << bits) - 1)) & 0xff_ffff)
    }
}
