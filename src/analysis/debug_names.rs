//! Names, from debug files, the native frames that a recording could not name.

use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::frame::module_name;
use super::symbols::ElfIdentity;
use crate::binary::DebugSymbols;

/// From a build id and a module's file name to a debug file that claims to be that module's.
pub type FindDebugFile = Rc<dyn Fn(&str, &str) -> Option<PathBuf>>;

/// The debug files of one trace. Each is looked for once.
pub struct DebugNames {
    find: Option<FindDebugFile>,
    by_build_id: FxHashMap<String, Option<DebugSymbols>>,
}

impl DebugNames {
    pub fn new(find: Option<FindDebugFile>) -> DebugNames {
        DebugNames { find, by_build_id: FxHashMap::default() }
    }

    /// The function at `offset` in the file at `path`.
    pub fn function_at(&mut self, path: &str, identity: &ElfIdentity, offset: u64) -> Option<String> {
        let find = self.find.as_ref()?;
        let symbols = self.by_build_id.entry(identity.build_id.clone()).or_insert_with(|| {
            let symbols = DebugSymbols::open(&find(&identity.build_id, module_name(path))?)?;
            (symbols.build_id()? == identity.build_id).then_some(symbols)
        });
        symbols.as_mut()?.function_at(offset.wrapping_add(identity.bias))
    }
}
