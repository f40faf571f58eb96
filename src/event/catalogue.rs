//! Every name that this machine knows, for listing and for suggestions.

use super::{Pmu, names, tracepoint};
use crate::error::{Context, Result};
use crate::sys::os::stack::on_large_stack;
use crate::sys::perf::event::Target;
use crate::sys::proc::sysfs::{SYS, SysFs};

fn generic_names(spellings: usize) -> impl Iterator<Item = String> {
    let rows = names::SOFTWARE.iter().chain(names::HARDWARE);
    rows.flat_map(move |row| row.iter().take(spellings).map(|name| name.to_string()))
        .chain(names::TIMES.map(|(name, _)| name.to_owned()))
        .chain(names::cache_names())
}

fn pmu_names(pmus: &[Pmu<'_>]) -> impl Iterator<Item = String> {
    pmus.iter()
        .flat_map(|pmu| pmu.alias_names().into_iter().map(|alias| format!("{}/{alias}/", pmu.name)))
}

fn tracepoint_names(sysfs: SysFs<'_>) -> impl Iterator<Item = String> {
    tracepoint::find(sysfs, "*", "*")
        .unwrap_or_default()
        .into_iter()
        .map(|tracepoint| tracepoint.name)
}

pub fn nearest(typed: &str, known: impl IntoIterator<Item = String>) -> Option<String> {
    let typed = typed.to_lowercase();
    known.into_iter().min_by_key(|name| strsim::damerau_levenshtein(&typed, &name.to_lowercase()))
}

#[cold]
pub fn nearest_event(typed: &str, sysfs: SysFs<'_>, pmus: &[Pmu<'_>]) -> Option<String> {
    let search = || {
        let tracepoints =
            typed.contains(':').then(|| tracepoint_names(sysfs)).into_iter().flatten();
        let aliases = pmus.iter().flat_map(Pmu::alias_names);
        nearest(typed, generic_names(usize::MAX).chain(aliases).chain(tracepoints))
    };
    on_large_stack(search).ok()?
}

/// The events of this machine, whether or not this process may use them.
pub fn list() -> Result<Vec<String>> {
    on_large_stack(available_names).context("map a stack")
}

fn available_names() -> Vec<String> {
    let pmus = Pmu::all(SYS);
    let has_core = pmus.iter().any(|pmu| pmu.is_core);
    let exists = |name: &String| {
        let Some(mut part) =
            super::parse(name).ok().and_then(|mut events| events.pop()?.parts.pop())
        else {
            return false;
        };
        let is_plausible = has_core || part.hardware.is_none();
        is_plausible
            && !super::permit(name, &mut part, Target::CALLER)
                .is_err_and(|error| !crate::diagnose::is_denial(error.errno))
    };
    generic_names(1).filter(exists).chain(pmu_names(&pmus)).chain(tracepoint_names(SYS)).collect()
}
