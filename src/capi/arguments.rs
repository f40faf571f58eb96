//! Pointers from C, checked.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::Rate;
use crate::error::{Error, Result};

/// No struct of ours will come near this, so a larger size is an uninitialised field.
const LARGEST_STRUCT: usize = 4096;

#[cold]
pub fn is_null(name: &str) -> Error {
    Error::invalid(format!("{name} is NULL"))
}

/// # Safety
///
/// `pointer` must be NULL or valid for `'a`.
#[inline(always)]
pub unsafe fn reference<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: by the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| is_null(name))
}

/// Checks an out-parameter, and returns what writes it.
///
/// # Safety
///
/// `pointer` must be NULL, or writable until the result is called.
pub unsafe fn output<T>(pointer: *mut T, name: &str) -> Result<impl FnOnce(T) + use<T>> {
    let pointer = ptr::NonNull::new(pointer).ok_or_else(|| is_null(name))?;
    // SAFETY: by the caller's promise.
    Ok(move |value| unsafe { pointer.write(value) })
}

/// # Safety
///
/// `pointer` must be NULL or point to `count` values that live for `'a`.
pub unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: by the caller's promise.
    unsafe { reference(pointer, name).map(|_| slice::from_raw_parts(pointer, count)) }
}

/// # Safety
///
/// `pointer` must be NULL or a terminated string that lives for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: by the caller's promise.
    unsafe { optional_text(pointer, name) }?.ok_or_else(|| is_null(name))
}

/// # Safety
///
/// `pointer` must be NULL or a terminated string that lives for `'a`.
pub unsafe fn optional_text<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: by the caller's promise.
    let bytes = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    bytes.map(CStr::to_str).transpose().map_err(|_| Error::invalid(format!("{name} is not UTF-8")))
}

/// # Safety
///
/// `pointer` must be NULL or point to a struct that starts with its size.
unsafe fn stated_size<T>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: the struct starts with its size, by the caller's promise.
    match *unsafe { reference(pointer.cast::<usize>(), name) }? {
        size @ 8..=LARGEST_STRUCT => Ok(size),
        size => {
            Err(Error::invalid(format!("{name}->size is {size}. Set it to the size of the struct")))
        }
    }
}

/// Reads a struct that starts with its own size. NULL gives zeros.
///
/// # Safety
///
/// `pointer` must be NULL, or point to a struct that starts with its size and is that large. All
/// zeros must be a valid `T`.
pub unsafe fn options<T>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: by the caller's promise, and the copy stays within both structs.
    unsafe {
        let mut options: T = std::mem::zeroed();
        if !pointer.is_null() {
            let given = slice::from_raw_parts(pointer.cast::<u8>(), stated_size(pointer, name)?);
            let (known, unknown) = given.split_at(given.len().min(size_of::<T>()));
            if unknown.iter().any(|&byte| byte != 0) {
                return Err(Error::new(
                    libc::E2BIG,
                    format!("{name} sets a field that this version of perfcore lacks"),
                ));
            }
            ptr::from_mut(&mut options).cast::<u8>().copy_from(known.as_ptr(), known.len());
        }
        Ok(options)
    }
}

/// Fills as much of a struct that starts with its own size as the caller has, and zeroes any more.
///
/// # Safety
///
/// `pointer` must be NULL, or point to a struct that starts with its size and is that large.
pub unsafe fn write_sized<T>(pointer: *mut T, name: &str, value: T) -> Result<()> {
    // SAFETY: by the caller's promise, and the writes stay within the stated size.
    unsafe {
        let size = stated_size(pointer, name)?;
        pointer.cast::<u8>().write_bytes(0, size);
        pointer.cast::<u8>().copy_from(ptr::from_ref(&value).cast(), size.min(size_of::<T>()));
        pointer.cast::<usize>().write(size);
    }
    Ok(())
}

/// Refuses bits that this version does not know.
pub fn known_flags(flags: u32, known: u32, name: &str) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(Error::invalid(format!("{name} has the unknown bits {unknown:#x}"))),
    }
}

/// A zero field means the default.
pub fn nonzero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// A pid or tid, for which 0 means the caller's and gives `None`.
pub fn task_id(id: i32, name: &str) -> Result<Option<i32>> {
    match id {
        0.. => Ok(nonzero(id)),
        _ => Err(Error::invalid(format!("{name} is {id}, which names no process or thread"))),
    }
}

pub fn rate(frequency: u32, period: u64) -> Result<Rate> {
    match (frequency, period) {
        (0, 0) => Ok(Rate::Default),
        (hz, 0) => Ok(Rate::Frequency(hz)),
        (0, period) => Ok(Rate::Period(period)),
        _ => Err(Error::invalid("give a frequency or a period below 2^63, but not both")),
    }
}

/// A flag if its condition holds, and otherwise none.
pub fn flag_if(is_set: bool, flag: u32) -> u32 {
    if is_set { flag } else { 0 }
}

/// # Safety
///
/// `pointer` must be NULL or an open handle that no other call is using.
#[inline(always)]
pub unsafe fn handle<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: by the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| is_null(name))
}

/// # Safety
///
/// `pointer` must be NULL or have come from `Box::into_raw`, and must not be used again.
pub unsafe fn close_box<T>(pointer: *mut T) {
    if !pointer.is_null() {
        // SAFETY: by the caller's promise.
        let owned = unsafe { Box::from_raw(pointer) };
        super::error::status(|| {
            drop(owned);
            Ok(())
        });
    }
}

/// # Safety
///
/// `pointer` must be NULL or have room for `capacity` values, for `'a`.
#[inline(always)]
pub unsafe fn array_mut<'a, T>(
    pointer: *mut T,
    capacity: usize,
    name: &str,
) -> Result<&'a mut [MaybeUninit<T>]> {
    match (pointer.is_null(), capacity) {
        (true, 0) => Ok(&mut []),
        (true, _) => Err(is_null(name)),
        // SAFETY: by the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts_mut(pointer.cast(), capacity) }),
    }
}

/// Writes as much as fits, terminated, and returns the whole length.
///
/// # Safety
///
/// `pointer` must be NULL or have room for `capacity` bytes.
pub unsafe fn write_text(pointer: *mut c_char, capacity: usize, text: &str) -> Result<usize> {
    // SAFETY: the caller has that much room.
    let room = unsafe { array_mut(pointer.cast::<u8>(), capacity.min(text.len() + 1), "text") }?;
    if let Some((end, room)) = room.split_last_mut() {
        for (place, byte) in room.iter_mut().zip(text.bytes()) {
            place.write(byte);
        }
        end.write(0);
    }
    Ok(text.len())
}
