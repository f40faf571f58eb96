//! The parts of a profile to their stored details, and back.

use std::ffi::CString;

use super::details;
use crate::analysis::data::{
    Conditions, LoadedCode, MappedOffset, Mapping, MappingKind, Process, Thread, Touches,
};
use crate::analysis::histogram::Histogram;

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
convert_both_ways!(Histogram<256>, details::Histogram, cells, shift);
convert_both_ways!(Histogram<512>, details::Histogram, cells, shift);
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

impl From<Mapping> for details::Mapping {
    fn from(Mapping { kind, process, touches, build_id, code }: Mapping) -> Self {
        let Touches { pages, is_uncertain, is_unconfirmed } = touches;
        let code = code.map(|LoadedCode { origin, offsets }| details::LoadedCode {
            origin,
            start: offsets.start,
            end: offsets.end,
        });
        Self {
            kind: kind.into(),
            process,
            pages: pages.into(),
            is_uncertain,
            is_unconfirmed,
            build_id,
            code,
        }
    }
}

/// `None` if its kind is not one of ours.
pub fn mapping(stored: details::Mapping) -> Option<Mapping> {
    let details::Mapping { kind, process, pages, is_uncertain, is_unconfirmed, build_id, code } =
        stored;
    let touches = Touches { pages: pages.into(), is_uncertain, is_unconfirmed };
    let code = code.map(|code| LoadedCode { origin: code.origin, offsets: code.start..code.end });
    Some(Mapping { kind: mapping_kind(kind)?, process, touches, build_id, code })
}
