//! One self-contained page. Names reach it only as JSON, and its script shows them only as text.

use serde_json::{Value, json};

use crate::analysis::data::{MappingKind, ProfileData, SampledEvent};
use crate::analysis::interner::Interner;
use crate::analysis::labels::Detail;
use crate::analysis::rank::{Ranked, TouchingStack};

const TOP: usize = 50;

fn kind(event: &SampledEvent) -> String {
    if event.is_time { format!("ms of {}", event.name) } else { event.name.clone() }
}

fn amount(event: &SampledEvent, weight: u64) -> Value {
    if event.is_time { event.amount(weight).into() } else { weight.into() }
}

fn amounts(data: &ProfileData, weights: &[u64]) -> Vec<Value> {
    data.events.iter().zip(weights).map(|(event, &weight)| amount(event, weight)).collect()
}

fn mapping_row(data: &ProfileData, row: Ranked<u32>) -> Value {
    let mapping = &data.mappings[row.key as usize];
    let mut pages = mapping.touches.pages.clone();
    if let MappingKind::Anonymous { len, .. } | MappingKind::ThreadStack { len, .. } = mapping.kind
    {
        pages.extend_to((len - 1) / data.page_bytes);
    }
    json!({
        "label": data.mapping_label(row.key, Detail::WithRange),
        "counts": amounts(data, &row.weights),
        "cells": pages.cells,
        "cellBytes": data.page_bytes << pages.shift,
        "fromTop": mapping.kind == MappingKind::MainStack,
    })
}

fn top_rows(data: &ProfileData, rows: Vec<Ranked<String>>) -> Vec<Value> {
    rows.into_iter()
        .take(TOP)
        .map(|row| json!({"label": row.key, "counts": amounts(data, &row.weights)}))
        .collect()
}

pub fn page(data: &ProfileData) -> String {
    let mut names = Interner::<String>::default();
    let stack_row = |row: Ranked<TouchingStack>| {
        let functions = data.lines(row.key.stack).rev().map(|line| line.function.as_str());
        let frames: Vec<u32> = functions.map(|function| names.number(function)).collect();
        let touched = row.key.touched.map(|label| names.number(label.as_str()));
        json!({"frames": frames, "touched": touched, "counts": amounts(data, &row.weights)})
    };
    let stacks: Vec<Value> = data.ranked_stacks().into_iter().map(stack_row).collect();
    let mappings = data.ranked(|site| site.mapping).into_iter().take(TOP);
    let mappings: Vec<Value> = mappings.map(|row| mapping_row(data, row)).collect();

    let shift = data.events.iter().map(|event| event.timeline.shift).max().unwrap_or(0);
    let mut timelines = Vec::new();
    for event in &data.events {
        let mut timeline = event.timeline.clone();
        timeline.widen_to(shift);
        timelines.push(
            timeline.cells.iter().map(|&weight| amount(event, weight)).collect::<Vec<Value>>(),
        );
    }
    let content = json!({
        "program": data.processes[0].name,
        "kinds": data.events.iter().map(kind).collect::<Vec<String>>(),
        "totals": amounts(data, &data.totals()),
        "lost": data.conditions.lost,
        "caveats": data.caveats(),
        "stacks": stacks,
        "names": names.values,
        "timelines": timelines,
        "cellNs": 1u64 << shift,
        "mappings": mappings,
        "lines": top_rows(data, data.ranked(|site| Some(data.blame(site.stack).label()))),
        "threads": top_rows(data, data.ranked_threads()),
    });
    let page = include_str!("page/page.html")
        .replace("/*STYLE*/", include_str!("page/page.css"))
        .replace("/*SCRIPT*/", include_str!("page/page.js"));
    page.replace("/*DATA*/", &content.to_string().replace('<', "\\u003c"))
}
