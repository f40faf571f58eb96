//! Values in `MADV_WIPEONFORK` memory that last as long as the process. Using one never faults, also
//! after a fork, and a forked child starts without them.

mod statics;

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::mapping::Mmap;
use crate::sys::SysResult;

/// An optional reference that can be replaced atomically.
pub struct AtomicRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> AtomicRef<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only static references are ever stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Null while it is empty. After `get_or_map` it may be used for all of the values.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const T {
        self.0.load(Acquire)
    }

    pub fn set(&self, value: &'static T) {
        self.0.store(ptr::from_ref(value).cast_mut(), Release);
    }

    /// Returns whichever value it then has.
    fn set_if_empty(&self, value: &'static T) -> &'static T {
        let _ = self.0.compare_exchange(
            ptr::null_mut(),
            ptr::from_ref(value).cast_mut(),
            AcqRel,
            Acquire,
        );
        self.get().unwrap_or(value)
    }

    /// Points an empty reference at the first of `count` new values. Of racing calls, one wins.
    #[inline(never)]
    pub fn get_or_map(&self, count: usize, make: impl Fn() -> T) -> SysResult<&'static T> {
        loop {
            if let Some(first) = self.get() {
                return Ok(first);
            }
            let mapping = filled(count, &make)?;
            let first = mapping.base.cast::<T>();
            if self.0.compare_exchange(ptr::null_mut(), first, AcqRel, Acquire).is_ok() {
                mapping.leak();
            }
        }
    }
}

impl<T> Default for AtomicRef<T> {
    fn default() -> Self {
        Self::empty()
    }
}

/// A value of which each process has its own: a forked child starts without one.
pub struct ProcessLocal<T: 'static>(AtomicRef<AtomicRef<T>>);

impl<T> ProcessLocal<T> {
    pub const fn new() -> Self {
        Self(AtomicRef::empty())
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        self.0.get()?.get()
    }

    pub fn get_or_init(&self, make: impl Fn() -> T) -> SysResult<&'static T> {
        self.get_or_try_init(|| Ok(make()))
    }

    /// Of racing calls one wins, and the others' values are never dropped.
    pub fn get_or_try_init(&self, make: impl Fn() -> SysResult<T>) -> SysResult<&'static T> {
        match self.get() {
            Some(value) => Ok(value),
            None => self.init(make()?),
        }
    }

    #[inline(never)]
    fn init(&self, value: T) -> SysResult<&'static T> {
        let cell = match self.0.get() {
            Some(cell) => cell,
            None => self.0.set_if_empty(statics::place(AtomicRef::empty())?),
        };
        Ok(cell.set_if_empty(statics::place(value)?))
    }
}

/// A slice to keep in a `ProcessLocal`. It is never unmapped.
pub(in crate::sys) fn wiped_slice<T>(
    count: usize,
    make: impl Fn() -> T,
) -> SysResult<&'static [T]> {
    let first = filled(count, make)?.leak().cast::<T>();
    // SAFETY: the mapping holds `count` values, and stays.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

fn filled<T>(count: usize, make: impl Fn() -> T) -> SysResult<Mmap> {
    let mapping = Mmap::wiped_on_fork(count * size_of::<T>())?;
    for index in 0..count {
        // SAFETY: the mapping is page-aligned and holds `count` values.
        unsafe { mapping.base.cast::<T>().add(index).write(make()) }
    }
    Ok(mapping)
}
