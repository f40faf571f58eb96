/* The C side of api.h. */
typedef perfcore_counters *counters_t;
typedef perfcore_regions *regions_t;
typedef perfcore_series *series_t;
typedef perfcore_guard *guard_t;
typedef perfcore_profile *profile_t;
typedef perfcore_session *session_t;
typedef perfcore_symbolizer *symbolizer_t;

#define C_HANDLE(handle) (handle)

#define OPENED(type, open, ...)                \
  ({                                           \
    type opened_;                              \
    REQUIRE(open(__VA_ARGS__, &opened_) == 0); \
    opened_;                                   \
  })

/* Room for the whole text, so that one call is enough. */
#define GET_TEXT(call, ...)                                                               \
  do {                                                                                    \
    static char text_[4 << 20];                                                           \
    REQUIRE((size_t)call(__VA_ARGS__ __VA_OPT__(, ) text_, sizeof text_) < sizeof text_); \
  } while (0)

static inline void diagnose(void) { GET_TEXT(perfcore_diagnose); }
static inline void list_events(void) { GET_TEXT(perfcore_list_events); }

static inline int64_t clock_offset(int clock) {
  int64_t offset = perfcore_clock_offset(clock);
  REQUIRE(offset != INT64_MIN);
  return offset;
}

static inline counters_t counters_open(const char *events, uint32_t scope) {
  struct perfcore_counters_opts opts = scope_options(scope);
  return OPENED(counters_t, perfcore_counters_open, events, &opts);
}
static inline void counters_start(counters_t counters) { REQUIRE(perfcore_counters_start(counters) == 0); }
static inline void counters_stop(counters_t counters) { REQUIRE(perfcore_counters_stop(counters) == 0); }
static inline double counters_read(counters_t counters) {
  static struct perfcore_value values[MOST_EVENTS];
  /* Unchecked, since a hardware read is measured in single instructions. */
  perfcore_counters_read(counters, values, MOST_EVENTS);
  return values[0].value;
}
static inline void counters_describe(counters_t counters) {
  const char *name;
  REQUIRE(perfcore_counters_describe(counters, 0, &name, NULL) > 0);
}
static inline void counters_close(counters_t counters) { perfcore_counters_close(counters); }

static inline regions_t regions_open(const char *events) { return OPENED(regions_t, perfcore_regions_open, events); }
static inline void empty_region(regions_t regions, const char *name) {
  REQUIRE(perfcore_region_enter(regions, name) == 0);
  perfcore_region_leave(regions);
}
static inline void regions_get(regions_t regions, const char *name) {
  DEFAULT_OPTIONS(perfcore_region_stats, stats);
  REQUIRE(perfcore_regions_get(regions, name, 0, &stats) == 0);
}
static inline void regions_report(regions_t regions, uint32_t format) {
  GET_TEXT(perfcore_regions_report, regions, format);
}
static inline void regions_quantile(regions_t regions, const char *name, double share) {
  double value;
  REQUIRE(perfcore_regions_quantile(regions, name, 0, share, &value) == 0);
}
static inline void regions_add_metric(regions_t regions, const char *name, const char *formula) {
  REQUIRE(perfcore_regions_add_metric(regions, name, formula) == 0);
}
static inline void regions_reset(regions_t regions) { REQUIRE(perfcore_regions_reset(regions) == 0); }
static inline void regions_close(regions_t regions) { perfcore_regions_close(regions); }

static inline series_t series_open(const char *events, int64_t interval_ns, uint32_t scope) {
  struct perfcore_counters_opts opts = scope_options(scope);
  return OPENED(series_t, perfcore_series_open, events, (uint64_t)interval_ns, &opts);
}
/* The time of the next tick, or 0 if none is waiting. */
static inline int64_t series_next(series_t series) {
  static struct perfcore_value values[MOST_EVENTS];
  uint64_t time_ns = 0;
  REQUIRE(perfcore_series_next(series, 0, &time_ns, values, MOST_EVENTS) >= 0);
  return (int64_t)time_ns;
}
static inline void series_describe(series_t series) {
  const char *name;
  REQUIRE(perfcore_series_describe(series, 0, &name, NULL) > 0);
}
static inline void series_close(series_t series) { perfcore_series_close(series); }

static inline guard_t guard_open(uint32_t flags) {
  struct perfcore_guard_opts opts = guard_options(flags);
  return OPENED(guard_t, perfcore_guard_open, &opts);
}
static inline void guarded_write(guard_t guard, char *memory, size_t pages) {
  perfcore_guard_enter(guard);
  if (pages) write_pages(memory, pages);
  perfcore_guard_leave(guard);
}
static inline void guard_timed_block(guard_t guard) {
  struct perfcore_block block = {.size = sizeof block};
  perfcore_guard_enter(guard);
  perfcore_guard_leave_block(guard, &block);
}
static inline long guard_faults(guard_t guard) {
  static struct perfcore_fault faults[4096];
  return perfcore_guard_faults(guard, faults, LENGTH(faults));
}
static inline void guard_report(guard_t guard) { GET_TEXT(perfcore_guard_report, guard); }
static inline void guard_capabilities(guard_t guard) { REQUIRE(perfcore_guard_capabilities(guard) >= 0); }
static inline void guard_close(guard_t guard) { perfcore_guard_close(guard); }

static inline profile_t profile_open(const char *events) {
  return OPENED(profile_t, perfcore_profile_open, events, NULL);
}
static inline void profile_stop(profile_t profile) { REQUIRE(perfcore_profile_stop(profile) == 0); }
static inline void profile_write(profile_t profile, const char *path) {
  REQUIRE(perfcore_profile_write(profile, path) == 0);
}
static inline void profile_close(profile_t profile) { perfcore_profile_close(profile); }

static inline void prefault_range(char *memory, size_t bytes) {
  REQUIRE(perfcore_prefault(memory, bytes, PERFCORE_PREFAULT_WRITE) == 0);
}
static inline void prefault_own_stack(size_t bytes) { REQUIRE(perfcore_prefault_stack(bytes, 0) == 0); }
static inline void prefault_own_heap(size_t bytes) { REQUIRE(perfcore_prefault_heap(bytes, 0) == 0); }
static inline void prefault_own_program(void) { REQUIRE(perfcore_prefault_program(0) == 0); }

static inline symbolizer_t symbolizer_open(void) { return OPENED(symbolizer_t, perfcore_symbolizer_open, 0); }
static inline void symbolize(symbolizer_t symbolizer, const uint64_t *chain, size_t length) {
  static struct perfcore_frame frames[DEEPEST_CHAIN];
  REQUIRE(perfcore_symbolize(symbolizer, chain, length, frames, DEEPEST_CHAIN) > 0);
}
static inline void symbolizer_close(symbolizer_t symbolizer) { perfcore_symbolizer_close(symbolizer); }

static inline session_t session_open(long events, uint32_t flags,
                                     void (*on_sample)(void *, const struct perfcore_sample *)) {
  struct perfcore_session_opts opts = session_options(flags);
  struct perfcore_listener listener = {.size = sizeof listener, .on_sample = on_sample};
  return OPENED(session_t, perfcore_session_open, fault_specs(events), (size_t)events, &opts, &listener);
}
static inline void session_attach(session_t session) { REQUIRE(perfcore_session_attach(session) == 0); }
static inline void session_start(session_t session) { REQUIRE(perfcore_session_start(session) == 0); }
static inline void session_run(session_t session) { REQUIRE(perfcore_session_run(session) == 0); }
static inline void session_fd(session_t session) { REQUIRE(perfcore_session_fd(session) >= 0); }
static inline long session_drain(session_t session) {
  int samples = perfcore_session_drain(session);
  REQUIRE(samples >= 0);
  return samples;
}
static inline void session_stop(session_t session) { REQUIRE(perfcore_session_stop(session) == 0); }
static inline struct perfcore_session_stats session_stats(session_t session) {
  DEFAULT_OPTIONS(perfcore_session_stats, stats);
  REQUIRE(perfcore_session_get_stats(session, &stats) == 0);
  return stats;
}
static inline void session_detach(session_t session) { REQUIRE(perfcore_session_detach(session) == 0); }
static inline void session_close(session_t session) { perfcore_session_close(session); }
