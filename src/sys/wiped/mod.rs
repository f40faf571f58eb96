//! Storage that never faults, also after a fork, and that a forked child finds empty.

mod pool;
mod slice;
mod statics;
mod try_lock;

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub use self::pool::Pool;
pub use self::slice::Wiped;
pub use self::try_lock::TryLock;
use super::SysResult;
use super::mapping::Mapping;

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
    fn get_or_map(&self, count: usize, make: impl Fn() -> T) -> SysResult<&'static T> {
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

fn filled<T>(count: usize, make: impl Fn() -> T) -> SysResult<Mapping> {
    let mapping = Mapping::wiped_on_fork(count * size_of::<T>())?;
    for index in 0..count {
        // SAFETY: the mapping is page-aligned and holds `count` values.
        unsafe { mapping.base.cast::<T>().add(index).write(make()) }
    }
    Ok(mapping)
}
