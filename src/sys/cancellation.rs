//! Holding off `pthread_cancel`.

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, previous: *mut i32) -> i32;
}

/// libc cancels a thread by unwinding it from a call such as `open`, which Rust cannot survive.
/// While this lives, a cancellation waits.
pub struct Uncancellable(i32);

impl Uncancellable {
    pub fn begin() -> Self {
        const DISABLED: i32 = 1;
        let mut previous = 0;
        // SAFETY: `previous` is writable.
        unsafe { pthread_setcancelstate(DISABLED, &mut previous) };
        Self(previous)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: as in `begin`.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}
