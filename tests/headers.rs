//! The committed headers match the Rust source. `scripts/headers` rewrites them.

use std::{env, fs};

/// Those contracts are in Rust's terms. Each is the last section of its comment.
fn without_safety_sections(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, rest)) = text.split_once(" * # Safety\n") {
        match before.strip_suffix("/**\n") {
            Some(before_comment) => kept += before_comment,
            None => kept += &format!("{} */\n", before.strip_suffix(" *\n").unwrap()),
        }
        text = rest.split_once(" */\n").unwrap().1;
    }
    kept + text
}

fn check(header: &str, sources: &[&str]) {
    let mut config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    config.function.prefix = (header == "perfcore.h").then(|| "PERFCORE_API".into());
    let builder = cbindgen::Builder::new().with_config(config);
    let builder =
        sources.iter().fold(builder, |all, name| all.with_src(format!("src/capi/{name}")));
    let mut declarations = Vec::new();
    builder.generate().unwrap().write(&mut declarations);
    let frame = fs::read_to_string(format!("src/capi/frames/{header}")).unwrap();
    let declarations = without_safety_sections(str::from_utf8(&declarations).unwrap());
    let expected = frame.replace("/* @declarations@ */", declarations.trim());

    let path = format!("include/{header}");
    if env::var_os("PERFCORE_WRITE_HEADERS").is_some() {
        fs::write(&path, &expected).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == expected, "{path} is stale: run scripts/headers");
}

#[test]
fn measure_pagefault_h_is_current() {
    check("measure_pagefault.h", &["pagefault/mod.rs", "error.rs"]);
}

#[test]
fn perfcore_h_is_current() {
    check(
        "perfcore.h",
        &[
            "version.rs",
            "error.rs",
            "machine.rs",
            "counters/types.rs",
            "counters/mod.rs",
            "regions.rs",
            "series.rs",
            "session/details.rs",
            "session/types.rs",
            "session/mod.rs",
            "clock.rs",
            "guard.rs",
            "profile.rs",
            "prefault.rs",
            "symbolizer.rs",
        ],
    );
}
