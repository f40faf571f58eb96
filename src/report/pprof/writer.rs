//! Writes a profile as pprof.
//!
//! Protocol buffers that follow one another read as one message. So each sample, location and string is
//! written as a profile of its own, and the whole is never in memory.

use std::borrow::Cow;
use std::io;
use std::io::{BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::details::{self, ProfileDetails, SampleDetails};
use super::proto;
use super::tables::TOUCHED;
use crate::analysis::data::{
    Line, Location, MappedOffset, MappedPage, Mapping, MappingKind, ProfileData, SampledEvent,
    SingleSample,
};
use crate::analysis::interner::Interner;
use crate::analysis::labels::Detail;
use crate::analysis::pages::ANY;
use crate::analysis::table::{Key, RowKey, Sums};

#[derive(Clone, PartialEq, Eq, Hash)]
struct FunctionKey {
    name: u32,
    filename: u32,
}

/// The tables that the messages refer to.
struct Tables<'a> {
    data: &'a ProfileData,
    strings: FxHashMap<Cow<'a, str>, u32>,
    functions: Interner<FunctionKey>,
    /// By their keys, and the places of what they name.
    labels: FxHashMap<(&'static str, u32), proto::Label>,
}

/// The rows of one pprof sample differ only in their event and their time.
fn sample_key(row: &RowKey) -> Key {
    Key { event: 0, ..row.key }
}

impl<'a> Tables<'a> {
    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u32 {
        let next = self.strings.len() as u32;
        *self.strings.entry(text.into()).or_insert(next)
    }

    fn heading(&mut self) -> proto::Profile {
        let data = self.data;
        let value_type = |event: &'a SampledEvent| proto::ValueType {
            kind: self.string(&event.name),
            unit: self.string(if event.is_time { "nanoseconds" } else { "count" }),
        };
        proto::Profile {
            sample_type: data.events.iter().map(value_type).collect(),
            comment: data.caveats().into_iter().map(|caveat| self.string(caveat)).collect(),
            default_sample_type: self.string(&data.events[0].name),
            duration_nanos: data.duration_ns,
            details: Some(profile_details(data)),
            ..proto::Profile::default()
        }
    }

    fn label(
        &mut self,
        key: &'static str,
        place: u32,
        text: impl FnOnce() -> String,
    ) -> proto::Label {
        if let Some(known) = self.labels.get(&(key, place)) {
            return known.clone();
        }
        let label = proto::Label { key: self.string(key), text: self.string(text()) };
        self.labels.insert((key, place), label.clone());
        label
    }

    fn labels(&mut self, Key { process, thread, mapping, cause, .. }: Key) -> Vec<proto::Label> {
        let data = self.data;
        let mut labels = Vec::with_capacity(4);
        if let Some(mapping) = mapping {
            labels.push(
                self.label(TOUCHED, mapping, || data.mapping_label(mapping, Detail::KindOnly)),
            );
            labels.push(self.label("cause", cause as u32, || cause.name().into()));
        }
        if data.first_process().is_some() {
            labels
                .push(self.label("process", process, || data.processes[process as usize].label()));
            labels.push(self.label("thread", thread, || data.threads[thread as usize].label()));
        }
        labels
    }

    fn sample(&mut self, rows: &[(RowKey, Sums)]) -> proto::Sample {
        let key = rows[0].0.key;
        let Key { process, thread, stack, mapping, cause, .. } = key;
        let mut value = vec![0; self.data.events.len()];
        let mut details = SampleDetails {
            process,
            thread,
            stack,
            mapping,
            cause: cause as u32,
            rows: Vec::new(),
        };
        for &(RowKey { key: Key { event, .. }, bucket }, sums) in rows {
            self.data.weights_of(event, sums).for_each(|(column, weight)| value[column] += weight);
            let Sums { samples, weight, fault_ns, in_order } = sums;
            details.rows.push(details::Row { event, bucket, samples, weight, fault_ns, in_order });
        }
        let locations = self.data.stacks[stack as usize].iter();
        let location_id = locations.map(|location| location + 1).collect();
        proto::Sample { location_id, value, label: self.labels(key), details: Some(details) }
    }

    fn line(&mut self, line: &'a Line) -> proto::Line {
        let function =
            FunctionKey { name: self.string(&*line.function), filename: self.string(&*line.file) };
        proto::Line { function_id: 1 + self.functions.number(&function), line: line.number }
    }

    fn location(&mut self, id: u32, location: &'a Location) -> proto::Location {
        let line = location.lines.iter().map(|line| self.line(line)).collect();
        let MappedOffset { mapping, offset } = location.code;
        let code = self.data.mappings[mapping as usize].code.as_ref();
        let address = code.map_or(0, |code| code.origin).wrapping_add(offset);
        let details = Some(location.code.into());
        proto::Location { id, mapping_id: code.map_or(0, |_| mapping), address, line, details }
    }

    /// Its id is its place in the profile, which for a file is never 0.
    fn mapping(&mut self, id: u32, mapping: &'a Mapping) -> Option<proto::Mapping> {
        let MappingKind::File { path, .. } = &mapping.kind else { return None };
        let code = mapping.code.as_ref()?;
        Some(proto::Mapping {
            id,
            memory_start: code.origin.wrapping_add(code.offsets.start),
            memory_limit: code.origin.wrapping_add(code.offsets.end),
            file_offset: code.offsets.start,
            filename: self.string(path.to_string_lossy()),
            build_id: self.string(mapping.build_id.as_deref().unwrap_or_default()),
            has_functions: true,
        })
    }
}

fn profile_details(data: &ProfileData) -> ProfileDetails {
    let mut stored: FxHashSet<u32> = data.table.rows().map(|(row, _)| row.key.stack).collect();
    let of_samples = data.earliest.iter().chain(&data.slowest).map(|sample| sample.stack);
    let of_pages = data
        .mappings
        .iter()
        .flat_map(|mapping| mapping.touches.pages.rows.keys())
        .map(|key| key.stack);
    let is_further = |&stack: &u32| stack != ANY && stored.insert(stack);
    let mut further_stacks: Vec<u32> = of_samples.chain(of_pages).filter(is_further).collect();
    further_stacks.sort_unstable();
    let stack =
        |number: u32| details::Stack { number, locations: data.stacks[number as usize].clone() };
    let event = |event: &SampledEvent| details::Event {
        samples: event.samples,
        timeline: event.timeline.clone().into(),
    };
    let page =
        |&MappedPage { mapping, page }: &MappedPage| details::Place { mapping, offset: page };
    let single = |sample: &SingleSample| details::SingleSample {
        elapsed_ns: sample.time_ns.wrapping_sub(data.began_ns),
        process: sample.process,
        tid: sample.tid,
        event: sample.event,
        stack: sample.stack,
        touched: sample.touched.map(Into::into),
        cause: sample.cause as u32,
        duration_ns: sample.duration_ns,
    };
    ProfileDetails {
        version: details::VERSION,
        began_ns: data.began_ns,
        page_bytes: data.page_bytes,
        bucket_shift: data.table.bucket_shift(),
        conditions: data.conditions.into(),
        notes: data.notes.clone(),
        kernel: data.kernel.clone(),
        events: data.events.iter().map(event).collect(),
        processes: data.processes.iter().cloned().map(Into::into).collect(),
        threads: data.threads.iter().cloned().map(Into::into).collect(),
        mappings: data.mappings.iter().cloned().map(Into::into).collect(),
        first_touches: data.first_touches.iter().map(page).collect(),
        earliest: data.earliest.iter().map(single).collect(),
        slowest: data.slowest.iter().map(single).collect(),
        durations: data
            .durations
            .iter()
            .map(|(&cause, durations)| details::Durations {
                cause: cause as u32,
                cells: durations.cells.clone(),
            })
            .collect(),
        further_stacks: further_stacks.into_iter().map(stack).collect(),
    }
}

fn write_messages(data: &ProfileData, out: &mut dyn Write) -> io::Result<()> {
    let mut put = |part: proto::Profile| out.write_all(&part.encode_to_vec());
    let empty = proto::Profile::default;
    let mut tables = Tables {
        data,
        strings: FxHashMap::default(),
        functions: Interner::default(),
        labels: FxHashMap::default(),
    };
    // The format reserves the first string.
    tables.string("");
    put(tables.heading())?;
    let mut rows: Vec<(RowKey, Sums)> =
        data.table.rows().map(|(&row, &sums)| (row, sums)).collect();
    rows.sort_unstable_by_key(|(row, _)| (sample_key(row), row.key.event, row.bucket));
    for rows in rows.chunk_by(|(one, _), (next, _)| sample_key(one) == sample_key(next)) {
        put(proto::Profile { sample: vec![tables.sample(rows)], ..empty() })?;
    }
    for (id, location) in (1..).zip(&data.locations) {
        put(proto::Profile { location: vec![tables.location(id, location)], ..empty() })?;
    }
    // pprof takes the first for the program, which is what is mapped first or lies lowest.
    let mappings =
        (0..).zip(&data.mappings).filter_map(|(id, mapping)| tables.mapping(id, mapping));
    put(proto::Profile { mapping: mappings.collect(), ..empty() })?;
    let function = |(id, FunctionKey { name, filename })| proto::Function { id, name, filename };
    let functions = (1..).zip(tables.functions.values).map(function);
    put(proto::Profile { function: functions.collect(), ..empty() })?;
    let mut strings: Vec<(Cow<'_, str>, u32)> = tables.strings.into_iter().collect();
    strings.sort_unstable_by_key(|&(_, index)| index);
    for (text, _) in strings {
        put(proto::Profile { string_table: vec![text.into_owned()], ..empty() })?;
    }
    Ok(())
}

pub fn write(data: &ProfileData, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::fast()));
    write_messages(data, &mut gzip)?;
    gzip.into_inner()?.finish().map(drop)
}
