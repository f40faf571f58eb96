//! A profile in the pprof format.

pub(super) mod proto;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::analysis::data::{Line, Location, MappingKind, ProfileData, SampledEvent};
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
    /// By their paths.
    modules: Interner<u32>,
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
        let mapping_id = match data.mapping_kind(location.code.mapping) {
            MappingKind::File { path, .. } => {
                let filename = self.string(&path.to_string_lossy());
                1 + self.modules.number(&filename)
            }
            _ => 0,
        };
        proto::Location { id, mapping_id, address: location.code.offset, line }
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
    for (id, filename) in (1..).zip(tables.modules.values) {
        profile.mapping.push(proto::Mapping { id, filename, has_functions: true });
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
