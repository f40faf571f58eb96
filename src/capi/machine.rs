//! What this machine offers.

use std::ffi::{c_char, c_int};

use super::arguments::write_text;
use super::error::{count, in_terms_of_c, silence_panics};
use crate::api::diagnosis::diagnose_in;
use crate::list_events;

/// What this process may measure here, why not more, and what to change. Like snprintf.
///
/// # Safety
///
/// `text` must be NULL or have room for `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_diagnose(text: *mut c_char, capacity: usize) -> c_int {
    silence_panics();
    // SAFETY: the caller passes that much room.
    count(|| unsafe { write_text(text, capacity, &diagnose_in(in_terms_of_c)?) })
}

/// The names of this machine's events, one on each line. Like snprintf.
///
/// # Safety
///
/// `text` must be NULL or have room for `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_list_events(text: *mut c_char, capacity: usize) -> c_int {
    silence_panics();
    // SAFETY: the caller passes that much room.
    count(|| unsafe { write_text(text, capacity, &(list_events()?.join("\n") + "\n")) })
}
