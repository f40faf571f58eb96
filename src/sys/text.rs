//! Text, as libc and C callers see it.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether `name` matches a shell pattern, in any letter case.
pub fn matches_glob(pattern: &str, name: &str) -> bool {
    let pattern = c_string(pattern);
    let name = c_string(name);
    // SAFETY: both are terminated.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), libc::FNM_CASEFOLD) == 0 }
}

/// Empty for a text that holds a NUL, which none that came from C or from the kernel does.
pub fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

/// Each piece of `bytes` that is the first of a pair becomes the second.
pub fn replace(mut bytes: &[u8], pairs: &[(&str, &str)]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    while let Some((first, others)) = bytes.split_first() {
        let found = pairs
            .iter()
            .find_map(|(from, to)| Some((to.as_bytes(), bytes.strip_prefix(from.as_bytes())?)));
        let (piece, rest) = found.unwrap_or((std::slice::from_ref(first), others));
        replaced.extend(piece);
        bytes = rest;
    }
    replaced
}
