//! Reads a pprof file that any version of perfcore wrote.

use std::io;
use std::io::{ErrorKind, Read};

use flate2::read::MultiGzDecoder;
use prost::Message;

use super::convert::cause_of;
use super::details::{self, ProfileDetails};
use super::tables::Tables;
use super::{convert, proto, version_1};
use crate::analysis::data::{Location, MappedPage, ProfileData, SingleSample};
use crate::analysis::durations::Durations;
use crate::analysis::reserved::TOO_MANY;
use crate::analysis::table::{Key, RowKey, Sums, Table};

/// After decompression.
pub const MOST_BYTES: u64 = 1 << 30;
/// Far more than a recording makes.
const MOST_STACKS: u32 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Our files start with field 1, the sample types.
const FIRST_BYTE: u8 = 0x0a;

#[derive(Debug)]
pub enum Unreadable {
    CutShort,
    Damaged,
    Foreign,
    TooLarge,
    /// With its version.
    Newer(u32),
    Input(io::Error),
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.raw_os_error().is_some() => Self::Input(error),
            ErrorKind::UnexpectedEof => Self::CutShort,
            _ => Self::Damaged,
        }
    }
}

/// Another kind of file is refused by its first bytes, however large it is.
fn decompress(mut input: impl Read, most_bytes: u64) -> Result<Vec<u8>, Unreadable> {
    let mut magic = [0; 2];
    input.read_exact(&mut magic)?;
    if magic != GZIP_MAGIC {
        return Err(Unreadable::Foreign);
    }
    let mut content = MultiGzDecoder::new(magic.chain(input));
    let mut bytes = vec![0];
    content.read_exact(&mut bytes)?;
    if bytes != [FIRST_BYTE] {
        return Err(Unreadable::Foreign);
    }
    content.take(most_bytes).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most_bytes { Err(Unreadable::TooLarge) } else { Ok(bytes) }
}

fn set_stack(data: &mut ProfileData, number: u32, locations: Vec<u32>) -> Option<()> {
    if number < MOST_STACKS && data.stacks.len() <= number as usize {
        // The ones in between have no samples.
        data.stacks.resize(number as usize + 1, vec![TOO_MANY]);
    }
    *data.stacks.get_mut(number as usize)? = locations;
    Some(())
}

fn with_details(
    profile: proto::Profile,
    tables: &Tables,
    details: ProfileDetails,
) -> Option<ProfileData> {
    let mut data = ProfileData::new(tables.events(&profile)?, details.began_ns, details.page_bytes);
    if details.events.len() != data.events.len() {
        return None;
    }
    for (event, stored) in data.events.iter_mut().zip(details.events) {
        event.samples = stored.samples;
        event.timeline = stored.timeline.into();
    }
    data.duration_ns = profile.duration_nanos;
    data.conditions = details.conditions.into();
    data.notes = details.notes;
    data.kernel = details.kernel;
    data.processes = details.processes.into_iter().map(Into::into).collect();
    data.threads = details.threads.into_iter().map(Into::into).collect();
    data.mappings = details.mappings.into_iter().map(convert::mapping).collect::<Option<_>>()?;
    for details::Place { mapping, offset } in details.first_touches {
        data.first_touches.push(MappedPage { mapping, page: offset });
    }
    let single = |stored: details::SingleSample| {
        let details::SingleSample {
            elapsed_ns,
            process,
            tid,
            event,
            stack,
            touched,
            cause,
            duration_ns,
        } = stored;
        let time_ns = details.began_ns.wrapping_add(elapsed_ns);
        let touched = touched.map(Into::into);
        SingleSample {
            time_ns,
            process,
            tid,
            event,
            stack,
            touched,
            cause: cause_of(cause),
            duration_ns,
        }
    };
    data.earliest = details.earliest.into_iter().map(single).collect();
    data.slowest = details.slowest.into_iter().map(single).collect();
    for details::Durations { cause, cells } in details.durations {
        data.durations.insert(cause_of(cause), Durations { cells });
    }
    for stack in details.further_stacks {
        set_stack(&mut data, stack.number, stack.locations)?;
    }
    for location in profile.location {
        let lines = tables.lines(&location)?;
        data.locations.push(Location { code: location.details?.into(), lines });
    }
    let mut all_rows = Vec::new();
    for sample in profile.sample {
        let details::SampleDetails { process, thread, stack, mapping, cause, rows } =
            sample.details?;
        let cause = cause_of(cause);
        let locations = sample.location_id.iter().map(|id| id.wrapping_sub(1)).collect();
        set_stack(&mut data, stack, locations)?;
        for details::Row { event, bucket, samples, weight, fault_ns, in_order } in rows {
            let key = Key { event, process, thread, stack, mapping, cause };
            all_rows.push((RowKey { key, bucket }, Sums { samples, weight, fault_ns, in_order }));
        }
    }
    data.table = Table::from_rows(details.bucket_shift, all_rows);
    Some(data)
}

pub(super) fn decode(bytes: Vec<u8>) -> Result<ProfileData, Unreadable> {
    // The checksum was right, so the bytes are as their writer meant them.
    let mut profile = proto::Profile::decode(&bytes[..]).map_err(|_| Unreadable::Foreign)?;
    drop(bytes);
    let tables = Tables::take(&mut profile);
    match profile.details.take() {
        None => {
            tables.and_then(|tables| version_1::read(&profile, &tables)).ok_or(Unreadable::Foreign)
        }
        Some(details) if details.version > details::VERSION => {
            Err(Unreadable::Newer(details.version))
        }
        Some(details) => {
            let data = tables.and_then(|tables| with_details(profile, &tables, details));
            data.filter(ProfileData::is_consistent).ok_or(Unreadable::Damaged)
        }
    }
}

pub fn read(input: impl Read, most_bytes: u64) -> Result<ProfileData, Unreadable> {
    decode(decompress(input, most_bytes)?)
}
