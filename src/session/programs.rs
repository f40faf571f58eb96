//! Finds the arguments of each new program, which no record has.
//!
//! `/proc` has them only until the process exits or becomes yet another program, so it is read as soon as
//! the `exec` shows in a ring. For a process that is quicker than that, there is its first fault. That is at
//! its first instruction, where the stack starts with the arguments, so the copy of the stack has them
//! too, unless an untouched page lies in between.

use rustc_hash::FxHashMap;

use crate::sys::perf::record::{Origin, SampleRecord, UserState};
use crate::sys::proc::processes::MOST_ARGUMENT_BYTES;
use crate::sys::proc::procfs::PROC;

/// What is known of a program beside its name.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// Each ends in a NUL. Empty if they could not be had.
    pub arguments: Vec<u8>,
    pub heap_start: Option<u64>,
}

impl Program {
    pub fn from_proc(pid: i32) -> Self {
        let arguments = PROC.arguments(pid).unwrap_or_default();
        // Without arguments, the `exec` has not got as far as the heap.
        let heap_start = if arguments.is_empty() { None } else { PROC.heap_start(pid) };
        Self { arguments, heap_start }
    }
}

/// An `exec` that has not been delivered. Its times are the records' stamps.
#[derive(Default)]
struct Exec {
    time: u64,
    from_proc: Program,
    read_by: u64,
    from_stack: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Programs {
    /// By pid, in time order.
    execs: FxHashMap<i32, Vec<Exec>>,
}

/// The stack of a new program has the number of arguments, their addresses, a zero, and further up their text.
fn arguments_on_stack(user: &UserState<'_>) -> Option<Vec<u8>> {
    let (&count, rest) = user.stack.split_first()?;
    let (addresses, after) = rest.split_at_checked(count as usize)?;
    if user.is_32_bit || *after.first()? != 0 {
        return None;
    }
    let first = *addresses.first()?;
    let bytes: &[u8] = bytemuck::cast_slice(user.stack);
    let text = bytes.get(first.checked_sub(user.sp)? as usize..)?;
    let mut length = 0;
    for &address in addresses {
        if address != first.wrapping_add(length as u64) {
            return None;
        }
        length += text[length..].iter().position(|&byte| byte == 0)? + 1;
    }
    Some(text[..length.min(MOST_ARGUMENT_BYTES)].to_vec())
}

impl Programs {
    pub fn add_exec(&mut self, pid: i32, time: u64) {
        let execs = self.execs.entry(pid).or_default();
        // What was read after this one began may be its own.
        for earlier in execs.iter_mut().filter(|earlier| earlier.read_by >= time) {
            earlier.from_proc = Program::default();
        }
        execs.push(Exec { time, ..Exec::default() });
    }

    /// `now` gives the time as a stamp.
    pub fn look_at_proc(&mut self, now: impl Fn() -> u64) {
        for (&pid, execs) in &mut self.execs {
            if let Some(exec) = execs.last_mut().filter(|exec| exec.from_proc.arguments.is_empty())
            {
                exec.from_proc = Program::from_proc(pid);
                exec.read_by = now();
            }
        }
    }

    #[inline]
    pub fn add_copy(&mut self, origin: Origin, copy: &SampleRecord<'_>) {
        if copy.addr == copy.user.ip
            && let Some(execs) = self.execs.get_mut(&origin.pid)
            && let Some(exec) = execs.iter_mut().rfind(|exec| exec.time <= origin.time)
            && exec.from_stack.is_none()
        {
            exec.from_stack = arguments_on_stack(&copy.user);
        }
    }

    /// For the `exec` with that origin.
    pub fn take(&mut self, origin: Origin) -> Program {
        let mut execs = self.execs.remove(&origin.pid).unwrap_or_default();
        let later = execs.split_off(execs.partition_point(|exec| exec.time <= origin.time));
        if !later.is_empty() {
            self.execs.insert(origin.pid, later);
        }
        let Exec { from_proc, from_stack, .. } = execs.pop().unwrap_or_default();
        // The program may have overwritten what `/proc` shows.
        Program { arguments: from_stack.unwrap_or(from_proc.arguments), ..from_proc }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const SP: u64 = 0x7000;

    fn arguments_in(stack: &[u64]) -> Option<Vec<u8>> {
        arguments_on_stack(&UserState { sp: SP, stack, ..UserState::default() })
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn arguments_are_found_only_in_a_copy_that_has_them_all(arguments in vec("[ -~]{0,12}", 1..6), gap in 0..9usize) {
            let mut stack = vec![arguments.len() as u64];
            let mut text = Vec::new();
            for argument in &arguments {
                stack.push(SP + (8 * (arguments.len() + 2 + gap) + text.len()) as u64);
                text.extend(argument.bytes().chain([0]));
            }
            stack.extend(vec![0; 1 + gap]);
            for chunk in text.chunks(8) {
                let mut word = [b'x'; 8];
                word[..chunk.len()].copy_from_slice(chunk);
                stack.push(u64::from_ne_bytes(word));
            }
            prop_assert_eq!(arguments_in(&stack), Some(text));
            prop_assert_eq!(arguments_in(&stack[..stack.len() - 1]), None);
        }

        #[test]
        fn any_other_stack_is_refused_or_stays_in_bounds(stack in vec(prop_oneof![0..3u64, SP..SP + 64, any::<u64>()], 0..9)) {
            prop_assert!(arguments_in(&stack).is_none_or(|text| text.len() <= 8 * stack.len()));
        }
    }
}
