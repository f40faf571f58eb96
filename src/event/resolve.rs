//! Looks up what a written event names.

use once_cell::unsync::OnceCell;
use perf_event_open_sys::bindings as abi;

use super::modifiers::Modifiers;
use super::pmu::{self, Pmu};
use super::syntax::{Written, error_at, number};
use super::{Coverage, Event, Part, catalogue, names, tracepoint};
use crate::error::{Error, Result};
use crate::sys::event::new_attr;
use crate::sys::libpfm;
use crate::sys::sysfs::SysFs;

type Terms<'a> = [(&'a str, Option<&'a str>)];

pub struct Resolver<'a> {
    sysfs: SysFs<'a>,
    pmus: OnceCell<Vec<Pmu<'a>>>,
}

fn new_event(name: &str, parts: Vec<Part>) -> Event {
    let unit = if parts.iter().any(|part| super::is_clock(&part.attr)) { "ns" } else { "" };
    Event {
        name: name.into(),
        alias: None,
        parts,
        group: None,
        scale: 1.0,
        unit: unit.into(),
        is_level: false,
        is_weak: false,
        is_retirement_latency: false,
    }
}

pub fn plain_part(kind: u32, config: u64) -> Part {
    let is_hardware =
        ![abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT, abi::PERF_TYPE_BREAKPOINT]
            .contains(&kind);
    Part {
        attr: new_attr(kind, config),
        coverage: Coverage::All,
        hardware: is_hardware.then_some(abi::PERF_TYPE_RAW),
        most_precise: false,
    }
}

fn unknown(what: &str, typed: &str, nearest: Option<String>) -> Error {
    let hint = nearest.map(|nearest| format!(". The nearest is \"{nearest}\"")).unwrap_or_default();
    Error::new(libc::ENOENT, format!("unknown {what} \"{typed:.80}\"{hint}"))
}

/// "ADDRESS[/LENGTH]" and perhaps some of "rwx". Returns how many words that was.
fn breakpoint(words: &[&str]) -> Option<(Part, usize)> {
    let (address, length) = words
        .first()?
        .split_once('/')
        .map_or((words[0], None), |(address, length)| (address, Some(length)));
    let access = words
        .get(1)
        .map(|word| word.to_ascii_lowercase())
        .filter(|word| word.chars().all(|letter| "rwx".contains(letter)));
    let bits =
        [('r', abi::HW_BREAKPOINT_R), ('w', abi::HW_BREAKPOINT_W), ('x', abi::HW_BREAKPOINT_X)];
    let mut part = plain_part(abi::PERF_TYPE_BREAKPOINT, 0);
    part.attr.bp_type = bits
        .iter()
        .filter(|(letter, _)| access.as_deref().unwrap_or("rw").contains(*letter))
        .map(|(_, bit)| bit)
        .sum();
    let is_long = part.attr.bp_type == abi::HW_BREAKPOINT_X && cfg!(target_arch = "x86_64");
    part.attr.bp_addr = number(address)?;
    part.attr.bp_len = length.map_or(Some(if is_long { 8 } else { 4 }), number)?;
    Some((part, 1 + usize::from(access.is_some())))
}

impl<'a> Resolver<'a> {
    pub fn new(sysfs: SysFs<'a>) -> Self {
        Self { sysfs, pmus: OnceCell::new() }
    }

    fn pmus(&self) -> &[Pmu<'a>] {
        self.pmus.get_or_init(|| Pmu::all(self.sysfs))
    }

    /// More than one only for a pattern of tracepoints.
    pub fn resolve(&self, written: &Written<'_>) -> Result<Vec<Event>> {
        let (mut events, used) = self.identify(written)?;
        let of_group = written.group.map(|(_, modifiers)| modifiers);
        let modifiers = Modifiers::parse(written.words[used..].iter().copied().chain(of_group))
            .map_err(|letter| {
                error_at(written.position, &format!("unknown modifier '{letter}' on the event"))
            })?;
        for event in &mut events {
            event.group = written.group.map(|(number, _)| number);
            modifiers.apply(event).map_err(|problem| error_at(written.position, problem))?;
        }
        Ok(events)
    }

    /// Also returns how many of the words are not modifiers.
    fn identify(&self, written: &Written<'_>) -> Result<(Vec<Event>, usize)> {
        let (words, terms) = (&written.words[..], written.terms.as_deref());
        if let (true, None) = (words[0].eq_ignore_ascii_case("mem"), terms) {
            let (part, used) = breakpoint(&words[1..])
                .ok_or_else(|| error_at(written.position, "expected mem:ADDRESS[/LENGTH][:rwx]"))?;
            return Ok((vec![new_event(written.text, vec![part])], 1 + used));
        }
        if let Some(event) = self.named(written.text, words[0], terms)? {
            return Ok((vec![event], 1));
        } else if terms.is_some() {
            return Err(unknown(
                "PMU",
                words[0],
                catalogue::nearest(words[0], self.pmus().iter().map(|pmu| pmu.name.clone())),
            ));
        }
        let tracepoints = words.get(1).map(|name| tracepoint::find(self.sysfs, words[0], name));
        if let Some(Some(found)) = tracepoints
            .as_ref()
            .filter(|found| found.as_ref().is_some_and(|found| !found.is_empty()))
        {
            let event = |(name, id): &(String, u64)| {
                new_event(name, vec![plain_part(abi::PERF_TYPE_TRACEPOINT, *id)])
            };
            return Ok((found.iter().map(event).collect(), 2));
        }
        let ends_in_modifiers = words.len() > 1 && Modifiers::parse(words.last().copied()).is_ok();
        let name = &words[..words.len() - usize::from(ends_in_modifiers)];
        let vendor = [words, name]
            .into_iter()
            .find_map(|name| Some((self.vendor(&name.join(":"))?, name.len())));
        match (vendor, tracepoints) {
            (Some((part, used)), _) => Ok((vec![new_event(written.text, vec![part])], used)),
            (None, Some(None)) if name.len() > 1 => Err(Error::new(
                libc::ENOENT,
                format!(
                    "unknown event \"{:.80}\". It may be a tracepoint, but {}",
                    written.text,
                    tracepoint::UNAVAILABLE
                ),
            )),
            (None, _) => Err(unknown(
                "event",
                written.text,
                Some(catalogue::nearest_event(&name.join(":"), self.sysfs, self.pmus())),
            )),
        }
    }

    fn vendor(&self, name: &str) -> Option<Part> {
        let attr = libpfm::encode(name)?;
        let pmu = self.pmus().iter().find(|pmu| pmu.kind == attr.type_);
        let mut part = pmu.map_or_else(|| plain_part(attr.type_, 0), Pmu::part);
        (part.attr.config, part.attr.config1, part.attr.config2) =
            (attr.config, attr.config1, attr.config2);
        part.attr.set_exclude_user(attr.exclude_user());
        part.attr.set_exclude_kernel(attr.exclude_kernel());
        Some(part)
    }

    /// A generic event, a PMU with terms, or an event of any PMU that has it.
    fn named(&self, text: &str, name: &str, terms: Option<&Terms<'_>>) -> Result<Option<Event>> {
        let mut event = new_event(text, Vec::new());
        let given = terms.unwrap_or_default();
        let is_pmu = |pmu: &&Pmu<'_>| terms.is_some() && pmu.is_called(name);
        if let Some((kind, config)) = names::find(name) {
            let plain = plain_part(kind, config);
            let cores = plain.hardware.map(|_| {
                self.pmus().iter().filter(|pmu| matches!(pmu.coverage, Coverage::Cores(_)))
            });
            for core in cores.into_iter().flatten() {
                add_part(&mut event, core.generic_part(kind, config), Some(core), given)?;
            }
            if event.parts.is_empty() {
                event.unit = new_event(text, vec![plain.clone()]).unit;
                add_part(&mut event, plain, None, given)?;
            }
        } else if self.pmus().iter().any(|pmu| is_pmu(&pmu)) {
            for pmu in self.pmus().iter().filter(is_pmu) {
                add_part(&mut event, pmu.part(), Some(pmu), given)?;
            }
        } else {
            for pmu in self.pmus().iter().filter(|pmu| pmu.alias(name).is_some()) {
                add_part(&mut event, pmu.part(), Some(pmu), &[&[(name, None)], given].concat())?;
            }
        }
        Ok(Some(event).filter(|event| !event.parts.is_empty()))
    }
}

/// Applies the terms to `part`: those of a named event first, so that the others override them.
fn add_part(
    event: &mut Event,
    mut part: Part,
    pmu: Option<&Pmu<'_>>,
    terms: &Terms<'_>,
) -> Result<()> {
    let mut settings: Vec<(String, Option<u64>)> = Vec::new();
    let mut explicit = Vec::new();
    for &(name, value) in terms {
        let bare = pmu.filter(|pmu| value.is_none() && pmu.format(name).is_none());
        if let Some((pmu, alias)) = bare.and_then(|pmu| Some((pmu, pmu.alias(name)?))) {
            settings
                .extend(pmu::alias_terms(&alias.terms).map(|(name, value)| (name.into(), value)));
            (event.scale, event.unit, event.is_level) = (alias.scale, alias.unit, alias.is_level);
            event.alias = Some(name.to_ascii_lowercase());
            if alias.is_per_package {
                part.coverage = pmu.one_cpu_per_package();
            }
        } else if let Some((pmu, (kind, config))) = bare
            .filter(|pmu| pmu.is_core)
            .zip(names::find(name).filter(|&(kind, _)| kind != abi::PERF_TYPE_SOFTWARE))
        {
            part = pmu.generic_part(kind, config);
        } else if let (true, Some(label)) = (name.eq_ignore_ascii_case("name"), value) {
            event.name = label.into();
        } else {
            let not_a_number = || {
                Error::invalid(format!("the term \"{name:.40}\" of {} needs a number", event.name))
            };
            explicit.push((
                name.to_ascii_lowercase(),
                Some(value.map_or(Some(1), number).ok_or_else(not_a_number)?),
            ));
        }
    }
    settings
        .retain(|(name, _)| !explicit.iter().any(|(other, _)| name.eq_ignore_ascii_case(other)));
    for (name, value) in settings.into_iter().chain(explicit) {
        let bad_term = |problem: String| {
            Error::invalid(format!("the term \"{name:.40}\" of {} {problem}", event.name))
        };
        let value = value.ok_or_else(|| bad_term("needs a value".into()))?;
        if let Some(field) = pmu::config_field(&mut part.attr, &name) {
            *field = value;
        } else if let Some(format) = pmu.and_then(|pmu| pmu.format(&name)) {
            pmu::deposit(&mut part.attr, &format, value).map_err(bad_term)?;
        } else if name == "period" || name == "freq" {
            part.attr.set_freq((name == "freq").into());
            part.attr.sample_period = value;
        } else {
            let of_pmu =
                pmu.into_iter().flat_map(|pmu| [pmu.term_names(), pmu.alias_names()].concat());
            let known = of_pmu.chain(["config", "period", "freq", "name"].map(String::from));
            return Err(unknown("term or event", &name, catalogue::nearest(&name, known)));
        }
    }
    event.parts.push(part);
    Ok(())
}
