//! Follows one copy of a stack from the sampled instruction outwards.
//!
//! Each step turns a function's registers into its caller's: by the tables, or else by the frame pointer.
//! Every address that it yields is in known code, so a walk that goes astray ends early and says so.

use gimli::{
    CfaRule, Encoding, EvaluationResult, Format, Location, Register, RegisterRule,
    UnwindExpression, Value,
};

use super::code_map::ProcessCode;
use super::tables::{EXTRA, FP, IP, IS_ARM64, Row, Rule, SP};
use crate::sys::os::stack::without_signature;
use crate::sys::perf::record::UserState;

pub const DEEPEST: usize = 2048;
/// From the start of arm64's `rt_sigframe` to x29, which x30, sp and pc follow.
const ARM64_SAVED_FP: u64 = 128 + 176 + 8 + 29 * 8;
const LARGEST_FRAME: u64 = 8 << 20;
const MOST_OPERATIONS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// For the innermost, its instruction. For the others, one past the instruction that they are in,
    /// as a return address is.
    pub address: u64,
    pub sp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Root,
    /// If the kernel's walk of the frame pointers goes on from here, this is how many of its callers to skip.
    Cut {
        continues_after: Option<usize>,
    },
}

/// Those that are `None` could not be recovered.
#[derive(Clone, Copy)]
struct Registers {
    ip: u64,
    sp: u64,
    fp: Option<u64>,
    extra: Option<u64>,
    /// It was stopped by the sample or by a signal, and not by a call of its own.
    is_interrupted: bool,
    /// It was found by a frame pointer. On arm64, `sp` is then only a lower bound.
    is_by_frame_pointer: bool,
}

impl Registers {
    fn get(&self, register: Register) -> Option<u64> {
        match register {
            SP => Some(self.sp),
            FP => self.fp,
            IP => Some(self.ip),
            EXTRA => self.extra,
            _ => None,
        }
    }

    /// Whether the frame pointer points into the stack.
    fn may_have_frame(&self) -> bool {
        self.fp.and_then(|fp| fp.checked_sub(self.sp)).is_some_and(|bytes| bytes < LARGEST_FRAME)
    }

    fn caller(&self, return_address: u64, sp: u64) -> Self {
        let ip = without_signature(return_address);
        Self { ip, sp, is_interrupted: false, is_by_frame_pointer: false, ..*self }
    }
}

struct Walk<'a, 'b> {
    code: &'a mut ProcessCode<'b>,
    user: &'a UserState<'a>,
}

impl Walk<'_, '_> {
    #[inline]
    fn read(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.user.sp).filter(|offset| offset % 8 == 0)?;
        self.user.stack.get(offset as usize / 8).copied()
    }

    #[cold]
    fn evaluate(
        &self,
        place: UnwindExpression<usize>,
        registers: &Registers,
        cfa: Option<u64>,
    ) -> Option<u64> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = self.code.latest_tables()?.expression(place)?.evaluation(encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut outcome = evaluation.evaluate();
        loop {
            outcome = match outcome.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.read(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }

    /// The caller's value of a register that now has the value `present`.
    #[inline(always)]
    fn restore(
        &self,
        rule: &Option<RegisterRule<usize>>,
        present: Option<u64>,
        registers: &Registers,
        cfa: u64,
    ) -> Option<u64> {
        let address = match *rule {
            None | Some(RegisterRule::SameValue) => return present,
            Some(RegisterRule::Register(register)) => return registers.get(register),
            Some(RegisterRule::ValOffset(offset)) => return cfa.checked_add_signed(offset),
            Some(RegisterRule::ValExpression(place)) => {
                return self.evaluate(place, registers, Some(cfa));
            }
            Some(RegisterRule::Offset(offset)) => cfa.checked_add_signed(offset)?,
            Some(RegisterRule::Expression(place)) => self.evaluate(place, registers, Some(cfa))?,
            Some(_) => return None,
        };
        // Compilers leave a rule in place after an epilogue has popped its register.
        if address < registers.sp { present } else { self.read(address) }
    }

    #[inline]
    fn by_row(&self, row: &Row, registers: &Registers) -> Option<Registers> {
        let cfa = match (&row.cfa, &row.fp) {
            (_, &Some(RegisterRule::Offset(saved)))
                if IS_ARM64 && registers.is_by_frame_pointer =>
            {
                registers.fp?.checked_add_signed(saved.checked_neg()?)?
            }
            (&CfaRule::RegisterAndOffset { register, offset }, _) => {
                registers.get(register)?.checked_add_signed(offset)?
            }
            (&CfaRule::Expression(place), _) => self.evaluate(place, registers, None)?,
        };
        let link = registers.extra.filter(|_| IS_ARM64 && registers.is_interrupted);
        let return_address = self.restore(&row.return_address, link, registers, cfa)?;
        Some(Registers {
            fp: self.restore(&row.fp, registers.fp, registers, cfa),
            extra: self.restore(&row.extra, registers.extra, registers, cfa),
            is_interrupted: row.is_signal_frame,
            ..registers.caller(return_address, cfa)
        })
    }

    fn by_frame_pointer(&self, registers: &Registers) -> Option<Registers> {
        let record = registers.fp.filter(|&fp| fp >= registers.sp)?;
        let caller_fp = self.read(record)?;
        let caller = registers.caller(self.read(record + 8)?, record + 16);
        Some(Registers { fp: Some(caller_fp), extra: None, is_by_frame_pointer: true, ..caller })
    }

    /// For code that has not touched the stack.
    fn as_leaf(&mut self, registers: &Registers) -> Option<Registers> {
        let caller = match IS_ARM64 {
            true => registers.caller(registers.extra?, registers.sp),
            false => registers.caller(self.read(registers.sp)?, registers.sp + 8),
        };
        (registers.is_interrupted && self.code.is_code(caller.ip)).then_some(caller)
    }

    fn through_arm64_signal_frame(&self, registers: &Registers) -> Option<Registers> {
        let saved = |index: u64| self.read(registers.sp.checked_add(ARM64_SAVED_FP + 8 * index)?);
        let interrupted = registers.caller(saved(3)?, saved(2)?);
        Some(Registers { fp: saved(0), extra: saved(1), is_interrupted: true, ..interrupted })
    }

    #[inline]
    fn step(&mut self, rule: &Rule, registers: &Registers) -> Option<Registers> {
        match rule {
            Rule::Row(row) => self.by_row(row, registers),
            Rule::Arm64SignalFrame => self.through_arm64_signal_frame(registers),
            Rule::Stub => self.as_leaf(registers),
            // A function with a frame may have an old return address where a leaf has its own.
            Rule::Gap | Rule::Entry if !registers.may_have_frame() => self.as_leaf(registers),
            Rule::Gap | Rule::Entry | Rule::NoTable | Rule::Root => {
                self.by_frame_pointer(registers)
            }
        }
    }

    /// How many frame pointers the kernel followed before it came to this one.
    fn frame_pointers_before(&self, wanted: u64) -> Option<usize> {
        let mut fp = self.user.fp;
        let mut steps = 0;
        while fp != wanted {
            fp = self.read(fp).filter(|&next| next > fp)?;
            steps += 1;
        }
        Some(steps)
    }
}

fn is_root(rule: &Rule, registers: &Registers) -> bool {
    match rule {
        Rule::Root => true,
        Rule::Entry => registers.fp == Some(0),
        Rule::Gap | Rule::NoTable => registers.fp == Some(0) && registers.is_by_frame_pointer,
        _ => false,
    }
}

/// Replaces `frames`, innermost first. There is at least one.
pub fn walk(code: &mut ProcessCode<'_>, user: &UserState<'_>, frames: &mut Vec<Frame>) -> End {
    const LOST: End = End::Cut { continues_after: None };
    let mut walk = Walk { code, user };
    let mut registers = Registers {
        ip: user.ip,
        sp: user.sp,
        fp: Some(user.fp),
        extra: Some(user.extra),
        is_interrupted: true,
        is_by_frame_pointer: false,
    };
    frames.clear();
    frames.push(Frame { address: user.ip, sp: user.sp });
    let Some(mut rule) = walk.code.rule_at(user.ip) else { return LOST };
    while frames.len() < DEEPEST {
        if is_root(&rule, &registers) {
            return End::Root;
        }
        let Some(caller) = walk.step(&rule, &registers) else {
            let fp = registers.fp.filter(|_| rule.has_frame_pointer());
            return End::Cut { continues_after: fp.and_then(|fp| walk.frame_pointers_before(fp)) };
        };
        // Some runtimes start a thread or a fiber with a return address of zero.
        if caller.ip == 0 && matches!(rule, Rule::Row(_)) {
            return End::Root;
        }
        // Only a signal can change stacks, and only a leaf can leave the stack pointer as it is.
        let least_sp = registers.sp.saturating_add((!registers.is_interrupted).into());
        let mut address = caller.ip.wrapping_add(caller.is_interrupted.into());
        match walk.code.rule_at(address.wrapping_sub(1)) {
            Some(next) if caller.sp >= least_sp || caller.is_interrupted => rule = next,
            _ => return LOST,
        }
        // No call comes before a signal's trampoline.
        if matches!(rule, Rule::Arm64SignalFrame | Rule::Row(Row { is_signal_frame: true, .. })) {
            address += 1;
        }
        frames.push(Frame { address, sp: caller.sp });
        registers = caller;
    }
    LOST
}
