//! Holds the order of the layers in `docs/architecture.md`: imports point down, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::UseTree;
use syn::visit::{self, Visit};

/// From the top. A module may use only those after it.
const LAYERS: [&str; 20] = [
    "preload",
    "capi",
    "api",
    "report",
    "record",
    "guard",
    "count",
    "clock",
    "prefault",
    "session",
    "unwind",
    "attach",
    "event",
    "diagnose",
    "faultless",
    "error",
    "sys::perf",
    "sys::os",
    "sys::proc",
    "analysis",
];

type ModulePath = Vec<String>;

/// Collects every path of a file that leads into the crate.
struct Paths {
    module: ModulePath,
    found: Vec<ModulePath>,
}

impl Paths {
    fn add(&mut self, names: Vec<String>) {
        let mut path = match names[0].as_str() {
            "crate" => Vec::new(),
            "self" | "super" => self.module.clone(),
            _ => return,
        };
        for name in names {
            match name.as_str() {
                "crate" | "self" => {}
                "super" => drop(path.pop()),
                _ => path.push(name),
            }
        }
        self.found.push(path);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let longer = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&longer(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(longer(&name.ident)),
            UseTree::Rename(rename) => self.add(longer(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix.to_vec()),
            UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_tree(prefix, tree))
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// Inline modules are tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

fn paths_in(module: &[String], source: &str) -> Vec<ModulePath> {
    let mut paths = Paths { module: module.to_vec(), found: Vec::new() };
    paths.visit_file(&syn::parse_file(source).unwrap());
    paths.found
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        let is_rust = path.extension().is_some_and(|extension| extension == "rs");
        return is_rust.then(|| path.to_owned()).into_iter().collect();
    }
    fs::read_dir(path).unwrap().flat_map(|entry| rust_files(&entry.unwrap().path())).collect()
}

/// Each module of the library with the paths that it uses.
fn imports() -> BTreeMap<ModulePath, Vec<ModulePath>> {
    let mut imports = BTreeMap::new();
    for file in rust_files(Path::new("src")) {
        let names = file.with_extension("");
        let names = names.iter().skip(1).map(|name| name.to_str().unwrap().to_owned());
        let module: ModulePath = names.filter(|name| name != "mod").collect();
        let name = module.last().unwrap();
        if module[0] != "bin" && name != "lib" && name != "fuzzing" && !name.ends_with("tests") {
            let paths = paths_in(&module, &fs::read_to_string(&file).unwrap());
            imports.insert(module, paths);
        }
    }
    imports
}

fn is_in(path: &[String], module: &str) -> bool {
    (path.join("::") + "::").starts_with(&format!("{module}::"))
}

/// What lies directly in `sys` counts as its lowest part.
fn layer_of(path: &[String]) -> Option<usize> {
    let place = LAYERS.iter().position(|layer| is_in(path, layer));
    place.or(is_in(path, "sys").then_some(LAYERS.len() - 2))
}

/// The modules that are left when those which use none of the others are taken away, again and again.
fn in_circles(mut uses: BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    loop {
        let left: BTreeSet<String> = uses.keys().cloned().collect();
        uses.retain(|_, used| !used.is_disjoint(&left));
        if uses.len() == left.len() {
            return uses.into_keys().collect();
        }
    }
}

#[test]
fn finds_paths_in_lists_and_in_code() {
    let source = "use crate::{event, report::text}; use std::fs; fn f() { super::ring::map(); }";
    let found = paths_in(&["sys".into(), "poll".into()], source);
    let found: Vec<String> = found.iter().map(|path| path.join("::")).collect();
    assert_eq!(found, ["event", "report::text", "sys::ring::map"]);
}

#[test]
fn finds_a_circle_of_three() {
    let uses = [("a", "b"), ("b", "c"), ("c", "a"), ("d", "e")];
    let uses = uses.map(|(from, to)| (from.to_owned(), BTreeSet::from([to.to_owned()])));
    assert_eq!(in_circles(uses.into()), ["a", "b", "c"]);
}

#[test]
fn imports_point_down() {
    for (module, paths) in imports() {
        let own = layer_of(&module).unwrap_or_else(|| panic!("{module:?} has no layer"));
        for path in paths {
            // What `lib.rs` exports is just below the front ends.
            let used = layer_of(&path).unwrap_or(2);
            assert!(used >= own, "{module:?} uses {path:?}, which is above it");
        }
    }
}

/// Checks that a module uses nothing but itself and these.
fn check_uses_only(user: &str, allowed: &[&str]) {
    for (module, paths) in imports().into_iter().filter(|(module, _)| is_in(module, user)) {
        for path in paths {
            let used = if layer_of(&path).is_some() { path.clone() } else { vec!["api".into()] };
            let is_allowed = allowed.iter().chain([&user]).any(|allowed| is_in(&used, allowed));
            assert!(is_allowed, "{module:?} uses {path:?}");
        }
    }
}

#[test]
fn the_front_ends_measure_only_through_the_safe_api() {
    check_uses_only("capi", &["api", "error", "sys"]);
    check_uses_only("preload", &["api", "capi::error", "error", "sys"]);
}

#[test]
fn analysis_and_reports_touch_nothing_live() {
    check_uses_only("analysis", &[]);
    let plain_data = [
        "count::flags",
        "count::counters::value",
        "count::regions::Row",
        "count::regions::Summary",
        "event::usual_spelling",
    ];
    check_uses_only("report", &[&["analysis", "error"], &plain_data[..]].concat());
}

#[test]
fn no_modules_of_one_directory_form_a_circle() {
    let imports = imports();
    let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
    for (module, paths) in &imports {
        for path in paths {
            let Some(split) = module.iter().zip(path).position(|(own, used)| own != used) else {
                continue;
            };
            if imports.contains_key(&path[..=split]) {
                let from = module[..=split].join("::");
                uses.entry(from).or_default().insert(path[..=split].join("::"));
            }
        }
    }
    assert_eq!(in_circles(uses), [""; 0], "these are in a circle of imports, or lead to one");
}
