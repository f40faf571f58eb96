//! `perfcore diff`

use perfcore::{Change, Diff, Snapshot};

use crate::arguments::{self, Allowance};
use crate::outcome::{Exit, Outcome, print, say};

const GREW_CODE: i32 = 1;

fn exceeds(total: &Change, allowance: Allowance) -> bool {
    match allowance {
        Allowance::Amount(amount) => total.growth() > amount,
        Allowance::Percent(percent) => total.growth() * 100.0 > total.before * percent,
    }
}

pub fn run(arguments: arguments::Diff) -> Outcome {
    let before = Snapshot::read(&arguments.before)?;
    let after = Snapshot::read(&arguments.after)?;
    let diff = Diff::between(&before, &after)?;
    for path in &arguments.outputs {
        Diff::write(&before, &after, path)?;
    }
    let mut exit = print(&diff.to_string())?;
    let Some(allowance) = arguments.fail_above else { return Ok(exit) };
    let allowed = match allowance {
        Allowance::Amount(amount) => amount.to_string(),
        Allowance::Percent(percent) => format!("{percent}%"),
    };
    for comparison in
        diff.comparisons.iter().filter(|comparison| exceeds(&comparison.total, allowance))
    {
        say(&format!("{} grew by more than {allowed}", comparison.total.name.escape_debug()));
        exit = Exit::Code(GREW_CODE);
    }
    match after.missing_processes().first() {
        Some(sentence) if exit == Exit::SUCCESS && before.missing_processes().is_empty() => {
            Err(format!(
                "cannot tell whether it grew, as only the later profile lacks some work. {sentence}"
            )
            .into())
        }
        _ => Ok(exit),
    }
}
