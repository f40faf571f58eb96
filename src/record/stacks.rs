//! Call chains to stacks of places in files, which stay meaningful after a `dlclose`.

use rustc_hash::FxHashMap;

use super::address_space::{AddressSpace, Span};
use super::mapping_list::MappingList;
use crate::analysis::data::MappedOffset;
use crate::analysis::interner::Interner;
use crate::analysis::reserved::{
    self, BORROWED, CUT_OFF, KERNEL, KERNEL_CODE, TOO_MANY, UNKNOWN_MAPPING,
};
use crate::sys::perf::record::{ChainGaps, SampleRecord};

const MOST_LOCATIONS: usize = 1 << 17;
const MOST_STACKS: usize = 1 << 15;
/// Beyond `MOST_STACKS`, new ones keep only their innermost location.
const MOST_SHORT_STACKS: usize = 1 << 16;
/// In all stacks together, since one may have thousands.
const MOST_FRAMES: usize = 1 << 21;
const MOST_REMEMBERED_FRAMES: usize = 1 << 17;

/// A call chain as the process saw it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Chain {
    /// That of the address space, which says what the addresses mean.
    code_version: u64,
    in_kernel: bool,
    /// Where in the kernel, if that is of interest.
    kernel_ip: Option<u64>,
    ip: u64,
    return_addresses: Vec<u64>,
    gaps: ChainGaps,
}

pub struct Stacks {
    pub locations: Interner<MappedOffset>,
    /// Innermost first.
    pub stacks: Interner<Vec<u32>>,
    frames: usize,
    pub were_cut: bool,
    by_chain: FxHashMap<Chain, u32>,
    remembered_frames: usize,
    /// The one in hand, kept to save an allocation.
    chain: Chain,
}

impl Stacks {
    pub fn new() -> Self {
        let mut locations = Interner::default();
        let mut stacks = Interner::default();
        for special in reserved::LOCATIONS {
            stacks.number(&[locations.number(&MappedOffset::of_reserved(special))][..]);
        }
        Self {
            locations,
            stacks,
            were_cut: false,
            by_chain: FxHashMap::default(),
            chain: Chain::default(),
            frames: 0,
            remembered_frames: 0,
        }
    }

    /// The sample must have been unwound, in user mode only. For a fault, the kernel's function would only be the one that copies.
    pub fn number(
        &mut self,
        space: &AddressSpace,
        list: &MappingList,
        sample: &SampleRecord<'_>,
        is_fault: bool,
    ) -> u32 {
        if self.remembered_frames >= MOST_REMEMBERED_FRAMES {
            self.by_chain.clear();
            self.remembered_frames = 0;
        }
        self.chain.code_version = space.code_version;
        self.chain.in_kernel = sample.in_kernel;
        self.chain.kernel_ip = (sample.in_kernel && !is_fault).then_some(sample.ip);
        self.chain.ip = sample.user.ip;
        self.chain.gaps = sample.gaps;
        self.chain.return_addresses.clear();
        self.chain
            .return_addresses
            .extend_from_slice(sample.callchain.get(1..).unwrap_or_default());
        self.by_chain.get(&self.chain).copied().unwrap_or_else(|| {
            let number = self.add_chain(space, list);
            self.remembered_frames += 8 + self.chain.return_addresses.len();
            self.by_chain.insert(self.chain.clone(), number);
            number
        })
    }

    fn add_chain(&mut self, space: &AddressSpace, list: &MappingList) -> u32 {
        let Chain { in_kernel, kernel_ip, ip, ref return_addresses, gaps, .. } = self.chain;
        // A caller is mostly in the same module as its callee.
        let mut latest: Option<Span> = None;
        let mut code_at = |address: u64| {
            latest = latest
                .filter(|span| (span.start..span.end).contains(&address))
                .or_else(|| space.find(address));
            latest.filter(Span::is_executable).map(|span| span.offset_of(list, address))
        };
        let innermost =
            code_at(ip).unwrap_or(MappedOffset { mapping: UNKNOWN_MAPPING, offset: ip });
        // A return address may be on the line after its call.
        let callers = return_addresses.iter().map_while(|address| code_at(address.wrapping_sub(1)));
        let in_kernel_code = |offset: u64| MappedOffset { mapping: KERNEL_CODE, offset };
        // It gets only half of the room, which leaves the rest for the program's own stacks.
        let has_room = self.stacks.values.len() < MOST_STACKS / 2;
        let kernel = kernel_ip
            .filter(|_| has_room)
            .and_then(|ip| self.locations.within(MOST_LOCATIONS, &in_kernel_code(ip)));
        let locations = [innermost]
            .into_iter()
            .chain(callers)
            .map(|code| self.locations.within(MOST_LOCATIONS, &code).unwrap_or(TOO_MANY));
        let mut stack: Vec<u32> =
            in_kernel.then_some(kernel.unwrap_or(KERNEL)).into_iter().chain(locations).collect();
        let is_all_code = stack.len() == usize::from(in_kernel) + 1 + return_addresses.len();
        if gaps.is_cut || !is_all_code {
            stack.push(CUT_OFF);
        }
        if gaps.is_borrowed {
            stack.push(BORROWED);
        }
        self.were_cut |= stack.contains(&TOO_MANY);
        let known = self.stacks.values.len();
        let whole =
            self.stacks.within(if self.frames < MOST_FRAMES { MOST_STACKS } else { 0 }, &stack[..]);
        self.frames += (self.stacks.values.len() - known) * stack.len();
        whole.unwrap_or_else(|| {
            self.were_cut = true;
            let kept = 1 + usize::from(in_kernel);
            if stack.len() > kept {
                stack.truncate(kept);
                stack.push(CUT_OFF);
            }
            self.stacks.within(MOST_SHORT_STACKS, &stack[..]).unwrap_or(TOO_MANY)
        })
    }
}
