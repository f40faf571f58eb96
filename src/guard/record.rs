//! What a guard keeps of a record in its ring, and the words that it travels in.

use std::ffi::CString;

use crate::sys::perf::record::{self, Body, Layout, Origin, Raw, Sample, UserFrame};
use crate::sys::proc::maps::MappedRange;

/// Those of a fault before its return addresses and its call chain.
const FIXED_WORDS: usize = 6;
pub const FAULT_WORDS: usize = FIXED_WORDS + UserFrame::MOST_RETURNS;

#[derive(Clone, Debug)]
pub struct Fault {
    pub time: u64,
    pub addr: u64,
    pub event_id: u64,
    pub in_kernel: bool,
    pub ip: u64,
    sp: u64,
    returns: Vec<u64>,
    pub callchain: Vec<u64>,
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
    Fault(Fault),
    Mapping(MappedRange, CString),
    /// There was no room for them.
    MappingsMissed,
}

#[derive(Clone, Debug)]
pub struct Record {
    /// Where it was in the ring, which orders and identifies it.
    pub position: u64,
    pub block: u64,
    pub what: RecordBody,
}

/// It never ends: zeros follow the call chain.
pub fn fault_words(origin: Origin, sample: &Sample<'_>) -> impl Iterator<Item = u64> {
    let UserFrame { ip, sp, returns } = sample.user;
    let zeros = std::iter::repeat(0);
    [origin.time, sample.addr, origin.id, sample.in_kernel.into(), ip, sp]
        .into_iter()
        .chain(returns.iter().copied().chain(zeros.clone()).take(UserFrame::MOST_RETURNS))
        .chain(record::frames(sample.callchain))
        .chain(zeros)
}

impl RecordBody {
    pub fn fault(mut words: impl Iterator<Item = u64>) -> Self {
        let [time, addr, event_id, in_kernel, ip, sp] =
            [(); FIXED_WORDS].map(|()| words.next().unwrap_or(0));
        let returns = words.by_ref().take(UserFrame::MOST_RETURNS).collect();
        let callchain = words.take_while(|&address| address != 0).collect();
        let in_kernel = in_kernel != 0;
        Self::Fault(Fault { time, addr, event_id, in_kernel, ip, sp, returns, callchain })
    }

    pub fn parse(layout: Layout, raw: Raw<'_>) -> Option<Self> {
        match layout.parse(raw)? {
            (origin, Body::Sample(sample)) => Some(Self::fault(fault_words(origin, &sample))),
            (_, Body::Mmap(region, name)) => Some(Self::Mapping(region, name.into())),
            _ => None,
        }
    }
}

impl Record {
    /// How many faults it stands for.
    pub fn faults(&self) -> u64 {
        match &self.what {
            RecordBody::Fault(_) => 1,
            RecordBody::Fill(fill) => fill.faults,
            _ => 0,
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let RecordBody::Fault(fault) = &self.what { Some(fault) } else { None }
    }
}

impl Fault {
    pub fn sample(&self) -> Sample<'_> {
        let user = UserFrame { ip: self.ip, sp: self.sp, returns: &self.returns };
        Sample {
            addr: self.addr,
            in_kernel: self.in_kernel,
            callchain: &self.callchain,
            user,
            ..Sample::default()
        }
    }
}
