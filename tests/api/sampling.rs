//! The guard, sessions, profiles and the clock offset.

use std::sync::mpsc::{Sender, channel};

use perfcore::{
    Clock, EventSpec, Guard, GuardOptions, Listener, NewMapping, Profile, ProfileFormat, Rate,
    Sample, Session, SessionOptions, Task, Threads,
};

use crate::support::{Pages, here_and_in_child, own_tid};

#[test]
#[ignore = "needs perf events"]
fn a_guard_counts_each_block_exactly() {
    here_and_in_child(|| {
        let mut pages = Pages::new(7);
        let addresses = pages.addresses();
        let guard = Guard::open().unwrap();
        let clean = guard.enter().leave_clean();
        let outer = guard.enter();
        pages.touch(3);
        {
            let _dropped = guard.enter();
            pages.touch(1);
        }
        let inner = guard.enter();
        pages.touch(3);
        let counts = [inner.leave(), outer.leave()];
        clean.unwrap();
        assert_eq!(counts, [Some(3), Some(7)]);
        let faults = guard.take_faults().unwrap();
        assert_eq!(faults.iter().map(|fault| fault.addr).collect::<Vec<_>>(), addresses);
        assert!(faults.iter().all(|fault| fault.block == 1 && !fault.is_major));
        assert_eq!(guard.take_faults().unwrap(), []);
    });
}

#[test]
#[ignore = "needs perf events"]
fn a_guard_names_the_function_that_faulted() {
    let mut pages = Pages::new(2);
    let guard = Guard::open().unwrap();
    let block = guard.enter();
    pages.touch(2);
    let error = block.leave_clean().unwrap_err();
    assert_eq!(error.errno(), libc::EFAULT);
    for text in [error.to_string(), guard.report().unwrap()] {
        assert!(text.starts_with("2 minor faults in "), "{text}");
        assert!(text.contains("Pages>::touch"), "{text}");
    }
}

#[test]
#[ignore = "needs perf events"]
fn a_guard_belongs_to_the_thread_in_its_options() {
    let mut options = GuardOptions::default();
    options.tid = Some(own_tid());
    let open_and_misuse = move || {
        let guard = Guard::open_with(&options).unwrap();
        assert_eq!(guard.enter().leave(), None);
        let error = guard.enter().leave_clean().unwrap_err();
        (guard, error)
    };
    let (guard, error) = std::thread::spawn(open_and_misuse).join().unwrap();
    assert!(error.to_string().ends_with("give that thread's id in its options"), "{error}");
    assert_eq!(guard.enter().leave(), Some(0));
}

#[test]
#[ignore = "needs perf events"]
fn a_session_delivers_each_fault_once_by_the_time_it_is_dropped() {
    let mut pages = Pages::new(100);
    let expected = pages.addresses();
    let (sender, receiver) = channel();
    let send = move |sample: &Sample<'_>| sender.send(sample.addr).unwrap();
    let mut options = SessionOptions::default();
    options.time_ordered = true;
    let session = Session::open_with(&[EventSpec::new("minor-faults")], &options, send).unwrap();
    session.attach().unwrap();
    session.start().unwrap();
    std::thread::spawn(move || pages.touch(100)).join().unwrap();
    drop(session);
    let delivered: Vec<u64> =
        receiver.iter().filter(|address| expected.contains(address)).collect();
    assert_eq!(delivered, expected);
}

/// One event has a fixed period, and shares its ring with one whose samples state theirs.
#[test]
#[ignore = "needs perf events"]
fn samples_have_their_periods() {
    let mut faults = EventSpec::new("minor-faults");
    faults.threads = Threads::Opener;
    faults.rate = Rate::Period(10);
    let mut clock = EventSpec::new("task-clock");
    clock.rate = Rate::Frequency(500);
    let (sender, receiver) = channel();
    let send = move |sample: &Sample<'_>| sender.send((sample.event, sample.period)).unwrap();
    let session = Session::open(&[faults, clock], send).unwrap();
    let mut pages = Pages::new(1000);
    session.attach().unwrap();
    pages.touch(1000);
    let mut samples = Vec::new();
    while !samples.iter().any(|&(event, _)| event == 1) {
        session.drain().unwrap();
        samples.extend(receiver.try_iter());
    }
    assert!(samples.iter().all(|sample| [(0, 10), (1, 2_000_000)].contains(sample)), "{samples:?}");
    // Each CPU counts for itself, and the test takes a few faults of its own.
    let of_faults = samples.iter().filter(|(event, _)| *event == 0).count();
    assert!((90..130).contains(&of_faults), "{of_faults}");
}

struct Notes(Sender<String>);

impl Listener for Notes {
    fn on_sample(&mut self, _: &Sample<'_>) {}

    fn on_mmap(&mut self, mapping: &NewMapping<'_>) {
        if mapping.path() == Some(&std::env::current_exe().unwrap()) && mapping.file_offset == 0 {
            self.0.send("program".into()).unwrap();
        }
    }

    fn on_fork(&mut self, task: &Task) {
        self.0.send(format!("fork {}", task.tid)).unwrap();
    }

    fn on_stop(&mut self) {
        self.0.send("stop".into()).unwrap();
    }
}

#[test]
#[ignore = "needs perf events"]
fn a_listener_hears_of_mappings_threads_and_the_stop() {
    let (sender, receiver) = channel();
    let mut options = SessionOptions::default();
    options.mappings = true;
    let session =
        Session::open_with(&[EventSpec::new("major-faults")], &options, Notes(sender)).unwrap();
    session.attach().unwrap();
    session.drain().unwrap();
    let tid = std::thread::spawn(own_tid).join().unwrap();
    session.stop().unwrap();
    assert_eq!(
        receiver.try_iter().collect::<Vec<_>>(),
        ["program", &format!("fork {tid}"), "stop"]
    );
    assert_eq!(session.stats().unwrap().lost, 0);
}

#[test]
#[ignore = "needs perf events"]
fn a_listener_that_has_panicked_is_not_called_again() {
    let (sender, receiver) = channel();
    let fail = move |_: &Sample<'_>| {
        sender.send(()).unwrap();
        std::panic::resume_unwind(Box::new(()))
    };
    let session = Session::open(&[EventSpec::new("minor-faults")], fail).unwrap();
    session.attach().unwrap();
    for _ in 0..2 {
        Pages::new(5).touch(5);
        assert!(session.drain().unwrap_err().to_string().contains("listener panicked"));
    }
    drop(session);
    assert_eq!(receiver.iter().count(), 1);
}

#[test]
#[ignore = "needs perf events"]
fn a_profile_charges_each_fault_to_its_function() {
    let mut pages = Pages::new(321);
    let profile = Profile::open().unwrap();
    pages.touch(321);
    profile.stop().unwrap();
    let folded = String::from_utf8(profile.render(ProfileFormat::Folded).unwrap()).unwrap();
    let counts = folded.lines().filter(|line| line.contains("Pages>::touch"));
    let counts = counts.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), 321, "{folded}");

    let path = std::env::temp_dir().join(format!("perfcore-{}.Folded", std::process::id()));
    profile.write(&path).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), folded);
    std::fs::remove_file(path).unwrap();
    assert_eq!(profile.write("faults.png").unwrap_err().errno(), libc::EINVAL);
}

#[test]
#[ignore = "needs perf events"]
fn the_clock_offset_places_a_perf_stamp_between_two_readings() {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut time) };
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    };
    let mut pages = Pages::new(1);
    let address = pages.next_address();
    let (sender, receiver) = channel();
    let send = move |sample: &Sample<'_>| sender.send((sample.addr, sample.time_ns)).unwrap();
    let mut options = SessionOptions::default();
    options.clock = None;
    let session = Session::open_with(&[EventSpec::new("minor-faults")], &options, send).unwrap();
    session.attach().unwrap();
    let offset = perfcore::clock_offset(Clock::MonotonicRaw).unwrap();
    let before = now();
    pages.touch(1);
    let after = now();
    drop(session);
    let (_, stamp) = receiver.iter().find(|&(addr, _)| addr == address).unwrap();
    let bound = offset.bound_ns as i64;
    assert!((before - bound..after + bound).contains(&(stamp as i64 + offset.nanoseconds)));
}
