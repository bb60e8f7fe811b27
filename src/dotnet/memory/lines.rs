//! Reads the map from a compiled method's instructions to its IL, which the runtime keeps for debuggers.

use super::error::{Result, ensure};
use super::handles::CompiledMethod;
use super::read::ReadExt;
use super::runtime::Runtime;
use crate::binary::managed::{IlMap, IlMapFormat};

const WHAT: &str = "debug info of a method";
const HAS_PATCHPOINTS: u8 = 1;
const HAS_INLINING_TREE: u8 = 2;

impl Runtime {
    pub fn il_map(&self, code: &CompiledMethod) -> Result<IlMap> {
        let info = self.pointer_in(code.header, "RealCodeHeader", "DebugInfo")?;
        // A byte of flags says which other records come first.
        let flags = self.u8(info)?;
        ensure(flags & !(HAS_PATCHPOINTS | HAS_INLINING_TREE) == 0, WHAT)?;
        let mut address = info.wrapping_add(1);
        if flags & HAS_PATCHPOINTS != 0 {
            let locals = self.u32_in(address, "PatchpointInfo", "NumberOfLocals")?;
            address = address.wrapping_add(self.type_size("PatchpointInfo")? + 4 * u64::from(locals));
        }
        if flags & HAS_INLINING_TREE != 0 {
            address = address.wrapping_add(4 + u64::from(self.u32(address)?));
        }
        let format = if self.version().major < 10 { IlMapFormat::Nibbles } else { IlMapFormat::Bits };
        let map = IlMap::read(self, address, format)?;
        ensure(map.end() <= code.size, WHAT)?;
        Ok(map)
    }
}
