//! Addresses to functions and source lines.

use std::ffi::{CString, c_char, c_int};

use rustc_hash::FxHashMap;

use super::arguments::{array, array_mut, close_box, output, reference, task_id};
use super::error::{count, silence_panics, status};
use crate::Symbolizer;
use crate::api::symbolizer::check_address_count;
use crate::sys::os::lock::Mutex;

/// Names the addresses of one process, as a profile does. Any thread may use it, also in a callback.
pub struct perfcore_symbolizer {
    symbolizer: Symbolizer,
    /// Those that have been given out.
    strings: Mutex<FxHashMap<String, CString>>,
}

/// One function of an address. The strings are never NULL, and last until the symbolizer is closed.
#[repr(C)]
pub struct perfcore_frame {
    /// For stripped code the module and an offset, and "[unknown]" where there is no code.
    pub function: *const c_char,
    /// Empty without debug information.
    pub file: *const c_char,
    /// The path of the program or library, or a name such as "[vdso]". Empty for other code.
    pub module: *const c_char,
    /// In that file.
    pub offset: u64,
    /// 0 without debug information.
    pub line: u32,
    /// The address's place in the chain.
    pub index: u32,
}

/// A `pid` of 0 is the caller's. It keeps the files that it has seen, so it still works after they are
/// removed or the process exits.
///
/// # Safety
///
/// `out` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_symbolizer_open(
    pid: i32,
    out: *mut *mut perfcore_symbolizer,
) -> c_int {
    silence_panics();
    status(|| {
        // SAFETY: the caller passes a writable pointer or NULL.
        let write = unsafe { output(out, "out") }?;
        let symbolizer = Symbolizer::open(task_id(pid, "pid")?)?;
        write(Box::into_raw(Box::new(perfcore_symbolizer {
            symbolizer,
            strings: Mutex::default(),
        })));
        Ok(())
    })
}

/// Names one address or a call chain, innermost first. Entries after the first are return addresses, and
/// get the line of their call. An address has several frames where calls were inlined. Returns how many
/// frames there are, and writes as many as fit.
///
/// # Safety
///
/// `symbolizer` must be NULL or an open handle. `chain` must be NULL or point to `length` addresses.
/// `frames` must be NULL or have room for `capacity` values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_symbolize(
    symbolizer: *mut perfcore_symbolizer,
    chain: *const u64,
    length: usize,
    frames: *mut perfcore_frame,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL, with that much room.
    count(|| unsafe {
        let handle = reference(symbolizer, "symbolizer")?;
        check_address_count(length)?;
        let found = handle.symbolizer.symbolize(array(chain, length, "chain")?)?;
        let out = array_mut(frames, capacity.min(found.len()), "frames")?;
        let mut strings = handle.strings.lock();
        let mut lasting = |text: String| {
            let terminated =
                |text: &String| CString::new(text.replace('\0', "")).unwrap_or_default();
            strings.entry(text).or_insert_with_key(terminated).as_ptr()
        };
        let total = found.len();
        for (place, frame) in out.iter_mut().zip(found) {
            place.write(perfcore_frame {
                function: lasting(frame.function),
                file: lasting(frame.file),
                module: lasting(frame.module),
                offset: frame.offset,
                line: frame.line,
                index: frame.index as u32,
            });
        }
        Ok(total)
    })
}

/// # Safety
///
/// `symbolizer` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_symbolizer_close(symbolizer: *mut perfcore_symbolizer) {
    // SAFETY: by the caller's promise.
    unsafe { close_box(symbolizer) }
}
