//! The parts of a profile to their stored details, and back.

use std::ffi::CString;

use super::details;
use crate::analysis::cause::Cause;
use crate::analysis::data::{
    Conditions, LoadedCode, MappedOffset, Mapping, MappingKind, Process, Thread, Touches,
};
use crate::analysis::histogram::Histogram;
use crate::analysis::pages::{PageKey, PageSums, Pages};

/// For two structs with the same fields. A field that is added to only one of them fails to compile.
macro_rules! convert_both_ways {
    ($ours:ty, $stored:ty, $($field:ident),+) => {
        impl From<$ours> for $stored {
            fn from(ours: $ours) -> Self {
                Self { $($field: ours.$field),+ }
            }
        }

        impl From<$stored> for $ours {
            fn from(stored: $stored) -> Self {
                Self { $($field: stored.$field),+ }
            }
        }
    };
}

convert_both_ways!(
    Process,
    details::Process,
    pid,
    name,
    command_line,
    weights,
    is_unseen,
    is_running
);
convert_both_ways!(Thread, details::Thread, tid, process, name, weights);
convert_both_ways!(MappedOffset, details::Place, mapping, offset);
convert_both_ways!(Histogram, details::Histogram, cells, shift);
convert_both_ways!(
    Conditions,
    details::Conditions,
    lost,
    skipped,
    throttles,
    user_only,
    some_cpus,
    lost_descriptors,
    stacks_were_cut,
    ends_at_exec,
    lacks_page_sizes,
    has_numa_balancing,
    is_interim
);

impl From<MappingKind> for details::MappingKind {
    fn from(kind: MappingKind) -> Self {
        let named = |name: &str| Self { name: name.into(), ..Self::default() };
        match kind {
            MappingKind::File { path, inode, version } => {
                Self { path: path.into_bytes(), inode, version, ..named("file") }
            }
            MappingKind::Named(name) => Self { path: name.into_bytes(), ..named("named") },
            MappingKind::Anonymous { start, len } => Self { start, len, ..named("anonymous") },
            MappingKind::ThreadStack { start, len } => Self { start, len, ..named("thread stack") },
            MappingKind::Heap => named("heap"),
            MappingKind::MainStack => named("main stack"),
            MappingKind::Unknown => named("unknown"),
            MappingKind::MoreAnonymous => named("more anonymous"),
            MappingKind::More => named("more"),
            MappingKind::Kernel => named("kernel"),
        }
    }
}

fn mapping_kind(stored: details::MappingKind) -> Option<MappingKind> {
    let details::MappingKind { name, path, inode, version, start, len } = stored;
    Some(match name.as_str() {
        "file" => MappingKind::File { path: CString::new(path).ok()?, inode, version },
        "named" => MappingKind::Named(CString::new(path).ok()?),
        "anonymous" if len > 0 => MappingKind::Anonymous { start, len },
        "thread stack" if len > 0 => MappingKind::ThreadStack { start, len },
        "heap" => MappingKind::Heap,
        "main stack" => MappingKind::MainStack,
        "unknown" => MappingKind::Unknown,
        "more anonymous" => MappingKind::MoreAnonymous,
        "more" => MappingKind::More,
        "kernel" => MappingKind::Kernel,
        _ => return None,
    })
}

/// A later perfcore may know more of them.
pub fn cause_of(number: u32) -> Cause {
    Cause::from_number(number).unwrap_or_default()
}

fn stored_page_row((key, sums): (PageKey, PageSums)) -> details::PageRow {
    let PageKey { event, cause, process, thread, stack, chunk, bucket } = key;
    let PageSums { cells, weight, fault_ns } = sums;
    details::PageRow {
        event,
        cause: cause as u32,
        process,
        thread,
        stack,
        chunk,
        bucket,
        cells,
        weight,
        fault_ns,
    }
}

fn page_row(stored: details::PageRow) -> (PageKey, PageSums) {
    let details::PageRow {
        event,
        cause,
        process,
        thread,
        stack,
        chunk,
        bucket,
        cells,
        weight,
        fault_ns,
    } = stored;
    let key = PageKey { event, cause: cause_of(cause), process, thread, stack, chunk, bucket };
    (key, PageSums { cells, weight, fault_ns })
}

impl From<Mapping> for details::Mapping {
    fn from(Mapping { kind, process, touches, build_id, code }: Mapping) -> Self {
        let Touches { pages, bytes, is_uncertain, is_unconfirmed } = touches;
        let code = code.map(|LoadedCode { origin, offsets }| details::LoadedCode {
            origin,
            start: offsets.start,
            end: offsets.end,
        });
        Self {
            kind: kind.into(),
            process,
            bytes,
            pages: pages.sorted_rows().into_iter().map(stored_page_row).collect(),
            cell_shift: pages.cell_shift,
            bucket_shift: pages.bucket_shift,
            is_uncertain,
            is_unconfirmed,
            build_id,
            code,
        }
    }
}

/// `None` if its kind is not one of ours.
pub fn mapping(stored: details::Mapping) -> Option<Mapping> {
    let details::Mapping {
        kind,
        process,
        bytes,
        pages,
        cell_shift,
        bucket_shift,
        is_uncertain,
        is_unconfirmed,
        build_id,
        code,
    } = stored;
    let pages =
        Pages::from_rows(pages.into_iter().map(page_row).collect(), cell_shift, bucket_shift);
    let touches = Touches { pages, bytes, is_uncertain, is_unconfirmed };
    let code = code.map(|code| LoadedCode { origin: code.origin, offsets: code.start..code.end });
    Some(Mapping { kind: mapping_kind(kind)?, process, touches, build_id, code })
}
