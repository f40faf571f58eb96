//! A value that one thread uses, with no lock and no system call, also from its signal handlers.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, compiler_fence};

use bytemuck::Zeroable;

use super::wiped::Wiped;
use crate::sys::SysResult;
use crate::sys::os::thread::IdReader;

#[derive(Default, Zeroable)]
struct Flags {
    /// Zero in a forked child, where no thread owns it.
    owner: AtomicI32,
    is_borrowed: AtomicBool,
}

pub struct ThreadCell<T> {
    flags: Wiped<Flags>,
    id_reader: IdReader,
    value: UnsafeCell<T>,
}

// SAFETY: only the owner reaches the value, and the owner changes only through `&mut self`.
unsafe impl<T: Send> Sync for ThreadCell<T> {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    OtherThread,
    /// The caller is a signal handler, and the code that it interrupted has the value.
    Interrupted,
}

struct Borrow<'a>(&'a AtomicBool);

impl Drop for Borrow<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.store(false, Relaxed);
    }
}

impl<T> ThreadCell<T> {
    /// The calling thread owns it.
    pub fn new(value: T) -> SysResult<Self> {
        let mut cell =
            Self { flags: Wiped::new(1)?, id_reader: IdReader::new(), value: value.into() };
        cell.give_to(cell.id_reader.id());
        Ok(cell)
    }

    pub fn give_to(&mut self, tid: i32) {
        self.flags.only().owner.store(tid, Relaxed);
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Refusal> {
        self.with_as(self.id_reader.id(), work)
    }

    /// Calls no function, and so also refuses where finding the caller's id would take one.
    #[inline(always)]
    pub fn with_quickly<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.with_as(self.id_reader.id_by_load()?, work).ok()
    }

    #[inline(always)]
    fn with_as<R>(&self, caller: i32, work: impl FnOnce(&mut T) -> R) -> Result<R, Refusal> {
        let Flags { owner, is_borrowed } = self.flags.only();
        // By id, because a new thread may get the stack and the thread pointer of one that exited.
        if owner.load(Relaxed) != caller {
            return Err(Refusal::OtherThread);
        }
        if is_borrowed.load(Relaxed) {
            return Err(Refusal::Interrupted);
        }
        // A handler that comes between that load and this store has ended before the store.
        is_borrowed.store(true, Relaxed);
        compiler_fence(SeqCst);
        let _borrow = Borrow(is_borrowed);
        // SAFETY: this is the owner, and nothing else on it has the value until `_borrow` is dropped.
        Ok(work(unsafe { &mut *self.value.get() }))
    }
}
