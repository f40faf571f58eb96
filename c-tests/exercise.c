#include "exercise.h"

#include <perfcore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

enum { PAGES = 90 };

int kernel_slack;

/* A fork on another thread makes this one's stack fault, so getrusage gives the upper bound. */
static void check_count(uint64_t count, long before) {
  long after = faults_by_rusage();
  CHECK_RANGE(count, PAGES - kernel_slack, before < 0 || after < 0 ? PAGES + 50 : after - before + kernel_slack);
}

static int page_faults(char *memory) {
  struct page_fault_ctx outer = start_pagefault_counter(BOTH);
  long before = faults_by_rusage();
  struct page_fault_ctx inner = start_pagefault_counter(SOFT);
  write_pages(memory, PAGES);
  for (int read = 0; read < 6; read++) get_pagefault_counter(&inner);
  size_t count = end_pagefault_counter(&inner).soft_fault_count;
  if (!inner.failed) check_count(count, before);
  end_pagefault_counter(&outer);
  return outer.failed | inner.failed;
}

static int count_in_scope(char *memory, uint32_t scope) {
  perfcore_counters *counters = NULL;
  struct perfcore_counters_opts opts = {.size = sizeof opts, .scope = scope};
  struct perfcore_value values[3];
  int failed = perfcore_counters_open("minor-faults,task-clock,cs", &opts, &counters) < 0;
  long before = faults_by_rusage();
  failed = failed || perfcore_counters_start(counters) < 0 || !write_pages(memory, PAGES) ||
           perfcore_counters_stop(counters) < 0 || perfcore_counters_read(counters, values, 3) < 0;
  if (!failed && scope == PERFCORE_SCOPE_THREAD) check_count(values[0].raw, before);
  if (!failed) CHECK((int64_t)values[0].raw >= PAGES - kernel_slack);
  perfcore_counters_close(counters);
  return failed;
}

static int thread_counters(char *memory) { return count_in_scope(memory, PERFCORE_SCOPE_THREAD); }
static int process_counters(char *memory) { return count_in_scope(memory, PERFCORE_SCOPE_PROCESS); }

static int regions(char *memory) {
  perfcore_regions *all = NULL;
  struct perfcore_region_stats stats = {.size = sizeof stats};
  int failed = perfcore_regions_open("minor-faults", &all) < 0;
  long before = faults_by_rusage();
  failed = failed || perfcore_region_enter(all, "a") < 0 || !write_pages(memory, PAGES) ||
           perfcore_region_leave(all) < 0 || perfcore_regions_get(all, "a", 0, &stats) < 0 ||
           perfcore_regions_report(all, PERFCORE_FORMAT_JSON, NULL, 0) < 0;
  if (!failed) check_count((uint64_t)stats.total, before);
  perfcore_regions_close(all);
  return failed;
}

static int series(char *memory) {
  perfcore_series *ticks = NULL;
  struct perfcore_value value;
  uint64_t time_ns;
  int result = perfcore_series_open("minor-faults", 200000, NULL, &ticks);
  write_pages(memory, PAGES);
  for (value.raw = 0; result >= 0 && (int64_t)value.raw < PAGES - kernel_slack;
       result = perfcore_series_next(ticks, 0, &time_ns, &value, 1))
    for (volatile int turn = 0; turn < 100000; turn++) continue;
  perfcore_series_close(ticks);
  return result < 0;
}

struct range {
  char *memory;
  long samples;
};

static void count_in_range(void *user, const struct perfcore_sample *sample) {
  struct range *range = user;
  range->samples += sample->addr - (uintptr_t)range->memory < PAGES * page_size && sample->pid == getpid();
}

static void ignore_mapping(void *user, const struct perfcore_mapping *mapping) { (void)user, (void)mapping; }

static int session(char *memory) {
  struct range range = {memory, 0};
  struct perfcore_event_spec spec = {.event = "minor-faults", .tid = PERFCORE_ALL_THREADS};
  struct perfcore_listener listener = {sizeof listener, &range, count_in_range, .on_mmap = ignore_mapping};
  struct perfcore_session_stats stats = {.size = sizeof stats};
  perfcore_session *handle = NULL;
  struct perfcore_session_opts opts = {.size = sizeof opts, .flags = PERFCORE_SESSION_CALLCHAINS};
  int failed = perfcore_session_open(&spec, 1, &opts, &listener, &handle) < 0 || perfcore_session_attach(handle) < 0 ||
               perfcore_session_start(handle) < 0 || !write_pages(memory, PAGES) || perfcore_session_stop(handle) < 0 ||
               perfcore_session_get_stats(handle, &stats) < 0;
  perfcore_session_close(handle);
  if (!failed) CHECK_RANGE(range.samples, PAGES - (long)stats.lost - kernel_slack, PAGES + kernel_slack);
  return failed;
}

static int clock_offset(char *memory) { return (void)memory, perfcore_clock_offset(CLOCK_MONOTONIC) == INT64_MIN; }

static int guard(char *memory) {
  perfcore_guard *handle;
  if (perfcore_guard_open(NULL, &handle) < 0) return 1;
  long before = faults_by_rusage();
  perfcore_guard_enter(handle);
  write_pages(memory, PAGES);
  uint64_t count = perfcore_guard_leave(handle);
  if (count != UINT64_MAX) check_count(count, before);
  struct perfcore_fault fault;
  int failed = perfcore_guard_faults(handle, &fault, 1) < 0;
  perfcore_guard_close(handle);
  return failed;
}

static int profile(char *memory) {
  perfcore_profile *handle = NULL;
  char path[64];
  snprintf(path, sizeof path, "/var/tmp/perfcore-%d.html", gettid());
  int failed = perfcore_profile_open(NULL, NULL, &handle) < 0 || !write_pages(memory, PAGES) ||
               perfcore_profile_stop(handle) < 0 || perfcore_profile_write(handle, path) < 0;
  perfcore_profile_close(handle);
  CHECK_EQ(unlink(path) != 0, failed);
  return failed;
}

const char *const feature_names[FEATURES] = {"page faults",  "thread counters", "process counters",
                                             "regions",      "series",          "session",
                                             "clock offset", "guard",           "profile"};

int exercise(int feature) {
  int (*const features[FEATURES])(char *) = {page_faults,  thread_counters, process_counters, regions, series, session,
                                             clock_offset, guard,           profile};
  char *memory = fresh_pages(PAGES);
  int failed = features[feature](memory);
  if (failed) {
    CHECK(strlen(perfcore_last_error()) > 10);
    CHECK(!strstr(perfcore_last_error(), "internal error"));
  }
  munmap(memory, PAGES * page_size);
  return failed;
}
