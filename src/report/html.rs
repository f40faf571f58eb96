//! One self-contained page. Names reach it only as JSON, and its script shows them only as text.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::analysis::data::{Location, MappingKind, Process, ProfileData, SampledEvent};
use crate::analysis::interner::Interner;
use crate::analysis::labels::Detail;
use crate::analysis::rank::{Ranked, Site};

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

/// A stack as the flame graph shows it, by places in a list of names.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NamedStack {
    /// Outermost first.
    functions: Vec<u32>,
    touched: Option<u32>,
}

/// Stacks that differ only in their lines become one.
fn stack_rows(data: &ProfileData, names: &mut Interner<String>) -> Vec<Value> {
    let functions_at = |location: &Location| -> Vec<u32> {
        location.lines.iter().map(|line| names.number(line.function.as_str())).collect()
    };
    let functions: Vec<Vec<u32>> = data.locations.iter().map(functions_at).collect();
    let mut labels = FxHashMap::<u32, u32>::default();
    for mapping in data.ranked(|site| site.mapping) {
        labels
            .insert(mapping.key, names.number(&data.mapping_label(mapping.key, Detail::KindOnly)));
    }
    let programs: Vec<u32> =
        data.program_frames().into_iter().map(|name| names.number(name)).collect();
    let named = |site: Site| {
        let locations = data.stacks[site.stack as usize].iter();
        let functions =
            locations.flat_map(|&location| &functions[location as usize]).rev().copied();
        Some(NamedStack {
            functions: programs
                .get(site.process as usize)
                .copied()
                .into_iter()
                .chain(functions)
                .collect(),
            touched: site.mapping.map(|mapping| labels[&mapping]),
        })
    };
    let to_json = |Ranked { key, weights }: Ranked<NamedStack>| json!({"frames": key.functions, "touched": key.touched, "counts": amounts(data, &weights)});
    data.ranked(named).into_iter().map(to_json).collect()
}

pub fn page(data: &ProfileData) -> String {
    let mut names = Interner::<String>::default();
    let stacks = stack_rows(data, &mut names);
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
    let processes =
        data.ranked_processes().into_iter().map(|row| row.map(Process::label_with_command));
    let mut content = json!({
        "program": data.first_process().map(|first| &first.name),
        "kinds": data.events.iter().map(kind).collect::<Vec<String>>(),
        "totals": amounts(data, &data.totals()),
        "lost": data.conditions.lost,
        "caveats": data.caveats(),
        "names": names.values,
        "timelines": timelines,
        "cellNs": 1u64 << shift,
        "mappings": mappings,
        "lines": top_rows(data, data.ranked(|site| Some(data.blame(site.stack).label()))),
        "processes": top_rows(data, processes.collect()),
        "threads": top_rows(data, data.ranked_threads()),
    });
    // The macro would copy them.
    content["stacks"] = stacks.into();
    let page = include_str!("page/page.html")
        .replace("/*STYLE*/", include_str!("page/page.css"))
        .replace("/*SCRIPT*/", include_str!("page/page.js"));
    page.replace("/*DATA*/", &content.to_string().replace('<', "\\u003c"))
}
