//! A guard's faults in sentences.

use super::text::printable;
use crate::guard::Total;
use crate::profile::findings::{Findings, USER_ONLY};

const MOST_CALLERS: usize = 8;

fn faults(count: u64, kind: &str) -> String {
    format!("{count} {kind}fault{}", if count == 1 { "" } else { "s" })
}

pub fn text(findings: &Findings<'_>, total: Total, has_locations: bool) -> String {
    let (mut lines, recorded) = (Vec::new(), findings.totals().iter().sum::<u64>());
    let callers = |stack: u32| {
        let blame = findings.blame(stack);
        let outer = findings
            .lines(stack)
            .skip_while(move |&line| !std::ptr::eq(line, blame.caller.unwrap_or(blame.line)));
        outer.skip(1).take(MOST_CALLERS).collect::<Vec<_>>()
    };
    let rows = findings.ranked(|site| {
        Some((
            findings.blame(site.stack),
            findings.area_label(site.area?, false),
            site.kind,
            callers(site.stack),
        ))
    });
    for ((blame, touched, kind, callers), counts) in rows {
        let kind = format!("{} ", findings.tally.kinds[kind as usize].name);
        lines.push(format!(
            "{} in {}, touching {touched}",
            faults(counts.iter().sum(), &kind),
            blame.label()
        ));
        lines.extend(callers.iter().map(|line| format!("    from {}", line.label())));
    }
    match total.faults.saturating_sub(recorded) {
        0 if recorded == 0 => lines.push("No faults.".into()),
        0 => {}
        missing if has_locations => lines.push(format!("{} without a record, for want of room. Take them more often, or raise the guard's capacity.", faults(missing, "more "))),
        missing => lines.push(format!("{}, at unknown places: this guard cannot sample. perfcore_diagnose says why.", faults(missing, ""))),
    }
    lines.extend(total.is_at_least.then(|| {
        "The open block has filled the ring. Its further faults are counted when it is left.".into()
    }));
    lines.extend(findings.user_only.then(|| USER_ONLY.into()));
    lines.iter().map(|line| printable(line) + "\n").collect()
}
