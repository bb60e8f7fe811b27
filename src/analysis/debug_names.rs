//! Names, from debug files, the native frames that a recording could not name.

use std::path::PathBuf;
use std::rc::Rc;

/// From a build id and a module's file name to a debug file that claims to be that module's.
pub type FindDebugFile = Rc<dyn Fn(&str, &str) -> Option<PathBuf>>;
