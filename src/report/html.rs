//! One self-contained page. Names reach it only as JSON, and its script shows them only as text.

use std::cmp::Reverse;
use std::io;
use std::io::Write;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::costs;
use crate::analysis::blame::SourceLine;
use crate::analysis::data::{MappingKind, Process, ProfileData, SampledEvent, Thread};
use crate::analysis::frames::Frames;
use crate::analysis::interner::Interner;
use crate::analysis::labels::Detail;
use crate::analysis::rank::Ranked;
use crate::analysis::table::Key;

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

/// Those that are among the first for any one measure.
fn top<K>(data: &ProfileData, mut rows: Vec<Ranked<K>>) -> Vec<Ranked<K>> {
    let mut is_kept = vec![false; rows.len()];
    for measure in 0..data.events.len() {
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by_key(|&row| Reverse(rows[row].weights[measure]));
        order.into_iter().take(TOP).for_each(|row| is_kept[row] = true);
    }
    let mut is_kept = is_kept.into_iter();
    rows.retain(|_| is_kept.next() == Some(true));
    rows
}

fn top_rows<K>(
    data: &ProfileData,
    rows: Vec<Ranked<K>>,
    label: impl Fn(K) -> String,
) -> Vec<Value> {
    let to_json =
        |row: Ranked<K>| json!({"label": label(row.key), "counts": amounts(data, &row.weights)});
    top(data, rows).into_iter().map(to_json).collect()
}

/// A stack as the flame graph shows it, by places in a list of names.
#[derive(PartialEq, Eq, Hash)]
struct NamedStack {
    /// Outermost first.
    frames: Vec<u32>,
    touched: Option<u32>,
}

/// Only a string can hold a "<", which could end the script element.
fn write_json(out: &mut dyn Write, json: &str) -> io::Result<()> {
    out.write_all(json.replace('<', "\\u003c").as_bytes())
}

/// One item at a time, as a whole list of them can be large.
fn write_list(
    out: &mut dyn Write,
    key: &str,
    items: impl Iterator<Item = Value>,
) -> io::Result<()> {
    write!(out, "\"{key}\":[")?;
    for (index, item) in items.enumerate() {
        write_json(out, &format!("{}{item}", if index > 0 { "," } else { "" }))?;
    }
    write!(out, "],")
}

/// Stacks that differ only in their lines become one.
fn write_stacks(data: &ProfileData, out: &mut dyn Write) -> io::Result<()> {
    let frames = Frames::of(data);
    let mut labels = Interner::<String>::default();
    let mut touched = FxHashMap::<u32, u32>::default();
    for mapping in data.ranked_mappings() {
        let label = labels.number(&data.mapping_label(mapping.key, Detail::KindOnly));
        touched.insert(mapping.key, frames.names.len() as u32 + label);
    }
    let names = frames.names.iter().copied().chain(labels.values.iter().map(String::as_str));
    write_list(out, "names", names.map(Value::from))?;
    let part = |key: Key| (frames.path(key), key.mapping.map(|mapping| touched[&mapping]));
    let named = |(path, touched)| Some(NamedStack { frames: frames.along(path), touched });
    let to_json = |Ranked { key, weights }: Ranked<NamedStack>| json!({"frames": key.frames, "touched": key.touched, "counts": amounts(data, &weights)});
    write_list(out, "stacks", data.ranked(part, named).into_iter().map(to_json))
}

fn all_but_stacks(data: &ProfileData) -> Value {
    let mappings = top(data, data.ranked_mappings()).into_iter();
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
    json!({
        "program": data.first_process().map(|first| &first.name),
        "kinds": data.events.iter().map(kind).collect::<Vec<String>>(),
        "totals": amounts(data, &data.totals()),
        "lost": data.conditions.lost,
        "caveats": data.caveats(),
        "firstKind": data.fault_time().unwrap_or(0),
        "cost": costs::share_of_run(data),
        "advice": data.advice().iter().map(|advice| costs::advice(data, advice)).collect::<Vec<_>>(),
        "causes": top_rows(data, data.ranked_causes(), |cause| costs::cause_label(data, cause)),
        "slowest": data.slowest.iter().map(|sample| costs::slow_fault(data, sample)).collect::<Vec<_>>(),
        "timelines": timelines,
        "cellNs": 1u64 << shift,
        "mappings": mappings,
        "lines": top_rows(data, data.ranked_lines(), SourceLine::label),
        "processes": top_rows(data, data.ranked_processes(), Process::label_with_command),
        "threads": top_rows(data, data.ranked_threads(), Thread::label),
    })
}

pub fn write(data: &ProfileData, out: &mut dyn Write) -> io::Result<()> {
    let page = include_str!("page/page.html")
        .replace("/*STYLE*/", include_str!("page/page.css"))
        .replace("/*SCRIPT*/", include_str!("page/page.js"));
    let (before, after) = page.split_once("/*DATA*/").unwrap_or_default();
    write!(out, "{before}{{")?;
    write_stacks(data, out)?;
    // Its members go on the object that is already open.
    write_json(out, all_but_stacks(data).to_string().trim_start_matches('{'))?;
    write!(out, "{after}")
}
