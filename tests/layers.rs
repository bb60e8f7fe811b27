//! A module imports only from lower layers, or from its own layer without a cycle. See `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&[&str]; 6] = [
    &["model"],
    &["binary", "dotnet", "gcdump", "nettrace", "pprof", "sys"],
    &["network", "process", "record", "stacks", "symbols", "unwind"],
    &["output", "resolve", "source"],
    &["analysis", "export", "pipeline", "session"],
    &["cli", "fuzz"],
];

/// For each top-level module, those that it names, with one file that does so.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => path.extension().filter(|&extension| extension == "rs").map(|_| path.into()).into_iter().collect(),
    }
}

/// The first names of the paths that start at the crate's root, in a file `depth` modules below it.
fn named_modules(source: &str, depth: usize) -> BTreeSet<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n").replace(&"super::".repeat(depth), "crate::");
    let first_name = |path: &str| path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    let mut names = BTreeSet::<String>::new();
    for path in code.split("crate::").skip(1) {
        names.insert(first_name(path));
        let mut nesting = 0;
        for (at, c) in path.char_indices() {
            nesting += i32::from(c == '{') - i32::from(c == '}');
            match (nesting, c) {
                (..=0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| LAYERS.concat().contains(&name.as_str()));
    names
}

fn imports() -> Imports {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = Imports::new();
    for file in rust_files(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let module = path.iter().next().unwrap().to_str().unwrap();
        if module == "lib" || module == "main" {
            continue;
        }
        let depth = path.iter().filter(|&part| part != "mod").count();
        let named = named_modules(&fs::read_to_string(&file).unwrap(), depth);
        let others = named.into_iter().filter(|name| name != module).map(|name| (name, file.clone()));
        imports.entry(module.into()).or_default().extend(others);
    }
    imports
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let source = "use crate::{cli, sys::{process, x}};\nuse super::super::export::A;\nuse super::unwind;\n\
                  // crate::binary\nfn f() { crate::session::g() }";
    assert_eq!(Vec::from_iter(named_modules(source, 2)), ["cli", "export", "session", "sys"]);
}

#[test]
fn no_module_imports_from_a_higher_layer() {
    for (module, imported) in imports() {
        let own = layer(&module);
        for (other, file) in imported {
            assert!(layer(&other) <= own, "{} imports {other}, from a higher layer", file.display());
        }
    }
}

#[test]
fn imports_have_no_cycle() {
    let mut left = imports();
    while let Some(leaf) = left.keys().find(|&module| !left[module].keys().any(|other| left.contains_key(other))) {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "there is a cycle among {:?}", left.keys());
}
