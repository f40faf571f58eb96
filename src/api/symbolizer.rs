//! Addresses to functions and source lines.

use super::limits;
use crate::analysis::data::MappingKind;
use crate::attach;
use crate::error::{Context, Error, Result};
use crate::record::process_symbols::{Named, ProcessSymbols, is_in_kernel};
use crate::sys::os::epoch::Epoch;
use crate::sys::os::lock::Mutex;
use crate::sys::os::process;
use crate::sys::proc::procfs::PROC;

pub(crate) const MOST_ADDRESSES: usize = 1 << 20;

/// One function of an address. An address has several where calls were inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The address's place in the chain.
    pub index: usize,
    /// As in a profile: for stripped code the module and an offset, and `[unknown]` where there is no code.
    pub function: String,
    /// Empty without debug information.
    pub file: String,
    /// 0 without debug information.
    pub line: u32,
    /// The path of the program or library, or a name such as `[vdso]`. Empty for other code.
    pub module: String,
    /// In that file.
    pub offset: u64,
}

/// Names the addresses of one process, as a profile does.
///
/// ```
/// let symbolizer = perfcore::Symbolizer::open(None)?;
/// let frames = symbolizer.symbolize(&[perfcore::diagnose as *const () as u64])?;
/// assert!(frames.iter().any(|frame| frame.function.contains("diagnose")));
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// Any thread may use it, also in a listener. It keeps the files that it has seen, so it still works after
/// they are removed or the process exits. Dropping it releases them.
pub struct Symbolizer {
    process: Mutex<ProcessSymbols>,
    epoch: Epoch,
}

impl Symbolizer {
    /// `None` is the caller's process.
    pub fn open(pid: Option<i32>) -> Result<Self> {
        let pid = pid.map_or_else(|| Ok(process::id()), limits::task_id)?;
        let pid = PROC.process_of(pid).ok_or_else(|| attach::no_such_thread(pid, pid))?;
        let epoch = Epoch::current().context("map memory")?;
        Ok(Self { process: Mutex::new(ProcessSymbols::open(pid)?), epoch })
    }

    /// The frames of one address or of a call chain, innermost first. Entries after the first are return
    /// addresses, and get the line of their call.
    pub fn symbolize(&self, chain: &[u64]) -> Result<Vec<Frame>> {
        Error::unless_inherited(self.epoch)?;
        check_address_count(chain.len())?;
        let instruction = |(index, &address): (usize, &u64)| {
            // A chain from the kernel starts afresh in user mode.
            let is_return = index > 0 && is_in_kernel(chain[index - 1]) == is_in_kernel(address);
            address.saturating_sub(is_return.into())
        };
        let instructions: Vec<u64> = chain.iter().enumerate().map(instruction).collect();
        let mut process = self.process.lock();
        let mut frames = Vec::new();
        for (index, Named { kind, offset, lines }) in process.name(&instructions)?.enumerate() {
            let module = match kind {
                MappingKind::File { path, .. } | MappingKind::Named(path) => path.to_string_lossy(),
                _ => "".into(),
            };
            frames.extend(lines.iter().map(|line| Frame {
                index,
                function: line.function.to_string(),
                file: line.file.to_string(),
                line: line.number,
                module: module.clone().into_owned(),
                offset: if module.is_empty() { 0 } else { offset },
            }));
        }
        Ok(frames)
    }
}

pub(crate) fn check_address_count(count: usize) -> Result<()> {
    match count {
        ..=MOST_ADDRESSES => Ok(()),
        _ => Err(Error::invalid(format!(
            "a chain may have at most {MOST_ADDRESSES} addresses, not {count}"
        ))),
    }
}
