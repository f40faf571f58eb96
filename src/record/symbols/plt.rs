//! Names the stubs through which a module calls others.
//!
//! A stub has no symbol, and linkers lay stubs out in different ways. But each jumps through one slot of the
//! global offset table, and the relocation of that slot names the function.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::files::Elf;
use crate::unwind::PLT_SECTIONS;

/// The stubs of one section.
struct Stubs<'a> {
    address: u64,
    code: &'a [u8],
    /// As the section's header states it, or zero.
    entry_bytes: u64,
}

impl Stubs<'_> {
    /// A stub has one `jmp *slot(%rip)`.
    fn x86_slot(&self, offset: usize) -> Option<u64> {
        const JUMP: [u8; 2] = [0xff, 0x25];
        let entry_bytes = if self.entry_bytes == 8 { 8 } else { 16 };
        let start = offset / entry_bytes * entry_bytes;
        let entry = self.code.get(start..)?.get(..entry_bytes)?;
        let operand = entry.windows(2).position(|bytes| bytes == JUMP)? + JUMP.len();
        let displacement = i32::from_le_bytes(*entry[operand..].first_chunk()?);
        let next_instruction = self.address.wrapping_add((start + operand + 4) as u64);
        Some(next_instruction.wrapping_add_signed(displacement.into()))
    }

    /// A stub has `adrp x16, page` and then `ldr x17, [x16, offset]`, perhaps after a `bti`.
    fn arm_slot(&self, offset: usize) -> Option<u64> {
        const BTI: u32 = 0xd503_245f;
        let instruction =
            |offset: usize| Some(u32::from_le_bytes(*self.code.get(offset..)?.first_chunk()?));
        let last = if instruction(offset)? == BTI { offset + 4 } else { offset };
        let is_adrp = |&offset: &usize| {
            instruction(offset).is_some_and(|word| word & 0x9f00_001f == 0x9000_0010)
        };
        let longest = self.entry_bytes.max(24) as usize;
        let start = (last.saturating_sub(longest)..=last).rev().step_by(4).find(is_adrp)?;
        let adrp = instruction(start)?;
        let load = instruction(start + 4)?;
        // A signed number of pages, in two fields of 19 and 2 bits.
        let pages = i64::from((adrp << 8) as i32 >> 13) << 2 | i64::from(adrp >> 29 & 3);
        let page =
            (self.address.wrapping_add(start as u64) & !0xfff).wrapping_add_signed(pages << 12);
        Some(page.wrapping_add(u64::from(load >> 10 & 0xfff) * 8))
    }
}

/// The symbol that the stub at `address` calls.
pub fn target<'a>(elf: &Elf<'a>, address: u64) -> Option<&'a [u8]> {
    let Elf::Elf64(elf) = elf else { return None };
    let holds_it = |section: &object::read::elf::ElfSection64<'a, '_, _>| {
        address.wrapping_sub(section.address()) < section.size()
    };
    let section =
        PLT_SECTIONS.iter().filter_map(|name| elf.section_by_name(name)).find(holds_it)?;
    let entry_bytes = section.elf_section_header().sh_entsize.get(elf.endian());
    let stubs = Stubs { address: section.address(), code: section.data().ok()?, entry_bytes };
    let offset = (address - stubs.address) as usize;
    let slot =
        if cfg!(target_arch = "x86_64") { stubs.x86_slot(offset) } else { stubs.arm_slot(offset) }?;
    let (_, relocation) = elf.dynamic_relocations()?.find(|&(place, _)| place == slot)?;
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stubs and their slots are from programs that GCC and GNU ld made.
    #[test]
    fn each_instruction_of_an_arm_stub_gives_its_slot() {
        let plain: &[u32] = &[0x9000_0110, 0xf940_1211, 0x9100_8210, 0xd61f_0220];
        let with_bti: &[u32] =
            &[0xd503_245f, 0x9000_0110, 0xf940_0e11, 0x9100_6210, 0xd61f_0220, 0xd503_201f];
        for (address, words, slot) in [(0x630, plain, 0x20020), (0x4005e8, with_bti, 0x420018)] {
            let stubs = Stubs { address, code: bytemuck::cast_slice(words), entry_bytes: 0 };
            for offset in (0..stubs.code.len()).step_by(4) {
                assert_eq!(stubs.arm_slot(offset), Some(slot));
            }
        }
    }
}
