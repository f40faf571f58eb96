//! The page-fault counter, counters, regions and series.
//!
//! Results are unwrapped only after the measurement, since `unwrap` is the test's own code, and could fault.

use std::time::Duration;

use perfcore::{
    CounterOptions, Counters, FaultCounter, FaultKinds, FaultSource, Faults, RegionFormat, Regions,
    Scope, Series, ValueFlags,
};

use crate::support::{Pages, here_and_in_child};

fn soft(soft: u64) -> Faults {
    Faults { soft, hard: 0 }
}

#[test]
#[ignore = "needs perf events"]
fn fault_counters_nest_and_count_exactly() {
    here_and_in_child(|| {
        let mut pages = Pages::new(300);
        let Ok(outer) = FaultCounter::start() else { panic!() };
        let at_first = outer.read();
        pages.touch(200);
        let Ok(inner) = FaultCounter::start_with(FaultKinds::Soft) else { panic!() };
        pages.touch(70);
        let source = inner.source();
        let of_inner = inner.end();
        let Ok(hard_only) = FaultCounter::start_with(FaultKinds::Hard) else { panic!() };
        pages.touch(30);
        let of_hard_only = hard_only.read();
        {
            let _dropped = hard_only;
        }
        let of_outer = outer.end();
        let counts = [at_first, of_inner, of_hard_only, of_outer].map(Result::unwrap);
        assert_eq!(counts, [soft(0), soft(70), soft(0), soft(300)]);
        assert_eq!(source, FaultSource::PerfEvents);
    });
}

#[test]
#[ignore = "needs perf events"]
fn another_thread_reads_and_ends_a_fault_counter() {
    let measure = || {
        let mut pages = Pages::new(25);
        let counter = FaultCounter::start().unwrap();
        pages.touch(25);
        (counter.read().unwrap(), counter)
    };
    let (before_exit, counter) = std::thread::spawn(measure).join().unwrap();
    assert!(before_exit.soft >= 25);
    let after_exit = counter.read().unwrap();
    assert!(after_exit.soft >= before_exit.soft);
    assert_eq!(counter.end().unwrap(), after_exit);
}

#[test]
#[ignore = "needs perf events"]
fn counters_count_between_a_start_and_a_stop() {
    here_and_in_child(|| {
        let mut pages = Pages::new(60);
        let mut counters = Counters::open("minor-faults:u, Task-Clock").unwrap();
        assert!(counters.read().unwrap()[0].flags.contains(ValueFlags::NOT_COUNTED));
        let Ok(()) = counters.start() else { panic!() };
        pages.touch(15);
        let Ok(&[running, _]) = counters.read() else { panic!() };
        pages.touch(25);
        let Ok(()) = counters.stop() else { panic!() };
        pages.touch(20);
        let values = counters.read().unwrap();
        assert_eq!([running.raw, values[0].raw], [15, 40]);
        assert_eq!(values[0].flags, ValueFlags::empty());
        assert!(values[1].value > 0.0);
        assert_eq!(counters.events().next().unwrap().name(), "minor-faults:u");
    });
}

#[test]
#[ignore = "needs perf events"]
fn counters_of_the_process_include_a_new_thread() {
    let mut options = CounterOptions::default();
    options.scope = Scope::ThisProcess;
    let mut counters = Counters::open_with("minor-faults", &options).unwrap();
    let mut pages = Pages::new(5000);
    counters.start().unwrap();
    std::thread::spawn(move || pages.touch(5000)).join().unwrap();
    let faults = counters.read().unwrap()[0].raw;
    // Starting a thread takes some of its own.
    assert!((5000..5200).contains(&faults), "{faults}");
}

#[test]
#[ignore = "needs perf events"]
fn regions_nest_and_leave_their_own_work_out() {
    here_and_in_child(|| {
        let mut pages = Pages::new(30);
        let regions = Regions::open("minor-faults").unwrap();
        for count in [2, 8, 5] {
            let Ok(outer) = regions.enter("outer") else { panic!() };
            pages.touch(count);
            {
                let Ok(_inner) = regions.enter("inner") else { panic!() };
                pages.touch(count);
            }
            let Ok(()) = outer.leave() else { panic!() };
        }
        let figures = |name| {
            let stats = regions.stats(name).unwrap()[0];
            (stats.calls, [stats.total, stats.mean, stats.min, stats.max])
        };
        assert_eq!(figures("inner"), (3, [15.0, 5.0, 2.0, 8.0]));
        assert_eq!(figures("outer"), (3, [30.0, 10.0, 4.0, 16.0]));
        assert!(
            regions.report(RegionFormat::Csv).unwrap().contains("inner,3,minor-faults,15,5,2,8")
        );
    });
}

#[test]
fn a_region_that_ends_out_of_order_is_an_error_and_is_flagged() {
    let regions = Regions::open("minor-faults").unwrap();
    let first = regions.enter("first").unwrap();
    let second = regions.enter("second").unwrap();
    assert_eq!(first.leave().unwrap_err().errno(), libc::EINVAL);
    drop(second);
    assert_eq!(regions.stats("first").unwrap_err().errno(), libc::ENOENT);
    assert!(regions.stats("second").unwrap()[0].flags.contains(ValueFlags::OUT_OF_ORDER));
}

#[test]
#[ignore = "needs perf events"]
fn a_series_gives_totals_and_times_out() {
    let mut pages = Pages::new(500);
    let mut series =
        Series::open("minor-faults", Duration::from_millis(1), &Scope::ThisThread).unwrap();
    pages.touch(500);
    let mut last_time = 0;
    let mut faults = 0;
    while faults < 500 {
        // It ticks only while this thread runs.
        if let Some(tick) = series.next_tick(Some(Duration::ZERO)).unwrap() {
            assert!(tick.time_ns > last_time);
            last_time = tick.time_ns;
            faults = tick.values[0].raw;
        }
    }
    assert!(faults < 600, "{faults}");
    let mut slow =
        Series::open("minor-faults", Duration::from_secs(3600), &Scope::ThisThread).unwrap();
    assert!(slow.next_tick(Some(Duration::from_micros(1500))).unwrap().is_none());
}
