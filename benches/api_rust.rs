//! The Rust API under the names of `api_rust.h`, so that the benchmarks' own loops and baselines time it.
//! Each figure includes one call from C more than a Rust program would make.

// C only carries the handles, and never looks inside.
#![allow(unsafe_code, improper_ctypes_definitions)]

use std::ffi::{CStr, c_char, c_void};
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::time::Duration;

use perfcore::{
    CounterOptions, Counters, EventSpec, FaultCounter, Guard, GuardOptions, Listener,
    PrefaultFlags, Profile, ProfileOptions, RegionFormat, Regions, Sample, Scope, Series, Session,
    SessionOptions, Symbolizer,
};

unsafe extern "C" {
    fn write_pages(memory: *mut u8, pages: usize) -> *mut u8;
}

#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> &str {
        // SAFETY: the benchmarks pass terminated ASCII.
        unsafe { str::from_utf8_unchecked(CStr::from_ptr(self.0).to_bytes()) }
    }
}

#[repr(C)]
union CounterRoom {
    counter: ManuallyDrop<FaultCounter>,
    words: [u64; 8],
}

const _: () = assert!(size_of::<CounterRoom>() == size_of::<[u64; 8]>());

/// A `struct perfcore_sample` up to its address.
#[repr(C)]
struct SampleStart {
    before: [u64; 4],
    addr: u64,
}

type OnSample = extern "C" fn(user: *mut c_void, sample: &SampleStart);

struct Forward(OnSample);

impl Listener for Forward {
    fn on_sample(&mut self, sample: &Sample<'_>) {
        self.0(std::ptr::null_mut(), &SampleStart { before: [0; 4], addr: sample.addr });
    }
}

/// From one of PERFCORE_SCOPE_*.
fn scope_of(scope: u32) -> Scope {
    [Scope::ThisThread, Scope::ThisProcess, Scope::AllCpus][scope as usize].clone()
}

#[unsafe(no_mangle)]
extern "C" fn fault_counter_start() -> CounterRoom {
    CounterRoom { counter: ManuallyDrop::new(FaultCounter::start().unwrap()) }
}

#[unsafe(no_mangle)]
extern "C" fn fault_counter_read(counter: &FaultCounter) {
    black_box(counter.read().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn fault_counter_source(counter: &FaultCounter) {
    black_box(counter.source());
}

#[unsafe(no_mangle)]
extern "C" fn fault_counter_end(counter: &mut ManuallyDrop<FaultCounter>) {
    // SAFETY: the caller does not use it again.
    black_box(unsafe { ManuallyDrop::take(counter) }.end().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn diagnose() {
    black_box(perfcore::diagnose().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn list_events() {
    black_box(perfcore::list_events().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn clock_offset(clock: i32) -> i64 {
    perfcore::clock_offset(clock.try_into().unwrap()).unwrap().nanoseconds
}

#[unsafe(no_mangle)]
extern "C" fn counters_open(events: Text, scope: u32) -> Box<Counters> {
    let mut options = CounterOptions::default();
    options.scope = scope_of(scope);
    Box::new(Counters::open_with(events.get(), &options).unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn counters_start(counters: &mut Counters) {
    counters.start().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn counters_stop(counters: &mut Counters) {
    counters.stop().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn counters_read(counters: &mut Counters) -> f64 {
    counters.read().unwrap()[0].value
}

#[unsafe(no_mangle)]
extern "C" fn counters_describe(counters: &Counters) {
    black_box(counters.events().next().unwrap().name());
}

#[unsafe(no_mangle)]
extern "C" fn counters_close(_counters: Box<Counters>) {}

#[unsafe(no_mangle)]
extern "C" fn regions_open(events: Text) -> Box<Regions> {
    Box::new(Regions::open(events.get()).unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn empty_region(regions: &Regions, name: Text) {
    let _region = regions.enter(name.get()).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn regions_get(regions: &Regions, name: Text) {
    black_box(regions.stats(name.get()).unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn regions_report(regions: &Regions, format: u32) {
    let formats =
        [RegionFormat::Table, RegionFormat::Csv, RegionFormat::Json, RegionFormat::Prometheus];
    black_box(regions.report(formats[format as usize]).unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn regions_quantile(regions: &Regions, name: Text, share: f64) {
    black_box(regions.quantile(name.get(), 0, share).unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn regions_add_metric(regions: &Regions, name: Text, formula: Text) {
    regions.add_metric(name.get(), formula.get()).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn regions_reset(regions: &Regions) {
    regions.reset().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn regions_close(_regions: Box<Regions>) {}

#[unsafe(no_mangle)]
extern "C" fn series_open(events: Text, interval_ns: u64, scope: u32) -> Box<Series> {
    Box::new(
        Series::open(events.get(), Duration::from_nanos(interval_ns), &scope_of(scope)).unwrap(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn series_next(series: &mut Series) -> u64 {
    series.next_tick(Some(Duration::ZERO)).unwrap().map_or(0, |tick| tick.time_ns)
}

#[unsafe(no_mangle)]
extern "C" fn series_describe(series: &Series) {
    black_box(series.events().next().unwrap().name());
}

#[unsafe(no_mangle)]
extern "C" fn series_close(_series: Box<Series>) {}

#[unsafe(no_mangle)]
extern "C" fn guard_open(flags: u32) -> Box<Guard> {
    let mut options = GuardOptions::default();
    options.callchains = flags & 1 != 0;
    options.realtime = flags & 2 != 0;
    Box::new(Guard::open_with(&options).unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn guarded_write(guard: &Guard, memory: *mut u8, pages: usize) {
    let block = guard.enter();
    if pages > 0 {
        // SAFETY: the caller passes that many pages.
        unsafe { write_pages(memory, pages) };
    }
    black_box(block.leave());
}

#[unsafe(no_mangle)]
extern "C" fn guard_clean_block(guard: &Guard) {
    drop(guard.enter().leave_clean());
}

#[unsafe(no_mangle)]
extern "C" fn guard_safe_block(guard: &Guard) {
    drop(guard.enter().leave_realtime_safe());
}

#[unsafe(no_mangle)]
extern "C" fn guard_timed_block(guard: &Guard) {
    black_box(guard.enter().leave_with_costs());
}

#[unsafe(no_mangle)]
extern "C" fn guard_unclean_block(guard: &Guard, page: *mut u8) {
    let block = guard.enter();
    // SAFETY: the caller passes a page.
    unsafe { write_pages(page, 1) };
    block.leave_clean().unwrap_err();
}

#[unsafe(no_mangle)]
extern "C" fn guard_faults(guard: &Guard) -> usize {
    guard.take_faults().unwrap().len()
}

#[unsafe(no_mangle)]
extern "C" fn guard_report(guard: &Guard) {
    black_box(guard.report().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn guard_capabilities(guard: &Guard) {
    black_box(guard.capabilities());
}

#[unsafe(no_mangle)]
extern "C" fn guard_close(_guard: Box<Guard>) {}

#[unsafe(no_mangle)]
extern "C" fn profile_open(events: Text) -> Box<Profile> {
    let mut options = ProfileOptions::default();
    if !events.0.is_null() {
        options.events = events.get().into();
    }
    Box::new(Profile::open_with(&options).unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn profile_stop(profile: &Profile) {
    profile.stop().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn profile_write(profile: &Profile, path: Text) {
    profile.write(path.get()).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn profile_close(_profile: Box<Profile>) {}

#[unsafe(no_mangle)]
extern "C" fn prefault_range(memory: *const u8, bytes: usize) {
    // SAFETY: the caller passes that many bytes.
    let memory = unsafe { std::slice::from_raw_parts(memory, bytes) };
    perfcore::prefault(memory, PrefaultFlags::WRITE).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn prefault_own_stack(bytes: usize) {
    perfcore::prefault_stack(bytes, PrefaultFlags::empty()).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn prefault_own_heap(bytes: usize) {
    perfcore::prefault_heap(bytes, PrefaultFlags::empty()).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn prefault_own_program() {
    perfcore::prefault_program(PrefaultFlags::empty()).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn symbolizer_open() -> Box<Symbolizer> {
    Box::new(Symbolizer::open(None).unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn symbolize(symbolizer: &Symbolizer, chain: *const u64, length: usize) {
    // SAFETY: the caller passes that many addresses.
    let chain = unsafe { std::slice::from_raw_parts(chain, length) };
    black_box(symbolizer.symbolize(chain).unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn symbolizer_close(_symbolizer: Box<Symbolizer>) {}

#[unsafe(no_mangle)]
extern "C" fn session_open_for_addresses(
    filler: Text,
    events: usize,
    is_time_ordered: i32,
    has_details: i32,
    on_sample: OnSample,
) -> Box<Session<Forward>> {
    let mut specs = vec![EventSpec::new("minor-faults")];
    specs.resize(events, EventSpec::new(filler.get()));
    let mut options = SessionOptions::default();
    options.time_ordered = is_time_ordered != 0;
    options.registers = has_details != 0;
    options.page_sizes = has_details != 0;
    options.group_values = has_details != 0;
    Box::new(Session::open_with(&specs, &options, Forward(on_sample)).unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn session_attach(session: &Session<Forward>) {
    session.attach().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn session_start(session: &Session<Forward>) {
    session.start().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn session_run(session: &Session<Forward>) {
    session.run().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn session_fd(session: &Session<Forward>) {
    black_box(session.fd().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn session_drain(session: &Session<Forward>) -> u64 {
    session.drain().unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn session_stop(session: &Session<Forward>) {
    session.stop().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn session_totals(session: &Session<Forward>, samples: &mut u64, lost: &mut u64) {
    let stats = session.stats().unwrap();
    *samples = stats.samples;
    *lost = stats.lost;
}

#[unsafe(no_mangle)]
extern "C" fn session_detach(session: &Session<Forward>) {
    session.detach().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn session_close(_session: Box<Session<Forward>>) {}
