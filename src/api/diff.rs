//! Comparing two profiles.

use std::fmt;
use std::io::Write;
use std::path::Path;

use super::output::Output;
use super::snapshot::Snapshot;
use crate::analysis::compare::{self, Comparison};
use crate::analysis::data::ProfileData;
use crate::error::{Context, Error, Result};
use crate::report::profile::ProfileFormat;
use crate::sys::os::stack::on_large_stack;
use crate::{event, report};

/// What grew and shrank from one profile to another, across rebuilds. It displays as a text report.
///
/// ```no_run
/// use perfcore::{Diff, Snapshot};
///
/// let diff = Diff::between(&Snapshot::read("before.pb.gz")?, &Snapshot::read("after.pb.gz")?)?;
/// assert!(diff.comparisons[0].total.growth() <= 0.0, "{diff}");
/// # Ok::<(), perfcore::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diff {
    /// One for each measure that both profiles have, and at least one.
    pub comparisons: Vec<Comparison>,
    /// What may make either profile incomplete.
    pub caveats: Vec<String>,
}

fn event_names(data: &ProfileData) -> String {
    let names = data.events.iter().map(|event| match event.is_time {
        true => format!("{} (in time)", event.name),
        false => event.name.clone(),
    });
    report::text::printable(&names.collect::<Vec<String>>().join(", "))
}

impl Diff {
    /// It is an error if they have no event in common.
    pub fn between(Snapshot(before): &Snapshot, Snapshot(after): &Snapshot) -> Result<Self> {
        let comparisons = compare::compare(before, after, event::usual_spelling);
        if comparisons.is_empty() {
            return Err(Error::invalid(format!(
                "the profiles have nothing in common: one has {}, and the other {}",
                event_names(before),
                event_names(after)
            )));
        }
        let earlier = before.caveats();
        let later = after.caveats();
        let mut caveats = Vec::new();
        if event_names(before) != event_names(after) {
            caveats.push(
                "The profiles have different events. Only those of both are compared.".into(),
            );
        }
        for caveat in &earlier {
            caveats.push(format!(
                "{}: {caveat}",
                if later.contains(caveat) { "Both" } else { "Before" }
            ));
        }
        let only_later = later.iter().filter(|caveat| !earlier.contains(caveat));
        caveats.extend(only_later.map(|caveat| format!("After: {caveat}")));
        Ok(Self { comparisons, caveats })
    }

    /// Writes their comparison to a `.txt` file, or to an `.html` page with a differential flame graph.
    pub fn write(before: &Snapshot, after: &Snapshot, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let diff = Self::between(before, after)?;
        let is_page = match ProfileFormat::of_path(path) {
            Some(ProfileFormat::Html) => true,
            Some(ProfileFormat::Text | ProfileFormat::FullText) => false,
            _ => {
                return Err(Error::invalid(format!("the name {path:?} must end in .txt or .html")));
            }
        };
        let measures = compare::shared_measures(&before.0, &after.0, event::usual_spelling);
        let content = |out: &mut dyn Write| match is_page {
            true => {
                report::page::write_comparison([&before.0, &after.0], &measures, &diff.caveats, out)
            }
            false => write!(out, "{diff}"),
        };
        let mut output = Output::open(path)?;
        on_large_stack(|| output.prepare_with(&content)).context("map a stack")??;
        output.finish()
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&report::diff::text(&self.comparisons, &self.caveats))
    }
}
