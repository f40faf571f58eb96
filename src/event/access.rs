//! Fits an event to this machine and to the permissions at hand.

use perf_event_open_sys::bindings as abi;

use super::{Part, Pmu};
use crate::diagnose::{self, CPU_WIDE_LEVEL, KERNEL_MODE_LEVEL, USER_MODE_LEVEL};
use crate::error::{Error, Remedy, Result};
use crate::sys::perf::event::{self, Attr, Link, Target};
use crate::sys::proc::sysfs::SYS;
use crate::sys::{Errno, SysResult};

/// Opens it and closes it again, giving way on what the user did not insist on.
fn try_variants(attr: Attr, most_precise: bool, target: Target) -> SysResult<Attr> {
    let is_on_every_kernel =
        attr.type_ == abi::PERF_TYPE_SOFTWARE && attr.config <= abi::PERF_COUNT_SW_DUMMY.into();
    if is_on_every_kernel && target == Target::CALLER && !most_precise && attr.precise_ip() == 0 {
        return event::check_permission(attr.exclude_kernel() == 0).map(|()| attr);
    }
    let mut other_guest_setting = attr;
    other_guest_setting.set_exclude_guest(attr.exclude_guest() ^ 1);
    // Some PMUs demand that guests be left out, and others cannot do it.
    let is_free = attr.exclude_host() == 0;
    let mut first_error = None;
    for precision in if most_precise { 0..=3 } else { attr.precise_ip()..=attr.precise_ip() }.rev()
    {
        first_error = None;
        for mut variant in [attr].into_iter().chain(is_free.then_some(other_guest_setting)) {
            variant.set_precise_ip(precision);
            match event::open(&variant, target, Link::Alone) {
                Ok(_) => return Ok(variant),
                Err(errno @ Errno(libc::EINVAL | libc::EOPNOTSUPP)) => {
                    first_error = first_error.or(Some(errno))
                }
                Err(errno) => return Err(errno),
            }
        }
    }
    Err(first_error.unwrap_or(Errno(libc::EINVAL)))
}

/// Tries `part` on `target`, and leaves out kernel mode if only that is denied. Returns whether it
/// had to.
pub fn permit(name: &str, part: &mut Part, target: Target) -> Result<bool> {
    let outcome = permit_as_it_is(name, part, target);
    // Before Linux 6.6, Arm's PMUs refuse a generic event that names one kind of core.
    if let (Err(error), Some(config), Some(kind)) = (&outcome, part.native_config, part.hardware)
        && matches!(error.errno.0, libc::ENOENT | libc::EINVAL)
    {
        let mut native = part.clone();
        native.attr.type_ = kind;
        native.attr.config = config;
        if let Ok(was_denied) = permit_as_it_is(name, &mut native, target) {
            *part = native;
            return Ok(was_denied);
        }
    }
    outcome
}

fn permit_as_it_is(name: &str, part: &mut Part, target: Target) -> Result<bool> {
    let mut attr = part.attr;
    let mut outcome = try_variants(attr, part.most_precise, target);
    let may_give_way = attr.exclude_kernel() == 0 && attr.exclude_user() == 0 && target.tid >= 0;
    let is_denied = may_give_way && matches!(outcome, Err(Errno(libc::EACCES)));
    if is_denied {
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        outcome = try_variants(attr, part.most_precise, target);
        if let Err(Errno(libc::EINVAL | libc::EOPNOTSUPP)) = outcome {
            // Its PMU cannot tell the modes apart, so the permission is what is missing.
            attr = part.attr;
            outcome = Err(Errno(libc::EACCES));
        }
    }
    part.attr = outcome.map_err(|errno| open_failed(name, &attr, target, errno))?;
    Ok(is_denied)
}

/// For an event that happens only in the kernel, when kernel mode is left out.
#[cold]
pub fn never_happens(name: &str, attr: &Attr, target: Target, was_denied: bool) -> Error {
    let name = format!("{name}, which happens only in the kernel");
    match was_denied {
        true => open_failed(&name, attr, target, Errno(libc::EACCES)),
        false => Error::invalid(format!("{name}, would stay at zero with the 'u' modifier")),
    }
}

#[cold]
pub fn open_failed(name: &str, attr: &Attr, target: Target, errno: Errno) -> Error {
    let is_generic = [abi::PERF_TYPE_HARDWARE, abi::PERF_TYPE_HW_CACHE, abi::PERF_TYPE_RAW]
        .contains(&attr.type_);
    let cause = match errno.0 {
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP
            if is_generic && !Pmu::all(SYS).iter().any(|pmu| pmu.is_core) =>
        {
            diagnose::no_pmu()
        }
        libc::ENOENT => {
            let message = format!("cannot open {name}: this CPU or kernel does not have it");
            return Error::new(errno.0, message).with_remedy(Remedy::ListEvents);
        }
        libc::ENOSPC if attr.type_ == abi::PERF_TYPE_BREAKPOINT => {
            "all hardware breakpoints are in use"
        }
        libc::EINVAL | libc::EOPNOTSUPP if attr.precise_ip() > 0 => {
            "its PMU cannot sample it that precisely"
        }
        libc::EINVAL | libc::EOPNOTSUPP if attr.sample_period != 0 => {
            "its PMU cannot sample it, or not with these modifiers or this clock. A series can read it on a timer"
        }
        libc::EINVAL | libc::EOPNOTSUPP => "its PMU rejects it, or one of its terms or modifiers",
        _ => {
            let in_kernel = attr.exclude_kernel() == 0 || super::is_kernel_only(attr);
            let level = if target.tid < 0 {
                CPU_WIDE_LEVEL
            } else if in_kernel {
                KERNEL_MODE_LEVEL
            } else {
                USER_MODE_LEVEL
            };
            return diagnose::open_failed(name, errno, level);
        }
    };
    Error::new(errno.0, format!("cannot open {name}: {cause}"))
}
