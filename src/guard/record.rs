//! What a guard keeps of a record in its ring.

use std::ffi::CString;

use bytemuck::{Pod, Zeroable};

use super::entries::{Entry, NO_PAGE_SIZE};
use super::realtime::{CallRecord, OffCpu};
use crate::analysis::cause::Cost;
use crate::sys::perf::record::{
    self, Body, ChainGaps, Layout, Origin, Raw, SampleRecord, UserState,
};
use crate::sys::proc::maps::MappedRange;

/// Where a record was in the ring, which orders and identifies it, and the block that it belongs to.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    pub position: u64,
    pub block: u64,
}

/// All of a fault but its call chain, in whole words for the queue.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    pub time: u64,
    pub addr: u64,
    pub event_id: u64,
    in_kernel: u32,
    /// Known once it has been collected.
    is_major: u32,
    pub ip: u64,
    sp: u64,
    fp: u64,
    extra: u64,
    page_bytes: u64,
}

/// Faults that the kernel took to fill memory that a block mapped or grew.
#[derive(Clone, Copy, Debug)]
pub struct Fill {
    /// Where that memory starts, if that is known.
    pub address: Option<u64>,
    pub faults: u64,
}

#[derive(Clone, Debug)]
pub enum RecordBody {
    Fill(Fill),
    Fault {
        fault: Fault,
        /// By the frame pointers, until it has been unwound.
        callchain: Vec<u64>,
        gaps: ChainGaps,
        /// The last that came before it, once it has been collected.
        entry: Option<Entry>,
        /// Once a profile has taken it in.
        cost: Option<Cost>,
    },
    Mapping {
        range: MappedRange,
        name: CString,
    },
    /// There was no room for them.
    MappingsMissed,
    OffCpu(OffCpu),
    Call(Box<CallRecord>),
}

#[derive(Clone, Debug)]
pub struct Record {
    pub label: Label,
    pub body: RecordBody,
}

impl Fault {
    pub fn new(origin: Origin, sample: &SampleRecord<'_>) -> Self {
        let user = sample.user;
        Self {
            time: origin.time,
            addr: sample.addr,
            event_id: origin.id,
            in_kernel: sample.in_kernel.into(),
            is_major: 0,
            ip: user.ip,
            sp: user.sp,
            fp: user.fp,
            extra: user.extra,
            page_bytes: sample.page_bytes.unwrap_or(NO_PAGE_SIZE),
        }
    }

    pub fn in_kernel(&self) -> bool {
        self.in_kernel != 0
    }

    pub fn is_major(&self) -> bool {
        self.is_major != 0
    }

    pub(super) fn set_major(&mut self, is_major: bool) {
        self.is_major = is_major.into();
    }

    pub fn sample<'a>(&'a self, callchain: &'a [u64], gaps: ChainGaps) -> SampleRecord<'a> {
        let Self { ip, sp, fp, extra, .. } = *self;
        let user = UserState { ip, sp, fp, extra, ..UserState::default() };
        SampleRecord {
            addr: self.addr,
            in_kernel: self.in_kernel(),
            period: 1,
            page_bytes: Some(self.page_bytes).filter(|&bytes| bytes != NO_PAGE_SIZE),
            callchain,
            user,
            gaps,
            ..SampleRecord::default()
        }
    }
}

impl RecordBody {
    pub fn parse(layout: Layout, raw: Raw<'_>) -> Option<Self> {
        match layout.parse(raw)? {
            (origin, Body::Sample(sample)) => Some(Self::Fault {
                fault: Fault::new(origin, &sample),
                callchain: record::frames(sample.callchain)
                    .take_while(|&address| address != 0)
                    .collect(),
                gaps: ChainGaps::default(),
                entry: None,
                cost: None,
            }),
            (_, Body::Mmap(range, name)) => Some(Self::Mapping { range, name: name.into() }),
            _ => None,
        }
    }
}

impl Record {
    /// How many faults it stands for.
    pub fn faults(&self) -> u64 {
        match &self.body {
            RecordBody::Fault { .. } => 1,
            RecordBody::Fill(fill) => fill.faults,
            _ => 0,
        }
    }
}
