//! The PMUs that sysfs describes: their terms and their named events.

use perf_event_open_sys::bindings as abi;

use super::syntax::number;
use super::{Coverage, Part, Topdown, names};
use crate::sys::perf::event::{Attr, new_attr};
use crate::sys::proc::cpus::{self, CpuSet};
use crate::sys::proc::sysfs::SysFs;
use crate::sys::text::matches_glob;

const DEVICES: &str = "bus/event_source/devices";
/// PMUs that can count any number of events at once.
const UNLIMITED: [&str; 6] = ["software", "tracepoint", "breakpoint", "msr", "kprobe", "uprobe"];

#[derive(Clone)]
pub struct Pmu<'a> {
    sysfs: SysFs<'a>,
    pub name: String,
    pub kind: u32,
    pub is_core: bool,
    pub coverage: Coverage,
}

pub struct Alias {
    pub terms: String,
    pub scale: f64,
    pub unit: String,
    pub is_level: bool,
    pub is_per_package: bool,
}

impl<'a> Pmu<'a> {
    pub fn all(sysfs: SysFs<'a>) -> Vec<Self> {
        let mut pmus: Vec<Self> =
            sysfs.list(DEVICES).into_iter().filter_map(|name| Self::load(sysfs, name)).collect();
        if pmus.iter().filter(|pmu| pmu.is_core).count() == 1 {
            pmus.iter_mut().filter(|pmu| pmu.is_core).for_each(|pmu| pmu.coverage = Coverage::All);
        }
        pmus
    }

    fn load(sysfs: SysFs<'a>, name: String) -> Option<Self> {
        let mut pmu =
            Self { sysfs, kind: 0, is_core: name == "cpu", coverage: Coverage::All, name };
        pmu.kind = pmu.read("type")?.parse().ok()?;
        if let Some(cpus) = pmu.read("cpus") {
            pmu.is_core = true;
            pmu.coverage = Coverage::Cores(cpus::parse(&cpus)?);
        } else if let Some(cpus) = pmu.read("cpumask") {
            pmu.coverage = Coverage::Packages(cpus::parse(&cpus)?);
        }
        Some(pmu)
    }

    pub fn read(&self, file: &str) -> Option<String> {
        self.sysfs.read(&format!("{DEVICES}/{}/{file}", self.name)).ok()
    }

    fn files(&self, directory: &str) -> Vec<String> {
        self.sysfs.list(&format!("{DEVICES}/{}/{directory}", self.name))
    }

    /// Whether `typed` is its name, a pattern for it, or the name of its family: "imc" for
    /// "uncore_imc_0", and "cpu" for both kinds of core of an Intel hybrid CPU.
    pub fn is_called(&self, typed: &str) -> bool {
        let bare = |name: &str| name.to_ascii_lowercase().trim_start_matches("uncore_").to_owned();
        let typed = bare(typed);
        let is_match = |name: String| {
            let name = bare(&name);
            name.strip_prefix(&typed).is_some_and(is_instance_suffix)
                || matches_glob(&typed, &name)
                // A pattern may also leave out the suffix.
                || name.rsplit_once('_').is_some_and(|(family, number)| {
                    is_instance_suffix(number) && matches_glob(&typed, family)
                })
        };
        (typed == "cpu" && self.is_core && self.name.starts_with("cpu_"))
            || is_match(self.name.clone())
            || (!UNLIMITED.contains(&self.name.as_str())
                && self.read("alias").is_some_and(is_match))
    }

    /// The config of an event that sysfs names.
    fn config_of(&self, name: &str) -> Option<u64> {
        let mut attr = new_attr(self.kind, 0);
        for (term, value) in alias_terms(&self.read(&format!("events/{name}"))?) {
            match config_field(&mut attr, term) {
                Some(field) => *field = value?,
                None => deposit(&mut attr, &self.format(term)?, value?).ok()?,
            }
        }
        Some(attr.config)
    }

    /// Some of Intel's CPUs give a load's source only in a group behind another event. This is its config.
    pub fn auxiliary_for_loads(&self, attr: &Attr) -> Option<u64> {
        // The kernel knows a load by its event and its unit mask.
        let is_load =
            attr.type_ == self.kind && self.config_of("mem-loads")? == attr.config & 0xffff;
        self.config_of("mem-loads-aux").filter(|_| is_load)
    }

    pub fn has_topdown_slots(&self) -> bool {
        self.is_core && self.config_of("slots").is_some()
    }

    /// What an event of this PMU, which sysfs may call `alias`, has to do with top-down metrics.
    pub fn topdown_role(&self, attr: &Attr, alias: Option<&str>) -> Option<Topdown> {
        // The kernel gives the metrics event 0, and the unit masks from 0x80.
        let has_metric_code = attr.config & !0x700 == 0x8000;
        if !self.is_core || attr.type_ != self.kind {
            return None;
        }
        let slots_config = self.config_of("slots")?;
        if attr.config == slots_config {
            return Some(Topdown::Slots);
        }
        let is_metric = has_metric_code || alias.is_some_and(|alias| alias.starts_with("topdown-"));
        is_metric.then_some(Topdown::Metric { slots_config })
    }

    pub fn part(&self) -> Part {
        let hardware = (!UNLIMITED.contains(&self.name.as_str())).then_some(self.kind);
        Part {
            attr: new_attr(self.kind, 0),
            coverage: self.coverage.clone(),
            hardware,
            most_precise: false,
            native_config: None,
            topdown: None,
        }
    }

    /// An event of the generic hardware or cache type, on this kind of core.
    pub fn generic_part(&self, kind: u32, config: u64) -> Part {
        let mut part = self.part();
        part.attr.config = config;
        if kind != abi::PERF_TYPE_RAW {
            part.attr.type_ = kind;
            if self.coverage != Coverage::All {
                part.attr.config |= u64::from(self.kind) << abi::PERF_PMU_TYPE_SHIFT;
                part.native_config =
                    names::in_sysfs(kind, config).find_map(|name| self.config_of(name));
            }
        }
        part
    }

    pub fn alias_names(&self) -> Vec<String> {
        let details = [".scale", ".unit", ".snapshot", ".per-pkg"];
        self.files("events")
            .into_iter()
            .filter(|file| !details.iter().any(|detail| file.ends_with(detail)))
            .collect()
    }

    pub fn term_names(&self) -> Vec<String> {
        self.files("format")
    }

    pub fn alias(&self, typed: &str) -> Option<Alias> {
        let name = self.alias_names().into_iter().find(|name| name.eq_ignore_ascii_case(typed))?;
        let detail = |suffix: &str| self.read(&format!("events/{name}{suffix}"));
        Some(Alias {
            terms: detail("")?,
            scale: detail(".scale").map_or(Some(1.0), |scale| scale.parse().ok())?,
            unit: detail(".unit").unwrap_or_default(),
            is_level: detail(".snapshot").is_some_and(|value| value != "0"),
            is_per_package: detail(".per-pkg").is_some_and(|value| value != "0"),
        })
    }

    /// Such as "config:0-7,32-35".
    pub fn format(&self, typed: &str) -> Option<String> {
        let name = self.term_names().into_iter().find(|name| name.eq_ignore_ascii_case(typed))?;
        self.read(&format!("format/{name}"))
    }

    /// The first CPU of each die among those that it covers.
    pub fn one_cpu_per_package(&self) -> Coverage {
        let all = match &self.coverage {
            Coverage::All => &self.sysfs.cpus("online").unwrap_or_default(),
            Coverage::Cores(cpus) | Coverage::Packages(cpus) => cpus,
        };
        let mut seen = std::collections::HashSet::new();
        let place = |cpu: u32| {
            ["physical_package_id", "die_id"].map(|file| {
                self.sysfs.read(&format!("devices/system/cpu/cpu{cpu}/topology/{file}")).ok()
            })
        };
        Coverage::Packages(
            all.iter().copied().filter(|&cpu| seen.insert(place(cpu))).collect::<CpuSet>(),
        )
    }
}

/// Whether it tells PMUs of one family apart: nothing, a number, or an address in hexadecimal.
fn is_instance_suffix(suffix: &str) -> bool {
    let digits = suffix.strip_prefix('_').unwrap_or(suffix);
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    let is_address = digits.len() > 2 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    suffix.is_empty() || is_number || is_address
}

pub fn config_field<'a>(attr: &'a mut Attr, name: &str) -> Option<&'a mut u64> {
    match name {
        "config" => Some(&mut attr.config),
        "config1" => Some(&mut attr.config1),
        "config2" => Some(&mut attr.config2),
        "config3" => Some(&mut attr.config3),
        "config4" => Some(&mut attr.config4),
        _ => None,
    }
}

/// Spreads `value` over the bits that `format` lists, lowest first. Fails with the reason.
pub fn deposit(attr: &mut Attr, format: &str, mut value: u64) -> Result<(), String> {
    let malformed = || format!("has the unknown format \"{format:.40}\"");
    let (name, bits) = format.split_once(':').ok_or_else(malformed)?;
    let bits = cpus::parse(bits)
        .filter(|bits| bits.last().is_some_and(|&last| last < 64))
        .ok_or_else(malformed)?;
    let field = config_field(attr, name).ok_or_else(malformed)?;
    for bit in &bits {
        *field = *field & !(1 << bit) | (value & 1) << bit;
        value >>= 1;
    }
    if value == 0 {
        Ok(())
    } else {
        Err(format!("can be at most {:#x}", u64::MAX >> (64 - bits.len())))
    }
}

/// The terms of an alias. `None` is a value that the user must supply.
pub fn alias_terms(terms: &str) -> impl Iterator<Item = (&str, Option<u64>)> {
    let terms = terms.split(',').map(str::trim).filter(|term| !term.is_empty());
    terms.map(|term| {
        term.split_once('=').map_or((term, Some(1)), |(name, value)| (name, number(value)))
    })
}
