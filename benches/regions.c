/* Regions beside getrusage, and beside a read of a bare group at each end. */
#include <stdio.h>

#include "api.h"
#include "bare.h"

enum { FIRST_REGION, REGION, GET, REPORT, CLOSE };
static regions_t regions;
static char names[1000][24];

static double our_region(long count) {
  int next = 0;
  return TIME_OF(3000, empty_region(regions, names[next]), next = next + 1 == count ? 0 : next + 1);
}

static double our_scope(long unused) {
  perfcore_regions *handle = C_HANDLE(regions);
  struct perfcore_region_scope scope;
  (void)unused;
  return TIME_OF(3000, perfcore_region_enter_scope(handle, names[0], &scope),
                 perfcore_region_leave_scope(handle, &scope));
}

static double our_report(long format) { return TIME_OF(1, regions_report(regions, (uint32_t)format)); }

static double two_getrusage(long unused) { return 2 * time_getrusage(unused); }

static double our_quantile(long repeats) { return TIME_OF(repeats, regions_quantile(regions, names[0], 0.99)); }
static double our_metric(long repeats) {
  return TIME_OF(repeats, regions_add_metric(regions, "load", "task-clock / duration_time"));
}
static double our_reset(long repeats) { return TIME_OF(repeats, regions_reset(regions)); }

static void one_region(void) { empty_region(regions, names[0]); }

static void our_life(long events, double *ns) {
  const char *list = event_list("task-clock", events);
  ns[FIRST_REGION] = TIME_OF(1, regions = regions_open(list), one_region());
  run_on_crowd(one_region);
  ns[REGION] = TIME_OF(100, one_region());
  ns[GET] = TIME_OF(3, regions_get(regions, names[0]));
  ns[REPORT] = TIME_OF(3, regions_report(regions, PERFCORE_FORMAT_TABLE));
  ns[CLOSE] = TIME_OF(1, regions_close(regions));
}

static void bare_region(void) { bare_read(bare_fds[0]), bare_read(bare_fds[0]); }

static void bare_life(long events, double *ns) {
  ns[FIRST_REGION] =
      TIME_OF(1, bare_open_groups(events, 0), bare_ioctl(bare_fds[0], PERF_EVENT_IOC_ENABLE), bare_region());
  for (long thread = 1; thread < crowd_size; thread++) bare_ioctl(bare_fds[thread * events], PERF_EVENT_IOC_ENABLE);
  ns[REGION] = TIME_OF(100, bare_region());
  ns[CLOSE] = TIME_OF(1, bare_close_all(bare_fds, events * crowd_size));
}

void bench_regions(void) {
  static const struct step by_events[] = {
      {FIRST_REGION, "open+first region", "open, two reads"},
      {REGION, "enter+leave", "two group reads"},
      {GET, "get", NULL},
      {REPORT, "report", NULL},
      {CLOSE, "close", "close each"},
  };
  static const struct step by_threads[] = {
      {REGION, "enter+leave", "two group reads"},
      {GET, "get", NULL},
      {REPORT, "report", NULL},
      {CLOSE, "close", "close each"},
  };
  keep_hooks_on();
  for (size_t index = 0; index < LENGTH(names); index++)
    snprintf(names[index], sizeof *names, "region number %zu", index);
  regions = regions_open("minor-faults,major-faults");
  compare("quiet enter+leave, two fault events", our_region, "two getrusage", two_getrusage, 1, 21, TIMES_FASTER, 3);
  if (!IS_RUST) compare("  as a scope", our_scope, "two getrusage", two_getrusage, 1, 21, TIMES_FASTER, 3);
  compare("  among 1,000 names", our_region, "two getrusage", two_getrusage, LENGTH(names), 21, TIMES_FASTER, 3);
  time_alone("report of 1,000 names, table", our_report, PERFCORE_FORMAT_TABLE, 5);
  time_alone("report of 1,000 names, CSV", our_report, PERFCORE_FORMAT_CSV, 5);
  time_alone("report of 1,000 names, JSON", our_report, PERFCORE_FORMAT_JSON, 5);
  time_alone("report of 1,000 names, Prometheus", our_report, PERFCORE_FORMAT_PROMETHEUS, 5);
  regions_close(regions);
  regions = regions_open("task-clock,page-faults,context-switches");
  compare("enter+leave, CPU time, faults and switches", our_region, "two getrusage", two_getrusage, 1, 21, TIMES_FASTER,
          3);
  time_alone("quantile", our_quantile, 100, 11);
  time_alone("add_metric", our_metric, 100, 11);
  time_alone("reset", our_reset, 100, 11);
  regions_close(regions);
  COMPARE_STEPS(by_events, our_life, bare_life, BY_EVENTS, 31);
  COMPARE_STEPS(by_threads, our_life, bare_life, BY_THREADS, 5);
}
