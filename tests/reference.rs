//! `docs/api.md` and `abi.txt` follow from the headers. `scripts/headers` rewrites them.

use std::collections::BTreeSet;
use std::{env, fs};

const HEADERS: [&str; 2] = ["measure_pagefault.h", "perfcore.h"];

/// A comment, and the declaration or the field under it.
struct Entry {
    comment: String,
    code: String,
    is_field: bool,
}

/// The part of a header that cbindgen wrote.
fn entries(header: &str) -> Vec<Entry> {
    let frame = fs::read_to_string(format!("src/capi/frames/{header}")).unwrap();
    let (before, after) = frame.split_once("/* @declarations@ */").unwrap();
    let text = fs::read_to_string(format!("include/{header}")).unwrap();
    let mut entries = Vec::new();
    let mut comment = Vec::new();
    let mut code = Vec::new();
    let mut is_field = false;
    for line in text[before.len()..text.len() - after.len()].lines().map(str::trim) {
        match line {
            "" | "/**" | "*/" | "PERFCORE_API" => {}
            "};" => is_field = false,
            _ if line.contains("__cplusplus") || line.contains("extern \"C\"") => {}
            _ if line.starts_with('*') => comment.push(line[1..].trim()),
            _ => {
                code.push(line.trim_start_matches("PERFCORE_API "));
                if line.ends_with([';', '{'])
                    || line.starts_with("#define")
                    || (is_field && line.contains('='))
                {
                    entries.push(Entry {
                        comment: comment.join(" "),
                        code: code.join(" "),
                        is_field,
                    });
                    comment = Vec::new();
                    code = Vec::new();
                    is_field = is_field || line.ends_with('{');
                }
            }
        }
    }
    entries
}

fn check_current(path: &str, expected: &str) {
    if env::var_os("PERFCORE_WRITE_HEADERS").is_some() {
        fs::write(path, expected).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == expected, "{path} is stale: run scripts/headers");
}

#[test]
fn the_api_reference_is_current() {
    let mut page =
        "# API reference\n\nGenerated from the headers by `scripts/headers`.\n".to_owned();
    for header in HEADERS {
        let text = fs::read_to_string(format!("include/{header}")).unwrap();
        let entries = entries(header);
        let (constants, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| entry.code.starts_with("#define"));
        page +=
            &format!("\n## `<{header}>`\n\n```text\n{}*/\n```\n", text.split_once("*/").unwrap().0);
        page += "\n| Constant | Value | Meaning |\n|---|---|---|\n";
        for Entry { comment, code, .. } in constants {
            let (name, value) = code["#define ".len()..].split_once(' ').unwrap();
            page += &format!("| `{name}` | {value} | {comment} |\n");
        }
        for Entry { comment, code, is_field } in others {
            let bare = code.trim_end_matches([';', ',', '{', ' ']);
            let paragraph =
                if comment.is_empty() { String::new() } else { format!("\n{comment}\n") };
            page += &match bare.split_once('(') {
                _ if *is_field => format!("| `{bare}` | {comment} |\n"),
                Some((start, _)) => format!(
                    "\n### `{}`\n\n```c\n{code}\n```\n{paragraph}",
                    start.rsplit([' ', '*']).next().unwrap()
                ),
                None if code.ends_with('{') => {
                    format!("\n### `{bare}`\n{paragraph}\n| Member | Meaning |\n|---|---|\n")
                }
                None => format!("\n### `{bare}`\n{paragraph}"),
            };
        }
    }
    check_current("docs/api.md", &page);
}

/// Fields are numbered, so their types give the layout. Structs that travel in arrays or by value
/// also state their length, which may then never change.
#[test]
fn the_abi_only_grows() {
    let mut lines = BTreeSet::from([
        "page_fault_ctx start_pagefault_counter(enum page_fault_measure_flags flags)".to_owned(),
    ]);
    for header in HEADERS {
        for item in entries(header).chunk_by(|_, next| next.is_field) {
            let name = item[0].code.trim_end_matches([';', '{', ' ']);
            let is_fixed = ["_value", "_event_spec", "perfcore_fault", "_ctx", "_result"]
                .iter()
                .any(|ending| name.ends_with(ending));
            lines.insert(if is_fixed && item.len() > 1 {
                format!("{name} has {} fields", item.len() - 1)
            } else {
                name.into()
            });
            lines.extend(
                item[1..]
                    .iter()
                    .enumerate()
                    .map(|(index, field)| format!("{name} [{index}] {}", field.code)),
            );
        }
    }
    let committed = fs::read_to_string("abi.txt").unwrap();
    let lost: Vec<&str> = committed.lines().filter(|line| !lines.contains(*line)).collect();
    assert!(
        lost.is_empty(),
        "incompatible. If that is meant, raise the SONAME and remove from abi.txt: {lost:#?}"
    );
    check_current("abi.txt", &lines.into_iter().map(|line| line + "\n").collect::<String>());
}
