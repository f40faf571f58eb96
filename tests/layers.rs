//! Holds the order of the layers in `docs/architecture.md`: imports point down, never up.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top. A module may use only those after it.
const LAYERS: [&str; 13] = [
    "preload",
    "capi",
    "report",
    "guard",
    "profile",
    "count",
    "clock",
    "session",
    "attach",
    "event",
    "diagnosis",
    "error",
    "sys",
];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        let is_rust = path.extension().is_some_and(|extension| extension == "rs");
        return is_rust.then(|| path.to_owned()).into_iter().collect();
    }
    fs::read_dir(path).unwrap().flat_map(|entry| rust_files(&entry.unwrap().path())).collect()
}

/// The first name of each path after `crate::`, also inside `crate::{a, b::c}`.
fn modules_used(source: &str) -> Vec<&str> {
    let mut used = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let paths = match rest.strip_prefix('{') {
            Some(list) => list.split(';').next().unwrap().split(',').collect(),
            None => vec![rest],
        };
        for path in paths {
            used.extend(path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next());
        }
    }
    used
}

#[test]
fn finds_the_modules_in_a_path_and_in_a_list() {
    let source = "use crate::sys::clock;\nuse crate::{event, report::text};";
    assert_eq!(modules_used(source), ["sys", "event", "report"]);
}

#[test]
fn imports_point_down() {
    for file in rust_files(Path::new("src")) {
        let top = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap();
        if top == "lib" || top == "fuzzing" {
            continue;
        }
        let place = LAYERS.iter().position(|layer| top == *layer);
        let above = &LAYERS[..place.unwrap_or_else(|| panic!("{top:?} has no layer"))];
        let source = fs::read_to_string(&file).unwrap();
        for used in modules_used(&source) {
            assert!(!above.contains(&used), "{} uses {used}, which is above it", file.display());
        }
    }
}
