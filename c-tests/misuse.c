/* Every entry point, given NULL, a struct of another size, or its turn too early or too late.
 * scripts/test fails if a function of abi.txt has no line here that starts with ROW or QUIET. */
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "handles.h"
#include "recorder.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static struct handles live, made;
static struct footprint before;
static const struct perfcore_event_spec spec = {.event = "minor-faults"};

/* Whatever a call may write. */
static struct {
  struct perfcore_value values[1];
  struct perfcore_fault faults[1];
  struct perfcore_frame frames[1];
  struct perfcore_region_stats region_stats;
  struct perfcore_session_stats session_stats;
  struct perfcore_region_scope scope;
  const char *name, *unit;
  uint64_t time_ns, bound_ns, callchains[1];
  int64_t offset_ns;
  double value;
  struct perfcore_block block;
  char text[64];
} outputs, unwritten;

static void prepare(void) {
  open_handles(&live, ALL_HANDLES);
  CHECK(perfcore_region_enter(live.regions, "a") == 0);
  CHECK_EQ(perfcore_region_leave(live.regions), 0);
  /* Its thread opens files now and then, which would upset the count of descriptors. */
  CHECK_EQ(perfcore_profile_stop(live.profile), 0);
  /* The first diagnosis maps state that lasts as long as the process. */
  CHECK(perfcore_diagnose(NULL, 0) > 0);
  memset(&unwritten, 0x55, sizeof unwritten);
  unwritten.block.size = sizeof unwritten.block;
  unwritten.region_stats.size = sizeof unwritten.region_stats;
  unwritten.session_stats.size = sizeof unwritten.session_stats;
  AWAIT(thread_count() == 1);
  before = footprint();
}

static void finish(void) {
  close_handles(&live);
  check_no_leak();
}

/* Leaves a known message behind, so that an earlier case's cannot pass for this one's. */
#define EARLIER_ERROR "CLOCK_BOOTTIME"

static void begin_case(const char *call, const char *variant, size_t number) {
  name_case("%s, %s %zu", call, variant, number);
  outputs = unwritten;
  CHECK(perfcore_clock_offset(-1) == INT64_MIN);
}

static void check_accepted(long long result) {
  CHECK(result >= 0);
  CHECK_ERROR(EARLIER_ERROR);
  close_handles(&made);
  check_footprint(before);
}

static void check_refused(long long result, int error, const char *cause) {
  CHECK_EQ(result, -error);
  CHECK_ERROR(cause);
  CHECK(!memcmp(&outputs, &unwritten, sizeof outputs));
  CHECK(!memcmp(&made, &(struct handles){0}, sizeof made));
  check_footprint(before);
}

/* NULL in each pointer, and a handle from before a fork */

static int is_forked, victim, pointers;
static const char *victim_name;

static int is_victim(const char *name) {
  if (pointers++ != victim || is_forked) return 0;
  victim_name = name;
  return 1;
}

static void check_row(long long result) {
  if (is_forked) return check_refused(result, ESTALE, "fork");
  if (!victim_name) return check_accepted(result);
  char cause[64];
  snprintf(cause, sizeof cause, "%s is NULL", victim_name);
  check_refused(result, EINVAL, cause);
}

/* A row is called once for each marked pointer, with that one NULL. */
#define NEEDED(name, pointer) (is_victim(#name) ? NULL : (pointer))
#define OPTIONAL(pointer) (is_victim(NULL) ? NULL : (pointer))
#define HANDLE(name) NEEDED(name, live.name)
#define OUTPUT(name) NEEDED(name, (void *)&outputs.name)
#define OUT(name) NEEDED(out, &made.name)
#define DEFAULTS(type) OPTIONAL(&(struct type){.size = sizeof(struct type)})
#define ROW(call)                                                                                 \
  for (victim = 0, pointers = !is_forked || strstr(#call, "HANDLE"); victim < pointers; victim++) \
  begin_case(#call, "pointer", (size_t)victim), pointers = 0, victim_name = NULL, check_row(call)

static void call_each_row(void) {
  ROW(perfcore_diagnose(OUTPUT(text), sizeof outputs.text));
  ROW(perfcore_list_events(OUTPUT(text), sizeof outputs.text));
  ROW(perfcore_clock_offset_bounded(CLOCK_MONOTONIC, OUTPUT(offset_ns), OUTPUT(bound_ns)));

  ROW(perfcore_counters_open(NEEDED(events, "faults"), DEFAULTS(perfcore_counters_opts), OUT(counters)));
  ROW(perfcore_counters_start(HANDLE(counters)));
  ROW(perfcore_counters_read(HANDLE(counters), OUTPUT(values), 1));
  ROW(perfcore_counters_stop(HANDLE(counters)));
  ROW(perfcore_counters_describe(NEEDED(counters, live.counters), 0, OPTIONAL(&outputs.name), OPTIONAL(&outputs.unit)));

  ROW(perfcore_regions_open(NEEDED(events, "faults"), OUT(regions)));
  ROW(perfcore_region_enter(HANDLE(regions), NEEDED(name, "a")));
  ROW(perfcore_region_leave(HANDLE(regions)));
  ROW(perfcore_region_enter_scope(HANDLE(regions), NEEDED(name, "a"), OUTPUT(scope)));
  ROW(perfcore_region_leave_scope(HANDLE(regions), OUTPUT(scope)));
  ROW(perfcore_regions_get(HANDLE(regions), NEEDED(name, "a"), 0, NEEDED(stats, &outputs.region_stats)));
  ROW(perfcore_regions_quantile(HANDLE(regions), NEEDED(name, "a"), 0, 0.5, OUTPUT(value)));
  ROW(perfcore_regions_add_metric(HANDLE(regions), NEEDED(name, "a"), NEEDED(formula, "calls")));
  ROW(perfcore_regions_reset(HANDLE(regions)));
  ROW(perfcore_regions_report(HANDLE(regions), PERFCORE_FORMAT_CSV, OUTPUT(text), sizeof outputs.text));

  ROW(perfcore_series_open(NEEDED(events, "faults"), 1000000, DEFAULTS(perfcore_counters_opts), OUT(series)));
  ROW(perfcore_series_next(HANDLE(series), 0, OUTPUT(time_ns), OUTPUT(values), 1));
  ROW(perfcore_series_describe(NEEDED(series, live.series), 0, OPTIONAL(&outputs.name), OPTIONAL(&outputs.unit)));

  ROW(perfcore_session_open(NEEDED(specs, &spec), 1, DEFAULTS(perfcore_session_opts), DEFAULTS(perfcore_listener),
                            OUT(session)));
  ROW(perfcore_session_attach(HANDLE(session)));
  ROW(perfcore_session_run(HANDLE(session)));
  ROW(perfcore_session_start(HANDLE(session)));
  ROW(perfcore_session_fd(HANDLE(session)));
  ROW(perfcore_session_drain(HANDLE(session)));
  ROW(perfcore_session_stop(HANDLE(session)));
  ROW(perfcore_session_get_stats(HANDLE(session), NEEDED(stats, &outputs.session_stats)));
  ROW(perfcore_session_detach(HANDLE(session)));

  ROW(perfcore_guard_open(DEFAULTS(perfcore_guard_opts), OUT(guard)));
  ROW(perfcore_guard_leave_clean(HANDLE(guard)));
  ROW(perfcore_guard_leave_within(HANDLE(guard), 1, 0, 0));
  ROW(perfcore_guard_leave_block(HANDLE(guard), NEEDED(block, &outputs.block)));
  ROW(perfcore_guard_faults(HANDLE(guard), OUTPUT(faults), 1));
  ROW(perfcore_guard_faults_with_callchains(HANDLE(guard), OUTPUT(faults), 1, OUTPUT(callchains), 1));
  ROW(perfcore_guard_faults_with_details(HANDLE(guard), OUTPUT(faults), 1, OUTPUT(callchains), 1, NULL));
  ROW(perfcore_guard_report(HANDLE(guard), OUTPUT(text), sizeof outputs.text));
  ROW(perfcore_guard_capabilities(NEEDED(guard, live.guard)));

  ROW(perfcore_profile_open(OPTIONAL("faults"), DEFAULTS(perfcore_profile_opts), OUT(profile)));
  ROW(perfcore_profile_write(HANDLE(profile), NEEDED(path, scratch_path("never.txt"))));
  ROW(perfcore_profile_stop(HANDLE(profile)));

  ROW(perfcore_prefault(outputs.text, sizeof outputs.text, 0));
  ROW(perfcore_prefault_stack(1, 0));
  /* The sanitizer has a malloc of its own. */
  if (!IS_SANITIZED) {
    ROW(perfcore_prefault_heap(1, 0));
  }
  ROW(perfcore_prefault_program(0));

  ROW(perfcore_symbolizer_open(0, OUT(symbolizer)));
  ROW(perfcore_symbolize(HANDLE(symbolizer), NEEDED(chain, &(uint64_t){1}), 1, OUTPUT(frames), 1));
}

TEST(misuse_null_in_each_pointer) {
  prepare();
  call_each_row();
  finish();
}

TEST(misuse_each_handle_in_a_forked_child) {
  prepare();
  pid_t child = fork();
  if (child == 0) {
    is_forked = 1;
    before = footprint();
    call_each_row();
    _exit(0);
  }
  check_child(child);
  finish();
}

/* For calls with no return code: `outcome` must hold after the call, and the last error name `cause`. */
#define QUIET(call, outcome, cause)                                                                  \
  (begin_case(#call, "line", __LINE__), errno = 0, (void)(call), CHECK(outcome), CHECK_ERROR(cause), \
   check_footprint(before))

static int is_zero(struct page_fault_result result) { return !result.soft_fault_count && !result.hard_fault_count; }

TEST(misuse_calls_without_a_return_code) {
  struct page_fault_ctx ctx;
  struct page_fault_result result;
  const char *text;
  int64_t number;
  before = footprint();
  QUIET(text = perfcore_version(), strspn(text, "0123456789.") >= 5, EARLIER_ERROR);
  QUIET(text = perfcore_last_error(), strstr(text, EARLIER_ERROR), EARLIER_ERROR);
  QUIET(number = perfcore_clock_offset(CLOCK_THREAD_CPUTIME_ID), number == INT64_MIN && errno == EINVAL,
        "CLOCK_MONOTONIC");
  QUIET(ctx = (start_pagefault_counter)(0), ctx.failed && errno == EINVAL, "no kind of fault");
  QUIET(ctx = perfcore_pagefault_start(0, sizeof ctx.soft_attr), ctx.failed && errno == EINVAL, "no kind of fault");
  QUIET(result = get_pagefault_counter(NULL), is_zero(result) && errno == EINVAL, "context is NULL");
  QUIET(result = end_pagefault_counter(NULL), is_zero(result) && errno == EINVAL, "context is NULL");
  QUIET(number = perfcore_pagefault_source(NULL), number == PERFCORE_SOURCE_NONE, EARLIER_ERROR);
  QUIET(number = (int64_t)perfcore_guard_leave(NULL), (uint64_t)number == UINT64_MAX, EARLIER_ERROR);
  QUIET(perfcore_guard_enter(NULL), errno == 0, EARLIER_ERROR);
  QUIET(number = (int64_t)perfcore_guard_enter_scope(NULL), number == 0, EARLIER_ERROR);
  QUIET(number = (int64_t)perfcore_guard_leave_scope(NULL, 0), (uint64_t)number == UINT64_MAX, EARLIER_ERROR);
  QUIET(perfcore_counters_close(NULL), errno == 0, EARLIER_ERROR);
  QUIET(perfcore_regions_close(NULL), errno == 0, EARLIER_ERROR);
  QUIET(perfcore_series_close(NULL), errno == 0, EARLIER_ERROR);
  QUIET(perfcore_session_close(NULL), errno == 0, EARLIER_ERROR);
  QUIET(perfcore_guard_close(NULL), errno == 0, EARLIER_ERROR);
  QUIET(perfcore_profile_close(NULL), errno == 0, EARLIER_ERROR);
  QUIET(perfcore_symbolizer_close(NULL), errno == 0, EARLIER_ERROR);
}

/* Structs that start with their size */

/* Zeros with that size field, just before a page that must not be touched. */
static char *sized(size_t size, size_t bytes) {
  static char *end;
  if (!end) {
    end = fresh_pages(3) + 2 * page_size;
    REQUIRE(mprotect(end, page_size, PROT_NONE) == 0);
  }
  size_t aligned = (bytes + 7) & ~(size_t)7;
  char *start = memset(end - aligned, 0xff, aligned);
  return memcpy(memset(start, 0, bytes), &size, sizeof size);
}

static const size_t impossible_sizes[] = {0, 1, sizeof(size_t) - 1, 1 << 20, SIZE_MAX};

static int counters_with(void *opts) { return perfcore_counters_open("faults", opts, &made.counters); }
static int series_with(void *opts) { return perfcore_series_open("faults", 1000000, opts, &made.series); }
static int session_with(void *opts) { return perfcore_session_open(&spec, 1, opts, NULL, &made.session); }
static int session_for(void *listener) { return perfcore_session_open(&spec, 1, NULL, listener, &made.session); }
static int guard_with(void *opts) { return perfcore_guard_open(opts, &made.guard); }
static int profile_with(void *opts) { return perfcore_profile_open(NULL, opts, &made.profile); }

/* `cause` is the complaint about a field full of ones, or about a string of them. NULL if that is valid. */
struct field {
  size_t offset, bytes;
  const char *cause;
  int is_text;
};

#define FIELD(name, cause) \
  { offsetof(TYPE, name), sizeof((TYPE *)0)->name, cause, _Generic(((TYPE *)0)->name, const char * : 1, default : 0) }

#define TYPE struct perfcore_counters_opts
static const struct field counters_fields[] = {FIELD(scope, "opts->scope"), FIELD(id, "opts->id"),
                                               FIELD(cpus, "opts->cpus"), FIELD(flags, "opts->flags"),
                                               FIELD(latency_mode, "opts->latency_mode")};
#undef TYPE
#define TYPE struct perfcore_session_opts
static const struct field session_fields[] = {FIELD(flags, "opts->flags"),
                                              FIELD(fallbacks, "opts->fallbacks"),
                                              FIELD(max_attach_iterations, NULL),
                                              FIELD(max_attached_fds_ratio, "opts->max_attached_fds_ratio"),
                                              FIELD(ring_bytes, "opts->ring_bytes"),
                                              FIELD(pid, "opts->pid"),
                                              FIELD(clock, "CLOCK_MONOTONIC"),
                                              FIELD(cpus, "opts->cpus"),
                                              FIELD(latency_ms, NULL),
                                              FIELD(reserved, "opts->reserved")};
#undef TYPE
#define TYPE struct perfcore_listener
static const struct field listener_fields[] = {FIELD(user, NULL),    FIELD(on_sample, NULL), FIELD(on_mmap, NULL),
                                               FIELD(on_fork, NULL), FIELD(on_exit, NULL),   FIELD(on_lost, NULL),
                                               FIELD(on_stop, NULL)};
#undef TYPE
#define TYPE struct perfcore_guard_opts
static const struct field guard_fields[] = {FIELD(tid, "opts->tid"), FIELD(flags, "opts->flags"),
                                            FIELD(capacity, "opts->capacity"), FIELD(deadline_ns, "deadline")};
#undef TYPE
#define TYPE struct perfcore_profile_opts
static const struct field profile_fields[] = {
    FIELD(flags, "opts->flags"), FIELD(frequency, "perf_event_max_sample_rate"),
    FIELD(period, "period"),     FIELD(ring_bytes, "opts->ring_bytes"),
    FIELD(pid, "opts->pid"),     FIELD(reserved, "opts->reserved")};

#define OPTIONS(call, argument, type, fields) \
  { #call, call, argument "->size", sizeof(struct type), fields, fields + COUNT(fields) }

static const struct options {
  const char *name;
  int (*call)(void *options);
  const char *size_field;
  size_t bytes;
  const struct field *fields, *end;
} all_options[] = {
    OPTIONS(counters_with, "opts", perfcore_counters_opts, counters_fields),
    OPTIONS(series_with, "opts", perfcore_counters_opts, counters_fields),
    OPTIONS(session_with, "opts", perfcore_session_opts, session_fields),
    OPTIONS(session_for, "listener", perfcore_listener, listener_fields),
    OPTIONS(guard_with, "opts", perfcore_guard_opts, guard_fields),
    OPTIONS(profile_with, "opts", perfcore_profile_opts, profile_fields),
};

#define FOR_EACH_OPTIONS(one) \
  for (const struct options *one = all_options; one < all_options + COUNT(all_options); one++)

TEST(misuse_options_of_an_impossible_size) {
  prepare();
  FOR_EACH_OPTIONS(options) {
    for (size_t index = 0; index < COUNT(impossible_sizes); index++) {
      begin_case(options->name, "size", impossible_sizes[index]);
      check_refused(options->call(sized(impossible_sizes[index], sizeof(size_t))), EINVAL, options->size_field);
    }
  }
  finish();
}

TEST(misuse_options_cut_at_each_field) {
  prepare();
  FOR_EACH_OPTIONS(options) {
    size_t size = sizeof(size_t);
    for (const struct field *field = options->fields; field < options->end; field++) {
      begin_case(options->name, "size", size);
      CHECK_EQ(field->offset, size);
      check_accepted(options->call(sized(size, size)));

      /* A bad field is ignored just beyond the size, and noticed just within it. */
      char *given = sized(size, size + field->bytes);
      if (field->is_text)
        *(const char **)(given + size) = "\xff";
      else
        memset(given + size, 0xff, field->bytes);
      check_accepted(options->call(given));
      *(size_t *)given = size += field->bytes;
      if (field->cause)
        check_refused(options->call(given), EINVAL, field->cause);
      else
        check_accepted(options->call(given));
    }
    /* A new field needs a place in the table. */
    CHECK_EQ(size, options->bytes);
  }
  finish();
}

TEST(misuse_options_from_a_later_version) {
  const size_t tails[] = {1, 8, 1000};
  prepare();
  FOR_EACH_OPTIONS(options) {
    for (size_t index = 0; index < COUNT(tails); index++) {
      size_t size = options->bytes + tails[index];
      begin_case(options->name, "size", size);
      check_accepted(options->call(sized(size, size)));
      for (int is_last = 0; is_last < 2; is_last++) {
        char *given = sized(size, size);
        given[is_last ? size - 1 : options->bytes] = 1;
        begin_case(options->name, "a tail, and size", size);
        check_refused(options->call(given), E2BIG, "a field that this version of perfcore lacks");
      }
    }
  }
  finish();
}

static int region_stats_into(void *stats) { return perfcore_regions_get(live.regions, "a", 0, stats); }
static int session_stats_into(void *stats) { return perfcore_session_get_stats(live.session, stats); }

static void check_fills_any_size(const char *name, int (*call)(void *stats), size_t bytes) {
  uint64_t whole[32] = {bytes}, given[32];
  CHECK_EQ(call(whole), 0);
  for (size_t size = sizeof size; size <= bytes + 16; size += 4) {
    begin_case(name, "size", size);
    memset(given, 0xff, sizeof given);
    given[0] = whole[0] = size;
    check_accepted(call(given));
    CHECK(memcmp(given, whole, size) == 0);
    for (size_t byte = size; byte < sizeof given; byte++) CHECK_EQ(((unsigned char *)given)[byte], 0xff);
  }
  for (size_t index = 0; index < COUNT(impossible_sizes); index++) {
    begin_case(name, "size", impossible_sizes[index]);
    check_refused(call(sized(impossible_sizes[index], sizeof(size_t))), EINVAL, "stats->size");
  }
}

TEST(misuse_stats_of_any_size) {
  prepare();
  check_fills_any_size("perfcore_regions_get", region_stats_into, sizeof(struct perfcore_region_stats));
  check_fills_any_size("perfcore_session_get_stats", session_stats_into, sizeof(struct perfcore_session_stats));
  finish();
}

/* Calls in the wrong order */

TEST(misuse_each_session_call_in_each_state) {
  enum { OPENED, ATTACHED, STARTED, STOPPED, DETACHED, STATES };
  enum { BLOCKS = -1 };
  int (*const steps[STATES])(perfcore_session *) = {NULL, perfcore_session_attach, perfcore_session_start,
                                                    perfcore_session_stop, perfcore_session_detach};
#define CALL(name) #name, perfcore_session_##name
  const struct {
    const char *name;
    int (*call)(perfcore_session *);
    int errors[STATES];
  } rows[] = {
      {CALL(attach), {0, EALREADY, EALREADY, EALREADY, 0}},
      {CALL(run), {ENOTCONN, BLOCKS, EBUSY, BLOCKS, ENOTCONN}},
      {CALL(start), {ENOTCONN, 0, EBUSY, 0, ENOTCONN}},
      {CALL(drain), {ENOTCONN, 0, EBUSY, 0, ENOTCONN}},
      {CALL(fd), {ENOTCONN, 0, 0, 0, ENOTCONN}},
      {CALL(stop), {0, 0, 0, 0, 0}},
      {CALL(detach), {0, 0, 0, 0, 0}},
  };
  prepare();
  for (size_t row = 0; row < COUNT(rows); row++) {
    for (size_t state = OPENED; state < STATES; state++) {
      int error = rows[row].errors[state];
      if (error == BLOCKS) continue;
      begin_case(rows[row].name, "state", state);
      CHECK_EQ(session_with(NULL), 0);
      for (size_t step = ATTACHED; step <= state; step++) CHECK_EQ(steps[step](made.session), 0);
      int result = rows[row].call(made.session);
      if (!error)
        check_accepted(result);
      else
        close_handles(&made), check_refused(result, error, error == ENOTCONN ? "not attached" : "already");
    }
  }
  finish();
}

#define REFUSED(call, error, cause) (begin_case(#call, "line", __LINE__), check_refused(call, error, cause))
#define ACCEPTED(call) (begin_case(#call, "line", __LINE__), check_accepted(call))

TEST(misuse_counters_and_regions_out_of_order) {
  char *memory = fresh_pages(7);
  prepare();
  ACCEPTED(perfcore_counters_stop(live.counters));
  ACCEPTED(perfcore_counters_read(live.counters, outputs.values, 1));
  CHECK(outputs.values[0].flags & PERFCORE_VALUE_NOT_COUNTED);
  REFUSED(perfcore_counters_read(live.counters, outputs.values, 0), ERANGE, "room for only 0");
  CHECK_EQ(perfcore_counters_start(live.counters), 0);
  memory = write_pages(memory, 3);
  CHECK_EQ(perfcore_counters_start(live.counters), 0);
  memory = write_pages(memory, 2);
  CHECK_EQ(perfcore_counters_stop(live.counters), 0);
  write_pages(memory, 2);
  ACCEPTED(perfcore_counters_stop(live.counters));
  ACCEPTED(perfcore_counters_read(live.counters, outputs.values, 1));
  CHECK_EQ(outputs.values[0].raw, 2);

  REFUSED(perfcore_region_leave(live.regions), EINVAL, "no open region");
  ACCEPTED(perfcore_region_enter(live.regions, "open"));
  REFUSED(perfcore_regions_get(live.regions, "open", 0, &outputs.region_stats), ENOENT, "has ended");
  ACCEPTED(perfcore_regions_report(live.regions, PERFCORE_FORMAT_JSON, NULL, 0));
  finish();
}

TEST(misuse_guard_and_profile_out_of_order) {
  enum { DEEPEST = 32 };
  prepare();
  CHECK_EQ(perfcore_guard_leave(live.guard), UINT64_MAX);
  REFUSED(perfcore_guard_leave_clean(live.guard), EINVAL, "no block was entered");
  for (int depth = 0; depth <= DEEPEST; depth++) perfcore_guard_enter(live.guard);
  CHECK_EQ(perfcore_guard_leave(live.guard), UINT64_MAX);
  for (int depth = 0; depth < DEEPEST; depth++) CHECK_EQ(perfcore_guard_leave(live.guard), 0);
  REFUSED(perfcore_guard_leave_clean(live.guard), EINVAL, "no block was entered");
  perfcore_guard_enter(live.guard);
  ACCEPTED(perfcore_guard_faults(live.guard, NULL, 0));

  CHECK(profile_with(NULL) == 0);
  CHECK_EQ(perfcore_profile_stop(made.profile), 0);
  CHECK_EQ(perfcore_profile_stop(made.profile), 0);
  ACCEPTED(perfcore_profile_write(made.profile, scratch_path("stopped.txt")));
  CHECK_EQ(unlink(scratch_path("stopped.txt")), 0);
  finish();
}

TEST(misuse_page_fault_context_out_of_order) {
  char *memory = fresh_pages(5);
  struct page_fault_ctx ctx = {0};
  CHECK(is_zero(get_pagefault_counter(&ctx)));
  CHECK(is_zero(end_pagefault_counter(&ctx)));
  CHECK_EQ(perfcore_pagefault_source(&ctx), PERFCORE_SOURCE_NONE);
  ctx = start_pagefault_counter(SOFT);
  memory = write_pages(memory, 2);
  CHECK_FAULTS(end_pagefault_counter(&ctx), 2, 0);
  before = footprint();
  write_pages(memory, 3);
  CHECK_FAULTS(end_pagefault_counter(&ctx), 2, 0);
  CHECK_FAULTS(get_pagefault_counter(&ctx), 2, 0);
  CHECK(!ctx.failed);
  CHECK(!*perfcore_last_error());
  check_footprint(before);
}
