//! Reads from a file's `.eh_frame` how to get from an instruction to its function's caller.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, Expression,
    FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow, Vendor,
};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;

use super::held::HeldFile;

pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");

// The registers that a sample has, by their numbers in DWARF.
pub const SP: Register = Register(if IS_ARM64 { 31 } else { 7 });
pub const FP: Register = Register(if IS_ARM64 { 29 } else { 6 });
pub const IP: Register = Register(if IS_ARM64 { 32 } else { 16 });
pub const EXTRA: Register = Register(if IS_ARM64 { 30 } else { 3 });

/// Code this close after the entry point has no caller.
const ENTRY_BYTES: u64 = 256;
/// `mov x8, #__NR_rt_sigreturn; svc #0`, for which the kernel gives no table.
const ARM64_SIGRETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
pub const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const MOST_SHARED_RULES: usize = 256;
const MOST_REMEMBERED_RULES: usize = 1 << 15;

type Elf<'a> = ElfFile64<'a, object::LittleEndian>;
type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Rows that are small enough for a small stack.
pub struct SmallRows;

impl UnwindContextStorage<usize> for SmallRows {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = Box<[UnwindTableRow<usize, Self>; 4]>;
}

pub type Scratch = UnwindContext<usize, SmallRows>;

/// One row of a table. The *CFA* is the caller's stack pointer. A register without a rule is unchanged.
#[derive(Clone, PartialEq, Eq)]
pub struct Row {
    pub cfa: CfaRule<usize>,
    pub return_address: Option<RegisterRule<usize>>,
    pub fp: Option<RegisterRule<usize>>,
    pub extra: Option<RegisterRule<usize>>,
    /// The "caller" was interrupted, and made no call.
    pub is_signal_frame: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Rule {
    Row(Row),
    /// It is the first function of its thread.
    Root,
    /// The process's entry point, with no table.
    Entry,
    Arm64SignalFrame,
    /// It is in the PLT, for which some linkers make no table.
    Stub,
    /// The file has tables, but none for this code.
    Gap,
    NoTable,
}

impl Rule {
    /// Whether the frame pointer leads to this function's return address.
    pub fn has_frame_pointer(&self) -> bool {
        match self {
            Self::Row(row) if IS_ARM64 => matches!(row.fp, Some(RegisterRule::Offset(_))),
            Self::Row(row) => matches!(row.cfa, CfaRule::RegisterAndOffset { register: FP, .. }),
            Self::Gap | Self::NoTable => true,
            _ => false,
        }
    }
}

/// Some bytes of the file, and the address that it gives the first.
#[derive(Clone)]
struct Part {
    offsets: Range<usize>,
    address: u64,
}

impl Part {
    fn new(offset: u64, bytes: u64, address: u64) -> Self {
        Self { offsets: offset as usize..offset.saturating_add(bytes) as usize, address }
    }

    fn of<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        file.get(self.offsets.clone()).unwrap_or_default()
    }
}

enum Index {
    /// `.eh_frame_hdr`.
    Linked(Part),
    /// A static program may have none. This has the offset of each function's entry, by its address.
    Built(BTreeMap<u64, usize>),
}

/// Where a file has what.
struct Layout {
    segments: Vec<Part>,
    entry: u64,
    stubs: Vec<Range<u64>>,
    frames: Option<(Part, Index)>,
}

fn section_in<'a>(file: &'a [u8], part: &Part) -> EhFrame<Bytes<'a>> {
    let mut section = EhFrame::new(part.of(file), LittleEndian);
    section.set_vendor(if IS_ARM64 { Vendor::AArch64 } else { Vendor::Default });
    section
}

/// By the program headers alone, as a file may have no sections.
fn linked_frames(elf: &Elf<'_>, segments: &[Part]) -> Option<(Part, Index)> {
    let headers = elf.elf_program_headers().iter();
    let mut indices =
        headers.filter(|header| header.p_type(elf.endian()) == object::elf::PT_GNU_EH_FRAME);
    let header = indices.next()?;
    let (offset, bytes) = header.file_range(elf.endian());
    let index = Part::new(offset, bytes, header.p_vaddr(elf.endian()));
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
    let parsed = EhFrameHdr::new(index.of(elf.data()), LittleEndian).parse(&bases, 8).ok()?;
    parsed.table()?;
    let address = parsed.eh_frame_ptr().direct().ok()?;
    let frames = segments.iter().find_map(|segment| {
        let skipped = address.checked_sub(segment.address)? as usize;
        let offsets = segment.offsets.start.checked_add(skipped)?..segment.offsets.end;
        (!offsets.is_empty()).then_some(Part { offsets, address })
    })?;
    Some((frames, Index::Linked(index)))
}

fn indexed_frames(elf: &Elf<'_>) -> Option<(Part, Index)> {
    let header = elf.section_by_name(".eh_frame")?;
    let (offset, bytes) = header.file_range()?;
    let frames = Part::new(offset, bytes, header.address());
    let section = section_in(elf.data(), &frames);
    let bases = BaseAddresses::default().set_eh_frame(frames.address);
    let mut entries = section.entries(&bases);
    let mut index = BTreeMap::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
        {
            index.insert(function.initial_address(), function.offset());
        }
    }
    Some((frames, Index::Built(index)))
}

impl Layout {
    fn of(file: &[u8]) -> Option<Self> {
        let elf = Elf::parse(file).ok()?;
        let mut segments = Vec::new();
        for segment in elf.segments() {
            let (offset, bytes) = segment.file_range();
            segments.push(Part::new(offset, bytes, segment.address()));
        }
        let frames = linked_frames(&elf, &segments).or_else(|| indexed_frames(&elf));
        let sections = PLT_SECTIONS.iter().filter_map(|name| elf.section_by_name(name));
        let stubs =
            sections.map(|plt| plt.address()..plt.address().saturating_add(plt.size())).collect();
        Some(Self { segments, entry: elf.entry(), stubs, frames })
    }

    fn row_at(&self, file: &[u8], address: u64, scratch: &mut Scratch) -> Option<Row> {
        let (frames, index) = self.frames.as_ref()?;
        let section = section_in(file, frames);
        let mut bases = BaseAddresses::default().set_eh_frame(frames.address);
        let offset = match index {
            Index::Linked(part) => {
                bases = bases.set_eh_frame_hdr(part.address);
                let parsed = EhFrameHdr::new(part.of(file), LittleEndian).parse(&bases, 8).ok()?;
                let found = parsed.table()?.lookup(address, &bases).ok()?.direct().ok()?;
                found.checked_sub(frames.address)? as usize
            }
            Index::Built(entries) => *entries.range(..=address).next_back()?.1,
        };
        let function: FrameDescriptionEntry<Bytes<'_>> = section
            .fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            .ok()?;
        if !function.contains(address) {
            return None;
        }
        let row = function.unwind_info_for_address(&section, &bases, scratch, address).ok()?;
        Some(Row {
            cfa: row.cfa().clone(),
            return_address: row.register(function.cie().return_address_register()),
            fp: row.register(FP),
            extra: row.register(EXTRA),
            is_signal_frame: function.is_signal_trampoline(),
        })
    }

    fn rule_at(&self, file: &[u8], offset: usize, scratch: &mut Scratch) -> Option<Rule> {
        // A handler returns to the trampoline's start, which is looked up as the byte before it.
        if IS_ARM64 && file.get(offset.next_multiple_of(4)..)?.starts_with(&ARM64_SIGRETURN) {
            return Some(Rule::Arm64SignalFrame);
        }
        let segment = self.segments.iter().find(|segment| segment.offsets.contains(&offset))?;
        let address = segment.address.wrapping_add((offset - segment.offsets.start) as u64);
        match self.row_at(file, address, scratch) {
            Some(Row { return_address: Some(RegisterRule::Undefined), .. }) => Some(Rule::Root),
            Some(row) => Some(Rule::Row(row)),
            None if self.stubs.iter().any(|stubs| stubs.contains(&address)) => Some(Rule::Stub),
            None if self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_BYTES => {
                Some(Rule::Entry)
            }
            None => self.frames.as_ref().map(|_| Rule::Gap),
        }
    }
}

/// Those of one file. They are read as they are needed.
pub struct Tables {
    pub file: Arc<HeldFile>,
    /// `Some(None)` if it is not a 64-bit ELF file.
    layout: Option<Option<Layout>>,
    /// By offset in the file, a place in `distinct`. Most code shares a few rules, which then stay in the cache.
    rules: FxHashMap<u64, u32>,
    distinct: Vec<Rule>,
}

impl Tables {
    pub fn new(file: Arc<HeldFile>) -> Self {
        Self { file, layout: None, rules: FxHashMap::default(), distinct: Vec::new() }
    }

    #[inline]
    pub fn rule_at(&mut self, offset: u64, scratch: &mut Scratch) -> Rule {
        match self.rules.get(&offset) {
            Some(&place) => self.distinct[place as usize].clone(),
            None => self.read_rule(offset, scratch),
        }
    }

    #[cold]
    fn read_rule(&mut self, offset: u64, scratch: &mut Scratch) -> Rule {
        let rule = self.file.bytes().and_then(|file| {
            let layout = self.layout.get_or_insert_with(|| Layout::of(file));
            layout.as_ref()?.rule_at(file, offset as usize, scratch)
        });
        if self.rules.len() >= MOST_REMEMBERED_RULES {
            self.rules.clear();
            self.distinct.clear();
        }
        let rule = rule.unwrap_or(Rule::NoTable);
        let known = self.distinct.iter().take(MOST_SHARED_RULES).position(|known| *known == rule);
        self.rules.insert(offset, known.unwrap_or(self.distinct.len()) as u32);
        self.distinct.extend(known.is_none().then(|| rule.clone()));
        rule
    }

    /// One that a row of these tables refers to.
    pub fn expression(&self, place: UnwindExpression<usize>) -> Option<Expression<Bytes<'_>>> {
        let (frames, _) = self.layout.as_ref()?.as_ref()?.frames.as_ref()?;
        place.get(&section_in(self.file.bytes()?, frames)).ok()
    }
}
