//! Call chains to stacks of places in files, which stay meaningful after a `dlclose`.

use rustc_hash::FxHashMap;

use super::interner::Interner;
use super::space::{self, Area, Space};
use crate::sys::perf::record::{self, SampleRecord};

const MOST_PLACES: usize = 1 << 17;
const MOST_STACKS: usize = 1 << 15;
/// Beyond `MOST_STACKS`, new ones keep only their innermost place.
const MOST_SHORT_STACKS: usize = 1 << 16;
const MOST_REMEMBERED_CHAINS: usize = 1 << 12;

/// An area and an offset in it.
pub type Place = (u32, u64);

/// These are always there.
pub const KERNEL: u32 = 0;
pub const TOO_MANY: u32 = 1;

#[derive(Clone)]
pub struct Stacks {
    pub places: Interner<Place>,
    /// Innermost first.
    pub stacks: Interner<Vec<u32>>,
    pub were_cut: bool,
    by_chain: FxHashMap<Vec<u64>, u32>,
    code_version: u64,
    chain: Vec<u64>,
}

/// The C library, whose functions have no frame pointers and are seldom to blame.
pub fn is_libc(area: &Area) -> bool {
    let Area::File { path, .. } = area else { return false };
    path.to_bytes()
        .rsplit(|&byte| byte == b'/')
        .next()
        .is_some_and(|name| name.starts_with(b"libc.so") || name.starts_with(b"libc-"))
}

/// The caller of a frameless function in libc, such as `memset` or `read`, which a walk of the frame
/// pointers skips.
fn hidden_caller(space: &Space, sample: &SampleRecord<'_>) -> Option<u64> {
    let is_in_libc = |address: u64| {
        space
            .find(address)
            .filter(|(span, _)| span.is_executable())
            .map(|(span, _)| is_libc(space.area(span.area)))
    };
    let candidates = sample.user.returns.iter().take(if sample.in_kernel { usize::MAX } else { 1 });
    is_in_libc(sample.user.ip)?
        .then(|| candidates.copied().find(|&address| is_in_libc(address) == Some(false)))?
}

impl Stacks {
    pub fn new() -> Self {
        let mut places = Interner::default();
        let mut stacks = Interner::default();
        for place in [(space::MORE, u64::MAX), (space::MORE, u64::MAX - 1)] {
            stacks.number(&[places.number(&place)][..]);
        }
        Self {
            places,
            stacks,
            were_cut: false,
            by_chain: FxHashMap::default(),
            code_version: 0,
            chain: Vec::new(),
        }
    }

    pub fn number(&mut self, space: &Space, sample: &SampleRecord<'_>) -> u32 {
        if self.code_version != space.code_version || self.by_chain.len() >= MOST_REMEMBERED_CHAINS
        {
            self.by_chain.clear();
            self.code_version = space.code_version;
        }
        let mut callers = record::frames(sample.callchain).skip(1).peekable();
        self.chain.clear();
        self.chain.extend([sample.in_kernel.into(), sample.user.ip]);
        self.chain
            .extend(hidden_caller(space, sample).filter(|caller| callers.peek() != Some(caller)));
        self.chain.extend(callers);
        self.by_chain.get(&self.chain).copied().unwrap_or_else(|| {
            let number = self.add_chain(space);
            self.by_chain.insert(self.chain.clone(), number);
            number
        })
    }

    fn add_chain(&mut self, space: &Space) -> u32 {
        let place = |address: u64| {
            space
                .find(address)
                .filter(|(span, _)| span.is_executable())
                .map(|(span, offset)| (span.area, offset))
        };
        let innermost = place(self.chain[1]).unwrap_or((space::UNKNOWN, self.chain[1]));
        // A return address may be on the line after its call. Without frame pointers a chain runs into
        // data, so it ends at the first address that is not code.
        let callers = self.chain[2..].iter().map_while(|address| place(address.wrapping_sub(1)));
        let places = [innermost]
            .into_iter()
            .chain(callers)
            .map(|place| self.places.within(MOST_PLACES, &place).unwrap_or(TOO_MANY));
        let stack: Vec<u32> =
            (self.chain[0] != 0).then_some(KERNEL).into_iter().chain(places).collect();
        self.were_cut |= stack.contains(&TOO_MANY);
        self.stacks.within(MOST_STACKS, &stack[..]).unwrap_or_else(|| {
            self.were_cut = true;
            self.stacks
                .within(MOST_SHORT_STACKS, &stack[..1 + self.chain[0] as usize])
                .unwrap_or(TOO_MANY)
        })
    }
}
