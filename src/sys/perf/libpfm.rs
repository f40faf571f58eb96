//! Vendor event names, from the system's libpfm4 where there is one.

use std::ffi::{c_char, c_int};

use once_cell::sync::OnceCell;

use super::event::{Attr, new_attr};
use crate::sys::os::loader::Library;
use crate::sys::os::process_local::ProcessLocal;
use crate::sys::os::stack::on_large_stack;
use crate::sys::text::c_string;

const USER_AND_KERNEL: c_int = 0x9;
const OS_PERF_EVENT: c_int = 1;

/// `pfm_perf_encode_arg_t`.
#[repr(C)]
struct Request {
    attr: *mut Attr,
    full_name: *mut *mut c_char,
    size: usize,
    results: [c_int; 4],
}

type Encode = unsafe extern "C" fn(*const c_char, c_int, c_int, *mut Request) -> c_int;

static ENCODE: ProcessLocal<OnceCell<Option<Encode>>> = ProcessLocal::new();

fn encoder() -> Option<Encode> {
    // SAFETY: these are the types that libpfm4's header gives.
    let load = || unsafe {
        let library = Library::open(c"libpfm.so.4".as_ptr(), libc::RTLD_NOW)?;
        let initialise = library.function::<unsafe extern "C" fn() -> c_int>(c"pfm_initialize")?;
        library.function(c"pfm_get_os_event_encoding").filter(|_| initialise() == 0)
    };
    *ENCODE.get_or_init(OnceCell::new).ok()?.get_or_init(load)
}

pub fn is_available() -> bool {
    on_large_stack(encoder).is_ok_and(|encoder| encoder.is_some())
}

pub fn encode(name: &str) -> Option<Attr> {
    on_large_stack(|| ask_encoder(name)).ok()?
}

fn ask_encoder(name: &str) -> Option<Attr> {
    let mut attr = new_attr(0, 0);
    // libpfm4 warns on stderr about a size that is not its own, unless that is zero.
    attr.size = 0;
    let mut request = Request {
        attr: &raw mut attr,
        full_name: std::ptr::null_mut(),
        size: size_of::<Request>(),
        results: [0; 4],
    };
    // SAFETY: the name is terminated, and the request points at a whole attribute.
    (unsafe { encoder()?(c_string(name).as_ptr(), USER_AND_KERNEL, OS_PERF_EVENT, &mut request) }
        == 0)
        .then_some(attr)
}
