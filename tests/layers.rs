//! A module imports only from lower layers, or from its own layer without a cycle, and sibling files have no cycle
//! either. See `docs/architecture.md`.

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

/// The names on the way from the crate's root.
type ModulePath = Vec<String>;

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => path.extension().filter(|&extension| extension == "rs").map(|_| path.into()).into_iter().collect(),
    }
}

/// Each module's code, without its comments and tests.
fn modules() -> BTreeMap<ModulePath, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let path: ModulePath =
            path.iter().map(|part| part.display().to_string()).filter(|part| part != "mod").collect();
        let source = fs::read_to_string(file).unwrap();
        let lines = source.lines().take_while(|line| !line.ends_with("mod tests {"));
        (path, Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n"))
    };
    let is_product = |path: &ModulePath| !path.iter().any(|part| ["lib", "main", "tests"].contains(&part.as_str()));
    rust_files(&root).into_iter().map(read).filter(|(path, _)| is_product(path)).collect()
}

/// Takes one path, or a tree of them in braces, off the front of `text`.
fn take_paths(text: &mut &str, mut path: ModulePath, found: &mut Vec<ModulePath>) {
    *text = text.trim_start();
    if let Some(inside) = text.strip_prefix('{') {
        *text = inside;
        loop {
            take_paths(text, path.clone(), found);
            let end = text.find([',', '}']).unwrap();
            let is_last = text[end..].starts_with('}');
            *text = &text[end + 1..];
            if is_last {
                return;
            }
        }
    }
    let name = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())).0;
    *text = &text[name.len()..];
    match name {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" | "" => {}
        name => path.push(name.to_owned()),
    }
    match text.strip_prefix("::") {
        Some(rest) => {
            *text = rest;
            take_paths(text, path, found);
        }
        None => found.push(path),
    }
}

/// The paths in the code of module `own` that start with one of `openings`, as they lead from the root.
fn paths_in(mut code: &str, own: &ModulePath, openings: &[&str]) -> Vec<ModulePath> {
    let mut found = Vec::new();
    while let Some((at, opening)) = openings.iter().filter_map(|opening| Some((code.find(opening)?, opening))).min() {
        code = &code[at + opening.rfind(' ').map_or(0, |space| space + 1)..];
        take_paths(&mut code, own.clone(), &mut found);
    }
    found
}

/// For each module, the siblings that it or a module within it names. A name that is passed on counts for its home.
fn imports() -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
    let modules = modules();
    let mut homes = BTreeMap::new();
    for (module, code) in &modules {
        for home in paths_in(code, module, &["pub use "]) {
            homes.insert([&module[..], &home[home.len() - 1..]].concat(), home);
        }
    }
    let mut imports = BTreeMap::<ModulePath, BTreeSet<ModulePath>>::new();
    for (module, code) in &modules {
        for path in paths_in(code, module, &["crate::", "super::"]) {
            let path = (1..=path.len()).find_map(|length| homes.get(&path[..length])).unwrap_or(&path);
            let shared = module.iter().zip(path).take_while(|(own, other)| own == other).count();
            if shared < module.len().min(path.len()) && modules.contains_key(&path[..=shared]) {
                imports.entry(module[..=shared].to_vec()).or_default().insert(path[..=shared].to_vec());
            }
        }
    }
    imports
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let code = "use crate::{cli, sys::{process as p, x}};\nuse super::super::export::A;\nfn f() { super::g::h() }";
    let paths = paths_in(code, &vec!["a".into(), "b".into()], &["crate::", "super::"]);
    assert_eq!(
        Vec::from_iter(paths.iter().map(|path| path.join("::"))),
        ["cli", "sys::process", "sys::x", "export::A", "a::g::h"]
    );
}

#[test]
fn no_module_imports_from_a_higher_layer_or_across_a_seam() {
    let seams = ["source", "resolve", "output"];
    for (module, imported) in imports().iter().filter(|(module, _)| module.len() == 1) {
        for (own, other) in imported.iter().map(|other| (module[0].as_str(), other[0].as_str())) {
            assert!(layer(other) <= layer(own), "{own} imports {other}, from a higher layer");
            let crosses_seam =
                seams.contains(&own) && seams.contains(&other) || (own, other) == ("resolve", "nettrace");
            assert!(!crosses_seam, "{own} imports {other}");
        }
    }
}

#[test]
fn neither_modules_nor_sibling_files_have_a_cycle() {
    let mut left = imports();
    assert!(left.len() > 100, "only {} modules import anything", left.len());
    let is_on_no_cycle = |module: &ModulePath, left: &BTreeMap<_, BTreeSet<ModulePath>>| {
        !left[module].iter().any(|other| left.contains_key(other))
            || !left.values().any(|others| others.contains(module))
    };
    while let Some(module) = left.keys().find(|module| is_on_no_cycle(module, &left)).cloned() {
        left.remove(&module);
    }
    let describe = |(module, others): (&ModulePath, &BTreeSet<ModulePath>)| {
        let others = others.iter().filter(|other| left.contains_key(*other)).map(|other| other.join("::"));
        format!("{} imports {}", module.join("::"), Vec::from_iter(others).join(", "))
    };
    assert!(left.is_empty(), "there is a cycle:\n{}", Vec::from_iter(left.iter().map(describe)).join("\n"));
}
