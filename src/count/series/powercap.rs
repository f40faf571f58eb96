//! Energy from powercap, where the power PMU is not permitted. Its counters wrap, and no kernel timer
//! reads them, so a thread does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::merge::{TickQueue, TickTimes, WaitingTicks};
use super::{Feed, Ticks};
use crate::error::{Context, Error, Result};
use crate::event::Event;
use crate::sys::os::clock;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::lock::{Condvar, Mutex};
use crate::sys::os::spawn::{self, JoinHandle};
use crate::sys::perf::event_clock::EventClock;
use crate::sys::proc::sysfs::SysFs;
use crate::sys::{Errno, SysResult};

pub const JOULES_PER_COUNT: f64 = 1e-6;
/// The smallest range in use, 65 kJ, lasts over a minute at a kilowatt.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const MOST_WAITING_TICKS: usize = 1500;
/// Each event of the power PMU, and how the names of its zones start.
const DOMAINS: [(&str, &str); 5] = [
    ("energy-pkg", "package-"),
    ("energy-cores", "core"),
    ("energy-gpu", "uncore"),
    ("energy-ram", "dram"),
    ("energy-psys", "psys"),
];

struct Zone {
    path: String,
    range: u64,
    last: u64,
}

/// The zones that one event adds up.
struct Meter {
    zones: Vec<Zone>,
    microjoules: u64,
}

pub struct Meters {
    root: String,
    events: Vec<Meter>,
}

fn number(sysfs: SysFs<'_>, path: &str) -> SysResult<u64> {
    sysfs.read(path)?.parse().map_err(|_| Errno(libc::EIO))
}

impl Meters {
    /// `None` unless every event is an energy that can be read this way.
    pub fn find(sysfs: SysFs<'_>, events: &[Event]) -> Option<Self> {
        let zones_of = |event: &Event| {
            let (_, prefix) =
                DOMAINS.iter().find(|(alias, _)| event.alias.as_deref() == Some(alias))?;
            // "intel-rapl-mmio" shows the same packages again.
            let directories = sysfs
                .list("class/powercap")
                .into_iter()
                .filter(|name| name.starts_with("intel-rapl:"));
            let matching =
                directories.map(|name| format!("class/powercap/{name}")).filter(|zone| {
                    sysfs.read(&format!("{zone}/name")).is_ok_and(|name| name.starts_with(prefix))
                });
            let zone = |directory: String| {
                let path = format!("{directory}/energy_uj");
                Some(Zone {
                    range: number(sysfs, &format!("{directory}/max_energy_range_uj")).ok()?,
                    last: number(sysfs, &path).ok()?,
                    path,
                })
            };
            let zones = matching.map(zone).collect::<Option<Vec<Zone>>>()?;
            (!zones.is_empty()).then_some(Meter { zones, microjoules: 0 })
        };
        Some(Self {
            root: sysfs.0.into(),
            events: events.iter().map(zones_of).collect::<Option<_>>()?,
        })
    }

    fn update(&mut self) -> SysResult<()> {
        for Meter { zones, microjoules } in &mut self.events {
            for zone in zones {
                let now = number(SysFs(&self.root), &zone.path)?;
                *microjoules += if now >= zone.last {
                    now - zone.last
                } else {
                    zone.range.saturating_sub(zone.last) + now
                };
                zone.last = now;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Readings {
    ticks: WaitingTicks,
    lost: u64,
    failure: Option<Error>,
    is_closed: bool,
}

#[derive(Default)]
struct SharedReadings {
    readings: Mutex<Readings>,
    changed: Condvar,
}

struct Poller {
    shared: Arc<SharedReadings>,
    thread: Option<JoinHandle>,
    epoch: Epoch,
}

fn poll(
    mut meters: Meters,
    interval: Duration,
    SharedReadings { readings, changed }: &SharedReadings,
) {
    let clock = EventClock::new();
    let mut readings = readings.lock();
    let mut due = Instant::now() + interval;
    while !readings.is_closed && readings.failure.is_none() {
        let sleep = due.saturating_duration_since(Instant::now()).min(LONGEST_SLEEP);
        changed.wait_while_for(&mut readings, |readings| !readings.is_closed, sleep);
        readings.failure = meters.update().context("read powercap").err();
        if let Some(late) =
            Instant::now().checked_duration_since(due).filter(|_| readings.failure.is_none())
        {
            let missed = (late.as_nanos() / interval.as_nanos()) as u32;
            let is_full = readings.ticks.len() >= MOST_WAITING_TICKS;
            due += interval * (missed + 1);
            readings.lost += u64::from(missed) + u64::from(is_full);
            if !is_full {
                let times = TickTimes { time: clock.now_ns(), ..TickTimes::default() };
                let counts: Vec<u64> =
                    meters.events.iter().map(|meter| meter.microjoules).collect();
                readings.ticks.push(times, &counts);
            }
        }
        changed.notify_all();
    }
}

pub fn open(meters: Meters, interval_ns: u64) -> Result<Feed> {
    let members = vec![(0..meters.events.len()).collect()];
    let epoch = Epoch::current().context("map memory")?;
    let shared = Arc::new(SharedReadings::default());
    let for_thread = shared.clone();
    let thread = spawn::spawn(c"perfcore-energy", move || {
        poll(meters, Duration::from_nanos(interval_ns), &for_thread)
    });
    Ok(Feed {
        members,
        stagger: 0,
        began: clock::now_ns(libc::CLOCK_MONOTONIC),
        ticks: Box::new(Poller { shared, thread: Some(thread.context("start a thread")?), epoch }),
    })
}

impl Ticks for Poller {
    fn refill(&mut self, queues: &mut [TickQueue]) -> Result<u64> {
        let mut readings = self.shared.readings.lock();
        if queues[0].waiting.is_empty() {
            std::mem::swap(&mut queues[0].waiting, &mut readings.ticks);
        }
        readings
            .failure
            .clone()
            .filter(|_| queues[0].waiting.is_empty())
            .map_or(Ok(readings.lost), Err)
    }

    fn wait(&mut self, timeout_ms: i32) -> Result<bool> {
        let timeout = u64::try_from(timeout_ms).map_or(LONGEST_SLEEP, Duration::from_millis);
        self.shared.changed.wait_while_for(
            &mut self.shared.readings.lock(),
            |readings| readings.ticks.is_empty() && readings.failure.is_none(),
            timeout,
        );
        Ok(true)
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        if self.epoch.is_current() {
            self.shared.readings.lock().is_closed = true;
            self.shared.changed.notify_all();
            self.thread.take().into_iter().for_each(JoinHandle::join);
        } else {
            std::mem::forget(self.thread.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::parse_with;
    use crate::sys::proc::sysfs::MadeUp;

    #[test]
    fn totals_add_the_packages_and_survive_wraps() {
        const RANGE: u64 = 262_143_328_850;
        let tree = MadeUp::new(
            "@power/type 23\n@power/cpumask 0,16\n@power/format/event config:0-7\n@power/events/energy-pkg event=0x02\n@power/events/energy-ram event=0x03\n@power/events/energy-gpu event=0x04",
        );
        let zones = [
            ("intel-rapl:0", "package-0"),
            ("intel-rapl:1", "package-1"),
            ("intel-rapl:0:0", "dram"),
            ("intel-rapl-mmio:0", "package-0"),
        ];
        let set_all = |energy: u64| {
            for (zone, name) in zones {
                let zone = format!("class/powercap/{zone}");
                tree.write(&format!(
                    "{zone}/name {name}\n{zone}/max_energy_range_uj {RANGE}\n{zone}/energy_uj {}",
                    energy % RANGE
                ));
            }
        };
        set_all(RANGE - 5);
        let find =
            |text: &str| Meters::find(tree.sysfs(), &parse_with(tree.sysfs(), text).unwrap());
        assert!(find("energy-gpu").is_none() && find("energy-pkg,cs").is_none());
        let mut meters = find("power/energy-pkg/,ENERGY-RAM").unwrap();
        for step in 1..=10 {
            set_all(RANGE - 5 + step * (RANGE / 3));
            meters.update().unwrap();
            assert_eq!(
                [meters.events[0].microjoules, meters.events[1].microjoules],
                [2 * step * (RANGE / 3), step * (RANGE / 3)]
            );
        }
    }
}
