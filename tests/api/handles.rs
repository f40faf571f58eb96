//! What holds for every handle: threads, clean-up, forks and errors.

use std::time::Duration;

use perfcore::{
    CounterOptions, Counters, Error, EventSpec, FaultCounter, Guard, GuardOptions, Profile, Rate,
    Regions, Sample, Scope, Series, Session, SessionOptions,
};

use crate::support::{in_child, open_descriptors};

type QuietSession = Session<fn(&Sample<'_>)>;

fn open_session(specs: &[EventSpec], options: &SessionOptions) -> perfcore::Result<QuietSession> {
    Session::open_with(specs, options, |_| ())
}

/// C lets any thread use these. It lets several threads use the first six at once.
const _: () = {
    const fn shared<T: Send + Sync>() {}
    const fn sent<T: Send>() {}
    shared::<(FaultCounter, Regions, Guard, QuietSession, Profile, Error)>();
    sent::<(Counters, Series)>();
};

struct Handles {
    faults: FaultCounter,
    counters: Counters,
    regions: Regions,
    series: Series,
    guard: Guard,
    session: QuietSession,
    profile: Profile,
}

fn open_all() -> Handles {
    let session =
        open_session(&[EventSpec::new("minor-faults")], &SessionOptions::default()).unwrap();
    session.attach().unwrap();
    session.start().unwrap();
    let regions = Regions::open("task-clock").unwrap();
    drop(regions.enter("once").unwrap());
    Handles {
        faults: FaultCounter::start().unwrap(),
        counters: Counters::open("minor-faults,task-clock").unwrap(),
        regions,
        series: Series::open("minor-faults", Duration::from_millis(1), &Scope::ThisThread).unwrap(),
        guard: Guard::open().unwrap(),
        session,
        profile: Profile::open().unwrap(),
    }
}

fn rings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches("perf_event").count()
}

#[test]
#[ignore = "needs perf events"]
fn dropping_on_another_thread_leaves_no_descriptor_or_ring() {
    let before = (open_descriptors(), rings());
    let handles = std::thread::spawn(open_all).join().unwrap();
    assert!(open_descriptors() > before.0 + 7);
    drop(handles);
    assert_eq!((open_descriptors(), rings()), before);
}

#[test]
#[ignore = "needs perf events"]
fn a_forked_child_cannot_use_its_parents_handles() {
    let mut handles = Some(open_all());
    in_child(|| {
        let mut handles = handles.take().unwrap();
        let errors = [
            handles.faults.read().err(),
            handles.counters.start().err(),
            handles.regions.enter("child").err(),
            handles.series.next_tick(Some(Duration::ZERO)).err(),
            handles.guard.enter().leave_clean().err(),
            handles.session.stop().err(),
            handles.profile.stop().err(),
        ];
        assert_eq!(errors.map(|error| error.unwrap().errno()), [libc::ESTALE; 7]);
    });
    let handles = handles.unwrap();
    handles.faults.read().unwrap();
    handles.session.stop().unwrap();
}

#[test]
fn bad_input_gets_its_cause_in_the_terms_of_rust() {
    let spec = || EventSpec::new("minor-faults");
    let mut no_rate = spec();
    no_rate.rate = Rate::Period(0);
    let defaults = SessionOptions::default();
    let mut no_latency = SessionOptions::default();
    no_latency.latency = Duration::ZERO;
    let mut huge = GuardOptions::default();
    huge.capacity = usize::MAX;
    let mut nobody = CounterOptions::default();
    nobody.scope = Scope::Thread(0);
    let cases = [
        (Counters::open("minor-fualts").err(), "minor-faults"),
        (Counters::open_with("task-clock", &nobody).err(), "names no process or thread"),
        (Regions::open("task-clock").unwrap().stats("never").err(), "no region called \"never\""),
        (
            Series::open("task-clock", Duration::MAX, &Scope::ThisThread).err(),
            "between 10 microseconds and a day",
        ),
        (Guard::open_with(&huge).err(), "capacity may be at most"),
        (open_session(&[], &defaults).err(), "not 0"),
        (open_session(&[no_rate], &defaults).err(), "above zero"),
        (open_session(&[spec()], &no_latency).err(), "latency must be"),
        (
            open_session(&[spec()], &defaults).unwrap().start().err(),
            "not attached. Attach it first",
        ),
    ];
    for (error, part) in cases {
        let error: Box<dyn std::error::Error> = error.unwrap().into();
        let text = error.to_string();
        assert!(text.contains(part), "{text}");
        assert!(!text.to_lowercase().contains("perfcore_") && !text.contains("opts"), "{text}");
    }
}

#[test]
fn the_diagnosis_and_the_list_agree_on_page_faults() {
    let diagnosis = perfcore::diagnose().unwrap();
    assert!(diagnosis.contains("Page faults:        yes"), "{diagnosis}");
    assert!(perfcore::list_events().unwrap().contains(&"minor-faults".into()));
}
