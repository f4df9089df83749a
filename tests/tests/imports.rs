//! The top-level modules of the large crates import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The modules that each top-level module names.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The code of a file, or of all files in a folder, without comments and unit tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return entries.filter(|path| !path.ends_with("tests.rs")).map(|path| code(&path)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// The first segment of each path that follows `prefix`, also within braces.
fn named_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let heads = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => list[..list.find(';').unwrap()].split(',').filter_map(|item| words(item).next()).collect(),
        None => Vec::from_iter(words(rest).next()),
    };
    code.split(prefix).skip(1).flat_map(heads).collect()
}

fn imports(source: &Path) -> Imports {
    let root = code(&source.join("lib.rs"));
    let modules = named_after(&root, "mod ");
    // A name that the root exports counts as the module that it comes from.
    let mut homes = BTreeMap::from_iter(modules.iter().map(|module| (*module, *module)));
    for export in root.split("use ").skip(1) {
        let mut names = words(&export[..export.find(';').unwrap()]).filter(|word| *word != "self");
        if let Some(module) = names.next().filter(|module| modules.contains(module)) {
            names.for_each(|name| _ = homes.entry(name).or_insert(module));
        }
    }
    let imports_of = |module: &&str| {
        let (folder, file) = (source.join(module), source.join(format!("{module}.rs")));
        let top = code(&if file.exists() { file } else { folder.join("mod.rs") });
        let all = if folder.is_dir() { code(&folder) + &top } else { top.clone() };
        let names = named_after(&all, "crate::").into_iter().chain(named_after(&top, "super::"));
        let others = names.filter_map(|name| homes.get(name)).filter(|home| *home != module);
        (module.to_string(), others.map(|home| home.to_string()).collect())
    };
    modules.iter().map(imports_of).collect()
}

/// What is left once every module that imports nothing, or that nothing imports, is taken away again and again.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.values_mut().for_each(|others| others.retain(|other| before.contains_key(other)));
        imports.retain(|module, others| !others.is_empty() && before.values().any(|others| others.contains(module)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_cycle_joins_top_level_modules() {
    for name in ["shard", "node", "io/net", "io/store"] {
        let imports = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src"));
        assert!(imports.values().any(|others| !others.is_empty()), "no import was found in {name}");
        assert_eq!(cycles(imports), Imports::new(), "these modules of {name} import each other");
    }
}

#[test]
fn a_cycle_is_found_through_exports_and_braces() {
    let source = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod a;\nmod b;\nmod c;\npub use self::b::{Bee, Wasp};"),
        ("a.rs", "use crate::{c::Sea, Wasp};"),
        ("b.rs", "fn bee() { super::a::ant() }"),
        ("c.rs", "// crate::a"),
    ];
    files.into_iter().for_each(|(name, text)| fs::write(source.path().join(name), text).unwrap());
    assert!(cycles(imports(source.path())).keys().eq(["a", "b"]));
}
