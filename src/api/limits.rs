//! Checks of the arguments that several handles take.

use crate::error::{Error, Result};
use crate::session::Rate;

const LARGEST_RING: usize = 1 << 30;

/// A pid or a tid.
pub fn task_id(id: i32) -> Result<i32> {
    match id {
        1.. => Ok(id),
        _ => Err(Error::invalid(format!("the id {id} names no process or thread"))),
    }
}

pub fn rate(rate: Rate) -> Result<Rate> {
    match rate {
        Rate::Period(0) | Rate::Frequency(0) => {
            Err(Error::invalid("a period or a frequency must be above zero"))
        }
        Rate::Period(period) if period >> 63 != 0 => {
            Err(Error::invalid("a period must be below 2^63"))
        }
        _ => Ok(rate),
    }
}

pub fn ring_bytes(bytes: Option<usize>) -> Result<Option<usize>> {
    match bytes {
        Some(bytes) if bytes > LARGEST_RING => {
            Err(Error::invalid_option("ring_bytes", "may be at most 1 GiB"))
        }
        _ => Ok(bytes),
    }
}
