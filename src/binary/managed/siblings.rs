//! Finds the files that were deployed with an image: the assemblies that it refers to, and PDBs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::assembly::Assembly;
use super::bundle::Member;
use super::pe::PeFile;
use crate::binary::DebugSearch;
use crate::binary::contents::Contents;
use crate::sys::guarded_file::GuardedFile;
use crate::sys::root;

const RUNTIME_FOLDER: &str = "/Microsoft.NETCore.App/";
const ASPNET_FOLDER: &str = "/Microsoft.AspNetCore.App/";

/// The assembly of a simple name: in the same bundle, or else in one of the image's folders.
pub fn find_assembly(name: &str, members: &[Member], search: &DebugSearch) -> Option<Assembly> {
    let name = format!("{name}.dll");
    let contents = match members.iter().find(|member| member.name == name) {
        Some(member) => member.contents.clone(),
        None => {
            let file = beside(&search.path, &name).find_map(|path| (search.open_in_target)(&path))?;
            Contents::of_file(Arc::new(file)).ok()?
        }
    };
    Assembly::of_file(Arc::new(PeFile::parse(&contents).ok()??)).ok()?
}

/// The files of this name beside the image, and in the folders that the user gave.
pub fn open_pdbs(name: &str, search: &DebugSearch) -> Vec<GuardedFile> {
    let in_target = beside(&search.path, name).filter_map(|path| (search.open_in_target)(&path));
    let open = |folder: &PathBuf| GuardedFile::new(root::locate(&folder.join(name)).ok()?).ok()?.open().ok();
    in_target.chain(search.extra_dirs.iter().filter_map(open)).collect()
}

/// The composite image of Microsoft's containers lies with the runtime, and also has the code of ASP.NET, whose
/// assemblies lie in a folder of their own.
fn beside(image: &str, name: &str) -> impl Iterator<Item = PathBuf> {
    let with_aspnet = image.rsplit_once(RUNTIME_FOLDER).map(|(root, rest)| format!("{root}{ASPNET_FOLDER}{rest}"));
    [Some(image.to_owned()), with_aspnet].into_iter().flatten().map(move |path| Path::new(&path).with_file_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_composite_image_of_the_runtime_also_looks_among_the_assemblies_of_aspnet() {
        let paths = beside("/d/shared/Microsoft.NETCore.App/8.0.15/full-composite.r2r.dll", "A.dll");
        let expected =
            ["/d/shared/Microsoft.NETCore.App/8.0.15/A.dll", "/d/shared/Microsoft.AspNetCore.App/8.0.15/A.dll"];
        assert_eq!(Vec::from_iter(paths), expected.map(PathBuf::from));
        assert_eq!(Vec::from_iter(beside("/app/Shop.dll", "A.dll")), [PathBuf::from("/app/A.dll")]);
    }
}
