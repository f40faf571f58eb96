/* The C++ side of api.h. */
#include <perfcore.hpp>

using counters_t = perfcore::counters *;
using regions_t = perfcore::regions *;
using series_t = perfcore::series *;
using guard_t = perfcore::guard *;
using profile_t = perfcore::profile *;
using session_t = perfcore::session *;
using symbolizer_t = perfcore::symbolizer *;

#define C_HANDLE(handle) ((handle)->get())

static inline void diagnose() { perfcore::diagnose(); }
static inline void list_events() { perfcore::list_events(); }
static inline int64_t clock_offset(int clock) { return perfcore::clock_offset(clock).count(); }

static inline counters_t counters_open(const char *events, uint32_t scope) {
  return new perfcore::counters(events, scope_options(scope));
}
static inline void counters_start(counters_t counters) { counters->start(); }
static inline void counters_stop(counters_t counters) { counters->stop(); }
static inline double counters_read(counters_t counters) { return counters->read()[0].value; }
static inline void counters_describe(counters_t counters) { counters->name(0); }
static inline void counters_close(counters_t counters) { delete counters; }

static inline regions_t regions_open(const char *events) { return new perfcore::regions(events); }
static inline void empty_region(regions_t regions, const char *name) { perfcore::region region(*regions, name); }
static inline void regions_get(regions_t regions, const char *name) { regions->stats(name, 0); }
static inline void regions_report(regions_t regions, uint32_t format) { regions->report(format); }
static inline void regions_quantile(regions_t regions, const char *name, double share) {
  regions->quantile(name, 0, share);
}
static inline void regions_add_metric(regions_t regions, const char *name, const char *formula) {
  regions->add_metric(name, formula);
}
static inline void regions_reset(regions_t regions) { regions->reset(); }
static inline void regions_close(regions_t regions) { delete regions; }

static inline series_t series_open(const char *events, int64_t interval_ns, uint32_t scope) {
  return new perfcore::series(events, std::chrono::nanoseconds(interval_ns), scope_options(scope));
}
static inline int64_t series_next(series_t series) {
  return series->next(0).value_or(std::chrono::nanoseconds(0)).count();
}
static inline void series_describe(series_t series) { series->name(0); }
static inline void series_close(series_t series) { delete series; }

static inline guard_t guard_open(uint32_t flags) { return new perfcore::guard(guard_options(flags)); }
static inline void guarded_write(guard_t guard, char *memory, size_t pages) {
  perfcore::guarded block(*guard);
  if (pages) write_pages(memory, pages);
}
static inline void guard_timed_block(guard_t guard) { guard->enter(), guard->leave_block(); }
static inline long guard_faults(guard_t guard) { return static_cast<long>(guard->take_faults().size()); }
static inline void guard_report(guard_t guard) { guard->report(); }
static inline void guard_capabilities(guard_t guard) { guard->capabilities(); }
static inline void guard_close(guard_t guard) { delete guard; }

static inline profile_t profile_open(const char *events) { return new perfcore::profile(events); }
static inline void profile_stop(profile_t profile) { profile->stop(); }
static inline void profile_write(profile_t profile, const char *path) { profile->write(path); }
static inline void profile_close(profile_t profile) { delete profile; }

static inline void prefault_range(char *memory, size_t bytes) {
  perfcore::prefault(memory, bytes, PERFCORE_PREFAULT_WRITE);
}
static inline void prefault_own_stack(size_t bytes) { perfcore::prefault_stack(bytes); }
static inline void prefault_own_heap(size_t bytes) { perfcore::prefault_heap(bytes); }
static inline void prefault_own_program() { perfcore::prefault_program(); }

static inline symbolizer_t symbolizer_open() { return new perfcore::symbolizer(); }
static inline void symbolize(symbolizer_t symbolizer, const uint64_t *chain, size_t length) {
  symbolizer->symbolize(chain, length);
}
static inline void symbolizer_close(symbolizer_t symbolizer) { delete symbolizer; }

/* A macro, so that the callback is inlined in the lambda as a user's code would be. */
#define session_open(events, flags, on_sample) \
  open_with_listener(events, flags, [](const perfcore_sample &sample) { on_sample(nullptr, &sample); })
template <class Listener>
static inline session_t open_with_listener(long events, uint32_t flags, Listener listener) {
  const perfcore_event_spec *specs = fault_specs(events);
  return new perfcore::session({specs, specs + events}, std::move(listener), session_options(flags));
}
static inline void session_attach(session_t session) { session->attach(); }
static inline void session_start(session_t session) { session->start(); }
static inline void session_run(session_t session) { session->run(); }
static inline void session_fd(session_t session) { session->fd(); }
static inline long session_drain(session_t session) { return static_cast<long>(session->drain()); }
static inline void session_stop(session_t session) { session->stop(); }
static inline perfcore_session_stats session_stats(session_t session) { return session->stats(); }
static inline void session_detach(session_t session) { session->detach(); }
static inline void session_close(session_t session) { delete session; }
