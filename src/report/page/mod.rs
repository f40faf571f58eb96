//! One self-contained page. Its data is compressed JSON, and its script shows names only as text.
//!
//! `script/data.d.ts` describes that JSON.

mod columns;
mod heading;
mod stacks;
mod sums;

use std::io;
use std::io::{BufWriter, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use self::stacks::Naming;
use self::sums::Sums;
use crate::analysis::compare::Measure;
use crate::analysis::data::ProfileData;

/// They share one scope.
const SCRIPTS: [&str; 13] = [
    include_str!("script/format.js"),
    include_str!("script/dom.js"),
    include_str!("script/profile.js"),
    include_str!("script/view.js"),
    include_str!("script/selection.js"),
    include_str!("script/heading.js"),
    include_str!("script/timeline.js"),
    include_str!("script/call_tree.js"),
    include_str!("script/flame_graph.js"),
    include_str!("script/rankings.js"),
    include_str!("script/tables.js"),
    include_str!("script/strips.js"),
    include_str!("script/main.js"),
];

fn write_page(heading: &Value, sums: Sums<'_>, out: &mut dyn Write) -> io::Result<()> {
    let page = include_str!("page.html")
        .replace("/*STYLE*/", include_str!("page.css"))
        .replace("/*SCRIPT*/", &SCRIPTS.concat());
    let (before, after) = page.split_once("/*DATA*/").unwrap_or_default();
    out.write_all(before.as_bytes())?;
    let gzip = GzEncoder::new(EncoderWriter::new(out, &BASE64_STANDARD), Compression::default());
    let mut json = BufWriter::with_capacity(1 << 16, gzip);
    write!(json, "{{\"heading\":{heading}")?;
    sums.write_members(&mut json)?;
    write!(json, "}}")?;
    json.into_inner()?.finish()?.finish()?.write_all(after.as_bytes())
}

pub fn write_profile(data: &ProfileData, out: &mut dyn Write) -> io::Result<()> {
    let mut sums = Sums::new(Naming::Exact, data.has_several_programs());
    sums.add(data, Some);
    write_page(&heading::of_profile(data), sums, out)
}

/// Each measure has two columns: before, and after.
pub fn write_comparison(
    sides: [&ProfileData; 2],
    measures: &[[Measure; 2]],
    caveats: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut sums = Sums::new(Naming::Stable, sides.iter().any(|data| data.has_several_programs()));
    for (side, data) in sides.into_iter().enumerate() {
        let measure_of =
            |event: u32| measures.iter().position(|pair| pair[side].events.contains(&event));
        sums.add(data, |event| Some((2 * measure_of(event)? + side) as u32));
    }
    write_page(&heading::of_comparison(sides, measures, caveats), sums, out)
}
