//! The rows that the page filters and adds up, and the processes, threads and mappings that they refer to.

use std::io;
use std::io::Write;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::columns::{self, or_none};
use super::stacks::{FrameKind, Known, Naming, Stacks};
use crate::analysis::compare::stable_label;
use crate::analysis::data::{MappingKind, ProfileData};
use crate::analysis::labels::Detail;
use crate::analysis::pages::{ANY, PageKey, PageSums};
use crate::analysis::table::{self, Key, RowKey};

/// With more, the page's time buckets are wider than the profile's, down to so many.
const MOST_ROWS: usize = 80_000;
const FEWEST_BUCKETS: u32 = 32;

/// In the order that compresses best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    stack: u32,
    column: u32,
    cause: u32,
    process: u32,
    thread: u32,
    mapping: Option<u32>,
    bucket: u32,
}

struct Row {
    place: Place,
    sums: table::Sums,
}

struct PageRow {
    mapping: u32,
    key: PageKey,
    sums: PageSums,
}

/// Only what has samples is listed.
#[derive(Default)]
struct List {
    items: Vec<Value>,
    numbers: FxHashMap<u32, u32>,
}

impl List {
    fn number(&mut self, original: u32, item: impl FnOnce() -> Value) -> u32 {
        *self.numbers.entry(original).or_insert_with(|| {
            self.items.push(item());
            self.items.len() as u32 - 1
        })
    }

    /// One that is not listed gets a number that no filter can ask for.
    fn find(&self, original: u32) -> i64 {
        let number = self.numbers.get(&original).copied().unwrap_or(self.items.len() as u32);
        or_none((original != ANY).then_some(number))
    }
}

pub struct Sums<'a> {
    stacks: Stacks<'a>,
    has_several_programs: bool,
    processes: List,
    threads: List,
    mappings: List,
    rows: Vec<Row>,
    page_rows: Vec<PageRow>,
    bucket_shift: u32,
}

/// A strip's colours need no more, and further digits would not compress.
fn rounded(nanoseconds: u64) -> u64 {
    let step = 10u64.pow(nanoseconds.max(10).ilog10() - 1);
    (nanoseconds + step / 2) / step * step
}

impl<'a> Sums<'a> {
    pub fn new(naming: Naming, has_several_programs: bool) -> Self {
        Self {
            stacks: Stacks::new(naming),
            has_several_programs,
            processes: List::default(),
            threads: List::default(),
            mappings: List::default(),
            rows: Vec::new(),
            page_rows: Vec::new(),
            bucket_shift: 0,
        }
    }

    fn process(&mut self, data: &ProfileData, number: u32) -> u32 {
        self.processes.number(number, || {
            let process = &data.processes[number as usize];
            let name = if process.name.is_empty() { "[other processes]" } else { &process.name };
            let program = self.has_several_programs.then(|| self.stacks.label_frame(name.into(), FrameKind::Marker));
            json!({"label": process.label(), "command": process.command_line, "program": or_none(program)})
        })
    }

    fn mapping(&mut self, data: &ProfileData, number: u32) -> u32 {
        self.mappings.number(number, || {
            let mapping = &data.mappings[number as usize];
            let [label, touched] = match self.stacks.naming {
                Naming::Exact => [Detail::WithRange, Detail::KindOnly].map(|detail| data.mapping_label(number, detail)),
                Naming::Stable => std::array::from_fn(|_| stable_label(data, number)),
            };
            // Those that stand for several have no extent.
            let has_strip = self.stacks.naming == Naming::Exact && !MappingKind::FIRST.contains(&mapping.kind);
            json!({
                "label": label,
                "touched": self.stacks.label_frame(touched, FrameKind::Touched),
                "pages": if has_strip { mapping.touches.bytes.div_ceil(data.page_bytes) } else { 0 },
                "isFromTop": mapping.kind == MappingKind::MainStack,
                "cellPages": 1u64 << mapping.touches.pages.cell_shift,
                "bucketNs": 1u64 << mapping.touches.pages.bucket_shift,
            })
        })
    }

    fn add_pages(&mut self, data: &'a ProfileData, known: &mut Known) {
        for (original, listed) in (0..).zip(&data.mappings) {
            let Some(&mapping) = self.mappings.numbers.get(&original) else { continue };
            for (mut key, sums) in listed.touches.pages.sorted_rows() {
                if key.stack != ANY {
                    key.stack = self.stacks.number(data, known, key.stack);
                }
                self.page_rows.push(PageRow { mapping, key, sums });
            }
        }
    }

    /// `column_of` gives the column that an event adds to, if any.
    pub fn add(&mut self, data: &'a ProfileData, column_of: impl Fn(u32) -> Option<u32>) {
        let is_exact = self.stacks.naming == Naming::Exact;
        let mut known = Known::default();
        for list in [&mut self.processes, &mut self.threads, &mut self.mappings] {
            list.numbers.clear();
        }
        let mut rows: Vec<(&RowKey, &table::Sums)> = data.table.rows().collect();
        rows.sort_unstable_by_key(|&(&row, _)| row);
        for (&RowKey { key, bucket }, &sums) in rows {
            let Key { event, process, thread, stack, mapping, cause } = key;
            let Some(column) = column_of(event) else { continue };
            let place = Place {
                stack: self.stacks.number(data, &mut known, stack),
                column,
                cause: cause.general() as u32,
                process: self.process(data, process),
                thread: self
                    .threads
                    .number(thread, || json!({"label": data.threads[thread as usize].label()})),
                mapping: mapping.map(|mapping| self.mapping(data, mapping)),
                bucket: if is_exact { bucket } else { 0 },
            };
            let fault_ns = if is_exact { sums.fault_ns } else { 0 };
            self.rows.push(Row { place, sums: table::Sums { fault_ns, ..sums } });
        }
        self.bucket_shift = data.table.bucket_shift();
        if is_exact {
            self.add_pages(data, &mut known);
        }
    }

    /// The rows must be in order.
    fn merge_rows(&mut self) {
        loop {
            self.rows.dedup_by(|later, earlier| {
                let is_same = later.place == earlier.place;
                if is_same {
                    earlier.sums += later.sums;
                }
                is_same
            });
            if self.rows.len() <= MOST_ROWS
                || self.rows.iter().all(|row| row.place.bucket < 2 * FEWEST_BUCKETS)
            {
                return;
            }
            self.bucket_shift += 1;
            self.rows.iter_mut().for_each(|row| row.place.bucket /= 2);
        }
    }

    /// As further members of the object that is open.
    pub fn write_members(mut self, out: &mut impl Write) -> io::Result<()> {
        let places = self.stacks.write_members(out)?;
        self.rows.iter_mut().for_each(|row| row.place.stack = places[row.place.stack as usize]);
        self.rows.sort_unstable_by_key(|row| row.place);
        self.merge_rows();
        write!(out, ",\"bucketNs\":{}", 1u64 << self.bucket_shift)?;
        for (name, list) in [
            ("processes", &self.processes),
            ("threads", &self.threads),
            ("mappings", &self.mappings),
        ] {
            write!(out, ",\"{name}\":")?;
            serde_json::to_writer(&mut *out, &list.items)?;
        }
        let previous_stack = std::cell::Cell::new(0);
        columns::write(
            out,
            "rows",
            &self.rows,
            &[
                ("stackStep", &|row| {
                    (row.place.stack - previous_stack.replace(row.place.stack)).into()
                }),
                ("column", &|row| row.place.column.into()),
                ("cause", &|row| or_none(row.place.mapping.map(|_| row.place.cause))),
                ("process", &|row| row.place.process.into()),
                ("thread", &|row| row.place.thread.into()),
                ("mapping", &|row| or_none(row.place.mapping)),
                ("bucket", &|row| row.place.bucket.into()),
                ("weight", &|row| row.sums.weight as i64),
                ("faultNs", &|row| row.sums.fault_ns as i64),
            ],
        )?;
        columns::write(
            out,
            "pageRows",
            &self.page_rows,
            &[
                ("mapping", &|row| row.mapping.into()),
                ("column", &|row| row.key.event.into()),
                ("cause", &|row| row.key.cause.general() as i64),
                ("process", &|row| self.processes.find(row.key.process)),
                ("thread", &|row| self.threads.find(row.key.thread)),
                ("stack", &|row| or_none(places.get(row.key.stack as usize).copied())),
                ("bucket", &|row| row.key.bucket.into()),
                ("chunk", &|row| row.key.chunk as i64),
                ("lowCells", &|row| (row.sums.cells as i32).into()),
                ("highCells", &|row| ((row.sums.cells >> 32) as i32).into()),
                ("weight", &|row| row.sums.weight as i64),
                ("faultNs", &|row| rounded(row.sums.fault_ns) as i64),
            ],
        )
    }
}
