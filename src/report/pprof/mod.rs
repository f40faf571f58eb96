//! A profile in the pprof format.

pub(super) mod proto;

use std::io;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::analysis::data::{
    Line, Location, MappedOffset, Mapping, MappingKind, ProfileData, SampledEvent,
};
use crate::analysis::interner::Interner;

#[derive(Clone, PartialEq, Eq, Hash)]
struct FunctionKey {
    name: u32,
    filename: u32,
}

/// The tables that the messages refer to.
#[derive(Default)]
struct Tables {
    strings: Interner<String>,
    functions: Interner<FunctionKey>,
}

impl Tables {
    fn string(&mut self, text: &str) -> u32 {
        self.strings.number(text)
    }

    fn line(&mut self, line: &Line) -> proto::Line {
        let function =
            FunctionKey { name: self.string(&line.function), filename: self.string(&line.file) };
        proto::Line { function_id: 1 + self.functions.number(&function), line: line.number }
    }

    fn location(&mut self, data: &ProfileData, id: u32, location: &Location) -> proto::Location {
        let line = location.lines.iter().map(|line| self.line(line)).collect();
        let MappedOffset { mapping, offset } = location.code;
        let code = data.mappings[mapping as usize].code.as_ref();
        let address = code.map_or(0, |code| code.origin).wrapping_add(offset);
        proto::Location { id, mapping_id: code.map_or(0, |_| mapping), address, line }
    }

    /// Its id is its place in the profile, which for a file is never 0.
    fn mapping(&mut self, id: u32, mapping: &Mapping) -> Option<proto::Mapping> {
        let MappingKind::File { path, .. } = &mapping.kind else { return None };
        let code = mapping.code.as_ref()?;
        Some(proto::Mapping {
            id,
            memory_start: code.origin.wrapping_add(code.offsets.start),
            memory_limit: code.origin.wrapping_add(code.offsets.end),
            file_offset: code.offsets.start,
            filename: self.string(&path.to_string_lossy()),
            build_id: self.string(mapping.build_id.as_deref().unwrap_or_default()),
            has_functions: true,
        })
    }
}

fn message(data: &ProfileData) -> proto::Profile {
    let mut tables = Tables::default();
    // The format reserves the first string.
    tables.string("");
    let value_type = |event: &SampledEvent| proto::ValueType {
        kind: tables.string(&event.name),
        unit: tables.string(if event.is_time { "nanoseconds" } else { "count" }),
    };
    let mut profile = proto::Profile {
        sample_type: data.events.iter().map(value_type).collect(),
        comment: data.caveats().iter().map(|caveat| tables.string(caveat)).collect(),
        default_sample_type: tables.string(&data.events[0].name),
        ..proto::Profile::default()
    };
    for row in data.ranked_stacks() {
        let label = |touched: &String| proto::Label {
            key: tables.string("touched"),
            text: tables.string(touched),
        };
        profile.sample.push(proto::Sample {
            location_id: data.stacks[row.key.stack as usize]
                .iter()
                .map(|location| location + 1)
                .collect(),
            value: row.weights,
            label: row.key.touched.iter().map(label).collect(),
        });
    }
    for (id, location) in (1..).zip(&data.locations) {
        profile.location.push(tables.location(data, id, location));
    }
    // pprof takes the first for the program, which is what lies lowest in memory at the start.
    for (id, mapping) in (0..).zip(&data.mappings) {
        profile.mapping.extend(tables.mapping(id, mapping));
    }
    for (id, FunctionKey { name, filename }) in (1..).zip(tables.functions.values) {
        profile.function.push(proto::Function { id, name, filename });
    }
    profile.string_table = tables.strings.values;
    profile
}

pub fn gzipped(data: &ProfileData) -> io::Result<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&message(data).encode_to_vec())?;
    gzip.finish()
}
