/* Usage: bench SUITE     (prints its rows)
 *        bench           (lists the suites) */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

static const struct {
  const char *name;
  void (*run)(void);
} suites[] = {
    {"pagefault", bench_pagefault}, {"counters", bench_counters}, {"hardware", bench_hardware},
    {"regions", bench_regions},     {"guard", bench_guard},       {"series", bench_series},
    {"session", bench_session},     {"delivery", bench_delivery}, {"losses", bench_losses},
    {"clock", bench_clock},         {"calls", bench_calls},       {"first", bench_first},
    {"profile", bench_profile},     {"prefault", bench_prefault}, {"fault-time", bench_fault_time},
};

/* One suite to a process, so that its idle events do not slow the next. */
int main(int argc, char **argv) {
  if (argc == 3 && strcmp(argv[1], FIRST_CALLS_OPTION) == 0) return make_first_calls(atoi(argv[2])), 0;
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (size_t suite = 0; suite < LENGTH(suites); suite++) {
    if (argc == 1) puts(suites[suite].name);
    if (argc != 2 || strcmp(argv[1], suites[suite].name) != 0) continue;
    if (!perf_events_allowed()) return fputs("The benchmarks need perf events, which are denied here.\n", stderr), 1;
    resize_crowd(1);
    return suites[suite].run(), 0;
  }
  if (argc > 1) fputs("Name one suite. With no argument, this lists them.\n", stderr);
  return argc > 1;
}
