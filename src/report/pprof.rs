//! The pprof format: the messages of its `profile.proto`, with the fields that we fill.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::profile::findings::Findings;
use crate::profile::interner::Interner;
use crate::profile::space::Area;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<Pair>,
    #[prost(message, repeated, tag = 2)]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    function: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
    #[prost(uint32, repeated, tag = 13)]
    comment: Vec<u32>,
    #[prost(uint32, tag = 14)]
    default_sample_type: u32,
}

/// A type and its unit, a label's key and its text, or a function and a line number.
#[derive(Message)]
struct Pair {
    #[prost(uint32, tag = 1)]
    first: u32,
    #[prost(uint32, tag = 2)]
    second: u32,
}

#[derive(Message)]
struct Sample {
    #[prost(uint32, repeated, tag = 1)]
    location_id: Vec<u32>,
    #[prost(uint64, repeated, tag = 2)]
    value: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    label: Vec<Pair>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint32, tag = 1)]
    id: u32,
    #[prost(uint32, tag = 5)]
    filename: u32,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint32, tag = 1)]
    id: u32,
    #[prost(uint32, tag = 2)]
    mapping_id: u32,
    #[prost(uint64, tag = 3)]
    address: u64,
    #[prost(message, repeated, tag = 4)]
    line: Vec<Pair>,
}

#[derive(Message)]
struct Function {
    #[prost(uint32, tag = 1)]
    id: u32,
    #[prost(uint32, tag = 2)]
    name: u32,
    #[prost(uint32, tag = 4)]
    filename: u32,
}

/// Ids start at 1.
pub fn gzipped(findings: &Findings<'_>) -> io::Result<Vec<u8>> {
    let tally = findings.tally;
    let mut strings = Interner::<String>::default();
    let mut functions = Interner::<(u32, u32)>::default();
    let mut modules = Interner::<u32>::default();
    let mut string = |text: &str| strings.number(text);
    string("");
    let mut profile = Profile {
        sample_type: tally
            .kinds
            .iter()
            .map(|kind| Pair { first: string(&kind.name), second: string("count") })
            .collect(),
        comment: findings.caveats().iter().map(|caveat| string(caveat)).collect(),
        default_sample_type: string(&tally.kinds[0].name),
        ..Profile::default()
    };
    for ((stack, touched), value) in findings
        .ranked(|site| Some((site.stack, site.area.map(|area| findings.area_label(area, false)))))
    {
        let label = touched
            .iter()
            .map(|touched| Pair { first: string("touched"), second: string(touched) })
            .collect();
        profile.sample.push(Sample {
            location_id: findings.places(stack).iter().map(|place| place + 1).collect(),
            value,
            label,
        });
    }
    for (id, (&(area, address), lines)) in
        (1..).zip(tally.stacks.places.values.iter().zip(&findings.symbols.0))
    {
        let line = lines.iter().map(|line| Pair {
            first: 1 + functions.number(&(string(&line.function), string(&line.file))),
            second: line.number,
        });
        let line = line.collect();
        let module = if let Area::File { path, .. } = tally.space.area(area) {
            Some(string(&path.to_string_lossy()))
        } else {
            None
        };
        profile.location.push(Location {
            id,
            mapping_id: module.map_or(0, |name| 1 + modules.number(&name)),
            address,
            line,
        });
    }
    profile.mapping = (1..)
        .zip(modules.values)
        .map(|(id, filename)| Mapping { id, filename, has_functions: true })
        .collect();
    profile.function = (1..)
        .zip(functions.values)
        .map(|(id, (name, filename))| Function { id, name, filename })
        .collect();
    profile.string_table = strings.values;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()
}
