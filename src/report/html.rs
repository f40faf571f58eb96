//! One self-contained page. Names reach it only as JSON, and its script shows them only as text.

use serde_json::{Value, json};

use crate::analysis::data::{MappingKind, ProfileData};
use crate::analysis::interner::Interner;
use crate::analysis::labels::Detail;
use crate::analysis::rank::{Ranked, TouchingStack};

const TOP: usize = 50;

fn mapping_row(data: &ProfileData, row: Ranked<u32>) -> Value {
    let mapping = &data.mappings[row.key as usize];
    let mut pages = mapping.touches.pages.clone();
    if let MappingKind::Anonymous { len, .. } | MappingKind::ThreadStack { len, .. } = mapping.kind
    {
        pages.extend_to((len - 1) / data.page_bytes);
    }
    json!({
        "label": data.mapping_label(row.key, Detail::WithRange),
        "counts": row.counts,
        "cells": pages.cells,
        "cellBytes": data.page_bytes << pages.shift,
        "fromTop": mapping.kind == MappingKind::MainStack,
    })
}

fn top_rows(rows: Vec<Ranked<String>>) -> Vec<Value> {
    rows.into_iter().take(TOP).map(|row| json!({"label": row.key, "counts": row.counts})).collect()
}

pub fn page(data: &ProfileData) -> String {
    let mut names = Interner::<String>::default();
    let stack_row = |row: Ranked<TouchingStack>| {
        let functions = data.lines(row.key.stack).rev().map(|line| line.function.as_str());
        let frames: Vec<u32> = functions.map(|function| names.number(function)).collect();
        let touched = row.key.touched.map(|label| names.number(label.as_str()));
        json!({"frames": frames, "touched": touched, "counts": row.counts})
    };
    let stacks: Vec<Value> = data.ranked_stacks().into_iter().map(stack_row).collect();
    let mappings = data.ranked(|site| site.mapping).into_iter().take(TOP);
    let mappings: Vec<Value> = mappings.map(|row| mapping_row(data, row)).collect();

    let shift = data.events.iter().map(|event| event.timeline.shift).max().unwrap_or(0);
    let mut timelines = Vec::new();
    for event in &data.events {
        let mut timeline = event.timeline.clone();
        timeline.widen_to(shift);
        timelines.push(timeline.cells);
    }
    let content = json!({
        "program": data.processes[0].name,
        "kinds": data.events.iter().map(|event| &event.name).collect::<Vec<_>>(),
        "totals": data.totals(),
        "lost": data.conditions.lost,
        "caveats": data.caveats(),
        "stacks": stacks,
        "names": names.values,
        "timelines": timelines,
        "cellNs": 1u64 << shift,
        "mappings": mappings,
        "lines": top_rows(data.ranked(|site| Some(data.blame(site.stack).label()))),
        "threads": top_rows(data.ranked_threads()),
    });
    let page = include_str!("page/page.html")
        .replace("/*STYLE*/", include_str!("page/page.css"))
        .replace("/*SCRIPT*/", include_str!("page/page.js"));
    page.replace("/*DATA*/", &content.to_string().replace('<', "\\u003c"))
}
