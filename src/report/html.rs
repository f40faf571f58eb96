//! One self-contained page. Names reach it only as JSON, and its script shows them only as text.

use serde_json::json;

use crate::profile::findings::Findings;
use crate::profile::interner::Interner;
use crate::profile::space::Area;
use crate::sys::os::mapping::page_size;

const TOP: usize = 50;

pub fn page(findings: &Findings<'_>) -> String {
    let tally = findings.tally;
    let mut names = Interner::<String>::default();
    let stacks: Vec<_> = findings
        .ranked(|site| Some((site.stack, site.area.map(|area| findings.area_label(area, false)))))
        .into_iter()
        .map(|((stack, touched), counts)| {
            let frames: Vec<u32> = findings.lines(stack).rev().map(|line| names.number(line.function.as_str())).collect();
            json!({"frames": frames, "touched": touched.map(|label| names.number(label.as_str())), "counts": counts})
        })
        .collect();
    let mut timelines = tally.timelines.clone();
    let shift = timelines.iter().map(|timeline| timeline.shift).max().unwrap_or(0);
    timelines.iter_mut().for_each(|timeline| timeline.widen_to(shift));
    let mapping = |(area, counts): (u32, Vec<u64>)| {
        let mut pages =
            tally.touches.get(&area).map(|touches| touches.pages.clone()).unwrap_or_default();
        if let Area::Anonymous { len, .. } | Area::ThreadStack { len, .. } = tally.space.area(area)
        {
            pages.extend_to((len - 1) / page_size() as u64);
        }
        let is_from_top = *tally.space.area(area) == Area::MainStack;
        json!({"label": findings.area_label(area, true), "counts": counts, "cells": pages.cells, "cellBytes": page_size() << pages.shift, "fromTop": is_from_top})
    };
    let row = |(label, counts): (String, Vec<u64>)| json!({"label": label, "counts": counts});
    let data = json!({
        "program": findings.tally.program,
        "kinds": tally.kinds.iter().map(|kind| &kind.name).collect::<Vec<_>>(),
        "totals": findings.totals(),
        "lost": tally.lost,
        "caveats": findings.caveats(),
        "stacks": stacks,
        "names": names.values,
        "timelines": timelines.iter().map(|timeline| &timeline.cells).collect::<Vec<_>>(),
        "cellNs": 1u64 << shift,
        "mappings": findings.ranked(|site| site.area).into_iter().take(TOP).map(mapping).collect::<Vec<_>>(),
        "lines": findings.ranked(|site| Some(findings.blame(site.stack).label())).into_iter().take(TOP).map(row).collect::<Vec<_>>(),
        "threads": findings.threads().into_iter().take(TOP).map(|(_, label, counts)| row((label, counts.to_vec()))).collect::<Vec<_>>(),
    });
    let page = include_str!("page/page.html")
        .replace("/*STYLE*/", include_str!("page/page.css"))
        .replace("/*SCRIPT*/", include_str!("page/page.js"));
    page.replace("/*DATA*/", &data.to_string().replace('<', "\\u003c"))
}
