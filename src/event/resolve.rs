//! Looks up what a written event names.

use once_cell::unsync::OnceCell;
use perf_event_open_sys::bindings as abi;

use super::modifiers::Modifiers;
use super::names::{self, Encoding};
use super::pmu::{self, Pmu};
use super::syntax::{Term, Written, error_at, number};
use super::tracepoint::{self, Tracepoint};
use super::{Coverage, Event, Part, catalogue};
use crate::error::{Error, Result};
use crate::sys::perf::event::new_attr;
use crate::sys::perf::libpfm;
use crate::sys::proc::sysfs::SysFs;

type Terms<'a> = [Term<'a>];

pub struct Resolver<'a> {
    sysfs: SysFs<'a>,
    pmus: OnceCell<Vec<Pmu<'a>>>,
}

fn new_event(name: &str) -> Event {
    Event {
        name: name.into(),
        alias: None,
        parts: Vec::new(),
        group: None,
        scale: 1.0,
        unit: String::new(),
        is_level: false,
        is_weak: false,
        is_optional: false,
        is_retirement_latency: false,
        time: None,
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
        native_config: None,
        topdown: None,
    }
}

fn unknown(what: &str, typed: &str, nearest: Option<String>) -> Error {
    let hint = nearest.map(|nearest| format!(". The nearest is \"{nearest}\"")).unwrap_or_default();
    Error::new(libc::ENOENT, format!("unknown {what} \"{typed:.80}\"{hint}"))
}

/// "ADDRESS[/LENGTH]" and perhaps some of "rwx". Also returns the words that are modifiers.
#[inline(never)]
fn breakpoint<'a>(words: &[&'a str]) -> Option<(Part, Vec<&'a str>)> {
    let (place, rest) = words.split_first()?;
    let mut pieces = place.splitn(2, '/');
    let address = pieces.next()?;
    let length = pieces.next();
    let mut modifiers = rest.to_vec();
    let mut access = "rw".to_owned();
    if let Some(word) = modifiers.first_mut() {
        // Modifiers may follow with no colon. As capitals, R and W are then modifiers too.
        let is_all_access = word.chars().all(|letter| "rwxRWX".contains(letter));
        let after = if is_all_access { "" } else { word.trim_start_matches(['r', 'w', 'x']) };
        if after.len() < word.len() {
            access = word[..word.len() - after.len()].to_ascii_lowercase();
            *word = after;
        }
    }
    let bits =
        [('r', abi::HW_BREAKPOINT_R), ('w', abi::HW_BREAKPOINT_W), ('x', abi::HW_BREAKPOINT_X)];
    let mut part = plain_part(abi::PERF_TYPE_BREAKPOINT, 0);
    part.attr.bp_type =
        bits.iter().filter(|(letter, _)| access.contains(*letter)).map(|(_, bit)| bit).sum();
    let is_long = part.attr.bp_type == abi::HW_BREAKPOINT_X && cfg!(target_arch = "x86_64");
    part.attr.bp_addr = number(address)?;
    part.attr.bp_len = length.map_or(Some(if is_long { 8 } else { 4 }), number)?;
    Some((part, modifiers))
}

/// An event of one part, with its terms applied.
#[inline(never)]
fn event_of(name: &str, part: Part, pmu: Option<&Pmu<'_>>, terms: &Terms<'_>) -> Result<Event> {
    let mut event = new_event(name);
    add_part(&mut event, part, pmu, terms)?;
    Ok(event)
}

impl<'a> Resolver<'a> {
    pub fn new(sysfs: SysFs<'a>) -> Self {
        Self { sysfs, pmus: OnceCell::new() }
    }

    #[inline(never)]
    fn pmus(&self) -> &[Pmu<'a>] {
        self.pmus.get_or_init(|| Pmu::all(self.sysfs))
    }

    /// More than one only for a pattern of tracepoints.
    pub fn resolve(&self, written: &Written<'_>) -> Result<Vec<Event>> {
        let (mut events, own_modifiers) = self.identify(written)?;
        let of_group = written.group.map(|braces| braces.modifiers);
        let modifiers =
            Modifiers::parse(own_modifiers.into_iter().chain(of_group)).map_err(|letter| {
                error_at(written.position, &format!("unknown modifier '{letter}' on the event"))
            })?;
        for event in &mut events {
            event.group = written.group.map(|braces| braces.number);
            modifiers.apply(event).map_err(|problem| error_at(written.position, problem))?;
        }
        Ok(events)
    }

    /// Also returns the words that are modifiers.
    /// What this calls is kept out of line, as their frames together would fill a small stack.
    fn identify<'w>(&self, written: &Written<'w>) -> Result<(Vec<Event>, Vec<&'w str>)> {
        let words = &written.words[..];
        let terms = written.terms.as_deref().unwrap_or_default();
        if words[0].eq_ignore_ascii_case("mem") && written.words_before_terms > 1 {
            let (part, modifiers) = breakpoint(&words[1..])
                .ok_or_else(|| error_at(written.position, "expected mem:ADDRESS[/LENGTH][:rwx]"))?;
            return Ok((vec![event_of(written.text, part, None, terms)?], modifiers));
        }
        if let [kind, config, modifiers @ ..] = words
            && let Some((kind, config)) =
                number(kind).and_then(|kind| kind.try_into().ok()).zip(number(config))
        {
            return Ok((
                vec![self.numbered(written.text, kind, config, terms)?],
                modifiers.to_vec(),
            ));
        }
        if written.terms.is_none() || written.words_before_terms == 1 {
            if let Some(event) = self.named(written.text, words[0], written.terms.as_deref())? {
                return Ok((vec![event], words[1..].to_vec()));
            } else if written.terms.is_some() {
                let known = self.pmus().iter().map(|pmu| pmu.name.clone());
                return Err(unknown("PMU", words[0], catalogue::nearest(words[0], known)));
            }
        }
        let tracepoints = words.get(1).map(|name| tracepoint::find(self.sysfs, words[0], name));
        if let Some(Some(found @ [_, ..])) = tracepoints.as_ref().map(Option::as_deref) {
            let event = |Tracepoint { name, id }: &Tracepoint| {
                event_of(name, plain_part(abi::PERF_TYPE_TRACEPOINT, *id), None, terms)
            };
            return Ok((found.iter().map(event).collect::<Result<_>>()?, words[2..].to_vec()));
        }
        let ends_in_modifiers = words.len() > 1 && Modifiers::parse(words.last().copied()).is_ok();
        let name = &words[..words.len() - usize::from(ends_in_modifiers)];
        let vendor = [words, name]
            .into_iter()
            .find_map(|name| Some((self.vendor(&name.join(":"))?, name.len())));
        match (vendor, tracepoints) {
            (Some((part, used)), _) => {
                Ok((vec![event_of(written.text, part, None, terms)?], words[used..].to_vec()))
            }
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
                catalogue::nearest_event(&name.join(":"), self.sysfs, self.pmus()),
            )),
        }
    }

    /// "TYPE:CONFIG", with the numbers of `perf_event_attr`.
    #[inline(never)]
    fn numbered(&self, text: &str, kind: u32, config: u64, terms: &Terms<'_>) -> Result<Event> {
        let pmu = self.pmus().iter().find(|pmu| pmu.kind == kind);
        let mut part = pmu.map_or_else(|| plain_part(kind, 0), Pmu::part);
        part.attr.config = config;
        event_of(text, part, pmu, terms)
    }

    #[inline(never)]
    fn vendor(&self, name: &str) -> Option<Part> {
        let attr = libpfm::encode(name)?;
        let pmu = self.pmus().iter().find(|pmu| pmu.kind == attr.type_);
        let mut part = pmu.map_or_else(|| plain_part(attr.type_, 0), Pmu::part);
        part.attr.config = attr.config;
        part.attr.config1 = attr.config1;
        part.attr.config2 = attr.config2;
        part.attr.set_exclude_user(attr.exclude_user());
        part.attr.set_exclude_kernel(attr.exclude_kernel());
        Some(part)
    }

    /// A generic event, a PMU with terms, or an event of any PMU that has it.
    #[inline(never)]
    fn named(&self, text: &str, name: &str, terms: Option<&Terms<'_>>) -> Result<Option<Event>> {
        let mut event = new_event(text);
        let given = terms.unwrap_or_default();
        if let Some(&(_, time)) =
            names::TIMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        {
            let dummy = plain_part(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
            event = Event {
                time: Some(time),
                unit: "ns".into(),
                ..event_of(text, dummy, None, given)?
            };
        } else if let Some(Encoding { kind, config }) = names::find(name) {
            let plain = plain_part(kind, config);
            let cores = plain.hardware.map(|_| {
                self.pmus().iter().filter(|pmu| matches!(pmu.coverage, Coverage::Cores(_)))
            });
            for core in cores.into_iter().flatten() {
                add_part(&mut event, core.generic_part(kind, config), Some(core), given)?;
            }
            if event.parts.is_empty() {
                add_part(&mut event, plain, None, given)?;
            }
        } else if let Some(pmus @ [_, ..]) = terms.map(|_| self.pmus_called(name)).as_deref() {
            add_parts(&mut event, pmus, given)?;
        } else {
            let pmus: Vec<_> = self.pmus().iter().filter(|pmu| pmu.alias(name).is_some()).collect();
            add_parts(&mut event, &pmus, &[&[Term { name, value: None }], given].concat())?;
        }
        Ok(Some(event).filter(|event| !event.parts.is_empty()))
    }

    /// A PMU of that very name comes before those of a family.
    fn pmus_called(&self, name: &str) -> Vec<&Pmu<'a>> {
        let is_exact = |pmu: &&Pmu<'_>| {
            [&pmu.name, pmu.name.trim_start_matches("uncore_")]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        match self.pmus().iter().find(is_exact) {
            Some(exact) => vec![exact],
            None => self.pmus().iter().filter(|pmu| pmu.is_called(name)).collect(),
        }
    }
}

/// Adds a part for each of the PMUs that know the terms. At least one must.
fn add_parts(event: &mut Event, pmus: &[&Pmu<'_>], terms: &Terms<'_>) -> Result<()> {
    // Efficiency cores have top-down events too, but no `slots` to set them against.
    let is_topdown =
        terms.iter().any(|term| term.name.to_ascii_lowercase().starts_with("topdown-"));
    let needs_slots = is_topdown && pmus.iter().any(|pmu| pmu.has_topdown_slots());
    let mut outcome = Ok(());
    for pmu in pmus.iter().filter(|pmu| !needs_slots || pmu.has_topdown_slots()) {
        match add_part(event, pmu.part(), Some(pmu), terms) {
            Err(error) if error.errno.0 == libc::ENOENT => outcome = outcome.and(Err(error)),
            added => added?,
        }
    }
    if event.parts.is_empty() { outcome } else { Ok(()) }
}

/// These only say how perf itself shows or records an event.
fn is_for_perf_alone(term: &str) -> bool {
    term.starts_with('@')
        || ["metric-id", "percore"].iter().any(|known| known.eq_ignore_ascii_case(term))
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
    for &Term { name, value } in terms {
        // To perf, a term with no value and one with the value 1 are the same.
        let is_flag = value.is_none_or(|value| number(value) == Some(1));
        let is_format = pmu.is_some_and(|pmu| pmu.format(name).is_some());
        let bare = pmu.filter(|_| is_flag && !is_format);
        if let Some((pmu, alias)) = bare.and_then(|pmu| Some((pmu, pmu.alias(name)?))) {
            settings
                .extend(pmu::alias_terms(&alias.terms).map(|(name, value)| (name.into(), value)));
            event.scale = alias.scale;
            event.unit = alias.unit;
            event.is_level = alias.is_level;
            event.alias = Some(name.to_ascii_lowercase());
            if alias.is_per_package {
                part.coverage = pmu.one_cpu_per_package();
            }
        } else if let Some((pmu, Encoding { kind, config })) = bare
            .filter(|pmu| pmu.is_core)
            .zip(names::find(name).filter(|found| found.kind != abi::PERF_TYPE_SOFTWARE))
        {
            part = pmu.generic_part(kind, config);
        } else if let Some(config) = names::raw(name).filter(|_| is_flag && !is_format) {
            explicit.insert(0, ("config".to_owned(), Some(config)));
        } else if is_for_perf_alone(name) {
        } else if name.eq_ignore_ascii_case("name")
            && let Some(label) = value
        {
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
    part.topdown = pmu.and_then(|pmu| pmu.topdown_role(&part.attr, event.alias.as_deref()));
    if super::is_clock(&part.attr) && event.unit.is_empty() {
        event.unit = "ns".into();
    }
    event.parts.push(part);
    Ok(())
}
