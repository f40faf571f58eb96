/* The Rust side of api.h. api_rust.rs defines these. */
typedef struct rust_counters *counters_t;
typedef struct rust_regions *regions_t;
typedef struct rust_series *series_t;
typedef struct rust_guard *guard_t;
typedef struct rust_profile *profile_t;
typedef struct rust_session *session_t;
typedef struct rust_symbolizer *symbolizer_t;

/* Only in rows that this interface leaves out. */
#define C_HANDLE(handle) ((void *)(handle))

/* Room for a FaultCounter. */
typedef struct {
  uint64_t words[8];
} fault_counter_t;
fault_counter_t fault_counter_start(void);
void fault_counter_read(fault_counter_t *counter);
void fault_counter_source(fault_counter_t *counter);
void fault_counter_end(fault_counter_t *counter);

void diagnose(void);
void list_events(void);
int64_t clock_offset(int clock);

counters_t counters_open(const char *events, uint32_t scope);
void counters_start(counters_t counters);
void counters_stop(counters_t counters);
double counters_read(counters_t counters);
void counters_describe(counters_t counters);
void counters_close(counters_t counters);

regions_t regions_open(const char *events);
void empty_region(regions_t regions, const char *name);
void regions_get(regions_t regions, const char *name);
void regions_report(regions_t regions, uint32_t format);
void regions_quantile(regions_t regions, const char *name, double share);
void regions_add_metric(regions_t regions, const char *name, const char *formula);
void regions_reset(regions_t regions);
void regions_close(regions_t regions);

series_t series_open(const char *events, int64_t interval_ns, uint32_t scope);
int64_t series_next(series_t series);
void series_describe(series_t series);
void series_close(series_t series);

guard_t guard_open(uint32_t flags);
void guarded_write(guard_t guard, char *memory, size_t pages);
void guard_clean_block(guard_t guard);
void guard_safe_block(guard_t guard);
void guard_timed_block(guard_t guard);
void guard_unclean_block(guard_t guard, char *page);
long guard_faults(guard_t guard);
void guard_report(guard_t guard);
void guard_capabilities(guard_t guard);
void guard_close(guard_t guard);

profile_t profile_open(const char *events);
void profile_stop(profile_t profile);
void profile_write(profile_t profile, const char *path);
void profile_close(profile_t profile);

void prefault_range(char *memory, size_t bytes);
void prefault_own_stack(size_t bytes);
void prefault_own_heap(size_t bytes);
void prefault_own_program(void);

symbolizer_t symbolizer_open(void);
void symbolize(symbolizer_t symbolizer, const uint64_t *chain, size_t length);
void symbolizer_close(symbolizer_t symbolizer);

/* The listener passes on each sample's address alone. */
session_t session_open_for_addresses(const char *filler, long events, int is_time_ordered, int has_details,
                                     void (*on_sample)(void *, const struct perfcore_sample *));
#define session_open(events, flags, on_sample)                                               \
  session_open_for_addresses(FILLER_EVENT, events, (flags) == PERFCORE_SESSION_TIME_ORDERED, \
                             (flags) == SESSION_DETAILS, on_sample)
void session_attach(session_t session);
void session_start(session_t session);
void session_run(session_t session);
void session_fd(session_t session);
long session_drain(session_t session);
void session_stop(session_t session);
void session_totals(session_t session, uint64_t *samples, uint64_t *lost);
static inline struct perfcore_session_stats session_stats(session_t session) {
  DEFAULT_OPTIONS(perfcore_session_stats, stats);
  session_totals(session, &stats.samples, &stats.lost);
  return stats;
}
void session_detach(session_t session);
void session_close(session_t session);
