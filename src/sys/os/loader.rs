//! The dynamic loader. A statically linked program has none.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::mapping::page_size;

/// A loaded object. It is never unloaded.
#[derive(Clone, Copy)]
pub struct Library(NonNull<c_void>);

/// # Safety
///
/// `F` must be the type of the function, or a word for its address.
unsafe fn function<F>(handle: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: `name` is terminated, and the caller vouches for the type.
    unsafe {
        NonNull::new(libc::dlsym(handle, name.as_ptr()))
            .map(|address| std::mem::transmute_copy(&address))
    }
}

impl Library {
    /// # Safety
    ///
    /// `name` must be terminated, and the library's constructors must be sound to run.
    pub(in crate::sys) unsafe fn open(name: *const c_char, flags: i32) -> Option<Self> {
        type Open = unsafe extern "C" fn(*const c_char, i32) -> *mut c_void;
        // SAFETY: that is the type of `dlopen`, and the caller vouches for the name.
        unsafe {
            // Linking to `dlopen` by name would make every static link print a warning.
            let library = function::<Open>(libc::RTLD_DEFAULT, c"dlopen")
                .and_then(|open| NonNull::new(open(name, flags)));
            // The host must not find our error.
            libc::dlerror();
            library.map(Self)
        }
    }

    /// # Safety
    ///
    /// `F` must be the type of the function, or a word for its address.
    pub(in crate::sys) unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        // SAFETY: by the caller's promise.
        unsafe { function(self.0.as_ptr(), name) }
    }
}

/// The one that `realloc` calls. The plain name may lead to the host's wrapper, or to its PLT.
pub fn address_of_libcs_mremap() -> usize {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: nothing is loaded, and any function's address is a word.
    let in_shared_libc = || unsafe {
        Library::open(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
            .and_then(|libc| libc.function::<usize>(c"mremap"))
    };
    if FOUND.load(Relaxed) == 0 {
        FOUND.store(in_shared_libc().unwrap_or((libc::mremap as *const ()).addr()), Relaxed);
    }
    FOUND.load(Relaxed)
}

/// The object that holds `address`, which must stay loaded.
fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: `info` is writable, and is valid as zeros.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info)
    }
}

fn object_name(address: *const c_void) -> Option<&'static CStr> {
    // SAFETY: the name is terminated, and lives as long as the object.
    object_at(address).map(|object| unsafe { CStr::from_ptr(object.dli_fname) })
}

/// Takes now every fault that running the shared library's code could cause.
pub fn touch_own_code() {
    let Some(object) = object_at(touch_own_code as *const c_void) else { return };
    // SAFETY: an object's headers are mapped at its base. The segments of a position-independent one
    // lie relative to that, and only the readable ones are read.
    unsafe {
        let base = object.dli_fbase.cast::<u8>();
        let header = &*object.dli_fbase.cast::<libc::Elf64_Ehdr>();
        if header.e_type != libc::ET_DYN {
            return;
        }
        let segments: &[libc::Elf64_Phdr] = std::slice::from_raw_parts(
            base.add(header.e_phoff as usize).cast(),
            header.e_phnum.into(),
        );
        for segment in segments
            .iter()
            .filter(|segment| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_R != 0)
        {
            for offset in (segment.p_vaddr..segment.p_vaddr + segment.p_filesz).step_by(page_size())
            {
                base.add(offset as usize).read_volatile();
            }
        }
    }
}

/// At least as much as the thread-local data of all loaded objects takes in each thread.
pub fn thread_local_bytes() -> usize {
    /// # Safety
    ///
    /// `object` must describe a loaded object, and `total` must point to a `u64`.
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, total: *mut c_void) -> i32 {
        // SAFETY: libc describes a loaded object, and `total` is the one below.
        unsafe {
            let segments =
                std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
            for segment in segments.iter().filter(|segment| segment.p_type == libc::PT_TLS) {
                // libc may pad the block, the stack's size and the stack's top to that alignment.
                *total.cast::<u64>() += segment.p_memsz + 3 * segment.p_align;
            }
        }
        0
    }
    let mut total: u64 = 0;
    // SAFETY: `add` gets a pointer to the type that it expects.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut total).cast()) };
    total as usize
}

/// Where the loaded objects are.
#[derive(Default)]
pub struct LoadedRanges {
    pub segments: Vec<Range<u64>>,
    /// The calling thread's, as far as it has any yet.
    pub thread_locals: Vec<Range<u64>>,
}

pub fn loaded_ranges() -> LoadedRanges {
    /// # Safety
    ///
    /// `object` must describe a loaded object, and `ranges` must point to a `LoadedRanges`.
    unsafe extern "C" fn add(
        object: *mut libc::dl_phdr_info,
        _: usize,
        ranges: *mut c_void,
    ) -> i32 {
        // SAFETY: libc describes a loaded object, and `ranges` is the one below.
        let (object, ranges) = unsafe { (&*object, &mut *ranges.cast::<LoadedRanges>()) };
        // SAFETY: the same.
        let segments =
            unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        for segment in segments {
            let from = |start: u64| start..start + segment.p_memsz;
            match segment.p_type {
                libc::PT_LOAD => {
                    ranges.segments.push(from(object.dlpi_addr.wrapping_add(segment.p_vaddr)))
                }
                libc::PT_TLS if !object.dlpi_tls_data.is_null() => {
                    ranges.thread_locals.push(from(object.dlpi_tls_data.addr() as u64));
                }
                _ => {}
            }
        }
        0
    }
    let mut ranges = LoadedRanges::default();
    // SAFETY: `add` gets a pointer to the type that it expects.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut ranges).cast()) };
    ranges
}

/// Keeps the object that holds `code` loaded for good, be it our library or a plug-in with our
/// archive in it. libc would otherwise call an unmapped destructor.
pub(in crate::sys) fn pin_object(code: *const c_void) {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: nothing new is loaded.
    object_name(code).map(|name| unsafe { Library::open(name.as_ptr(), flags) });
}

fn absolute(path: &[u8]) -> CString {
    let path = std::fs::canonicalize(OsStr::from_bytes(path)).unwrap_or_default();
    CString::new(path.into_os_string().into_vec()).unwrap_or_default()
}

/// As the dynamic linker found it.
pub fn own_name() -> &'static CStr {
    object_name(own_name as *const c_void).unwrap_or_default()
}

pub fn own_path() -> CString {
    absolute(own_name().to_bytes())
}

pub fn linker_path() -> CString {
    // SAFETY: takes no pointer.
    let base = unsafe { libc::getauxval(libc::AT_BASE) };
    // There is no base if the linker was itself run as the program.
    absolute(object_name(base as *const c_void).unwrap_or(c"/proc/self/exe").to_bytes())
}

/// For a process of the library's own, which has no C++ runtime to demangle with.
pub fn load_cxx_runtime() {
    // SAFETY: the name is terminated.
    unsafe { Library::open(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
}

/// Demangles with the program's own C++ runtime, if it has one.
pub fn demangle_cxx(name: &CStr) -> Option<String> {
    type Demangle =
        unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut i32) -> *mut c_char;
    // SAFETY: that is the function's type, and what it returns is from `malloc`.
    unsafe {
        let demangle = function::<Demangle>(libc::RTLD_DEFAULT, c"__cxa_demangle");
        libc::dlerror();
        let text = NonNull::new(demangle?(name.as_ptr(), null_mut(), null_mut(), null_mut()))?;
        let demangled = CStr::from_ptr(text.as_ptr()).to_string_lossy().into_owned();
        libc::free(text.as_ptr().cast());
        Some(demangled)
    }
}

/// The ELF image that the kernel maps into every process. It is the same in all 64-bit ones.
pub fn vdso_image() -> Option<&'static [u8]> {
    // SAFETY: the kernel maps the whole image there for good, and it ends with its section headers.
    unsafe {
        let start = std::ptr::with_exposed_provenance::<u8>(
            libc::getauxval(libc::AT_SYSINFO_EHDR) as usize
        );
        let header = start.cast::<libc::Elf64_Ehdr>().as_ref()?;
        let bytes =
            header.e_shoff as usize + usize::from(header.e_shnum) * usize::from(header.e_shentsize);
        Some(std::slice::from_raw_parts(start, bytes))
    }
}
