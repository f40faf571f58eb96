/* Quantiles, resets and metrics of regions, and the counts that need no system call while a thread keeps its CPU. */
#include <linux/perf_event.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "counting.h"

static perfcore_regions *regions;
static char text[1 << 14];

static void open_regions(const char *events) { CHECK_EQ(perfcore_regions_open(events, &regions), 0); }

static double quantile(const char *name, size_t event, double share) {
  double value;
  CHECK_EQ(perfcore_regions_quantile(regions, name, event, share, &value), 0);
  return value;
}

static struct perfcore_region_stats stats_of(const char *name, size_t event) {
  struct perfcore_region_stats stats = {.size = sizeof stats};
  CHECK_EQ(perfcore_regions_get(regions, name, event, &stats), 0);
  return stats;
}

static void fault_in(const char *name, char *memory, size_t pages) {
  discard_pages(memory, pages);
  CHECK_EQ(perfcore_region_enter(regions, name), 0);
  write_pages(memory, pages);
  CHECK_EQ(perfcore_region_leave(regions), 0);
}

static void *make_half_of_the_calls(void *first) {
  char *memory = fresh_pages(200);
  prefault_stack();
  for (size_t pages = (size_t)first; pages <= 200; pages += 2) fault_in("fill", memory, pages);
  return NULL;
}

TEST(regions_have_quantiles_over_threads_that_run_and_that_have_exited) {
  open_regions("minor-faults");
  join(spawn(make_half_of_the_calls, (void *)1));
  make_half_of_the_calls((void *)2);
  for (int percent = 1; percent <= 100; percent++) {
    double exact = 2 * percent;
    CHECK(fabs(quantile("fill", 0, percent / 100.0) - exact) <= (exact < 64 ? 0 : 0.02 * exact));
  }
  CHECK_EQ(quantile("fill", 0, 0), 1);
  double value;
  CHECK_EQ(perfcore_regions_quantile(regions, "fill", 0, 99, &value), -EINVAL);
  CHECK_EQ(perfcore_regions_quantile(regions, "fill", 0, NAN, &value), -EINVAL);
  CHECK_EQ(perfcore_regions_quantile(regions, "fill", 1, 0.5, &value), -ERANGE);
}

TEST(regions_show_the_wall_time_of_rare_requests_that_sleep) {
  open_regions("task-clock");
  for (int request = 0; request < 200; request++) {
    perfcore_region_enter(regions, "request");
    if (request % 50 == 0) sleep_ms(20);
    perfcore_region_leave(regions);
  }
  CHECK(perfcore_regions_report(regions, PERFCORE_FORMAT_CSV, text, sizeof text) > 0);
  double median, p99;
  CHECK_EQ(sscanf(strstr(line_with(text, "wall time"), ",ns,,"), ",ns,,%lf,%lf", &median, &p99), 2);
  CHECK(median < p99 / 4);
  CHECK(p99 >= 0.98 * 20e6);
}

TEST(regions_of_many_sizes_add_no_fault_to_the_one_around_them) {
  char *memory = fresh_pages(300), name[8] = "a";
  open_regions("minor-faults,major-faults,task-clock");
  long expected = 0;
  perfcore_region_enter(regions, "outer");
  for (size_t pages = 1; pages < 300; pages *= 2)
    for (name[0] = 'a'; name[0] < 'k'; name[0]++) fault_in(name, memory, pages), expected += (long)pages;
  perfcore_region_leave(regions);
  CHECK_EQ(stats_of("outer", 0).total, expected);
}

TEST(regions_reset_keeps_a_call_that_is_open) {
  char *memory = fresh_pages(20);
  struct perfcore_region_stats stats = {.size = sizeof stats};
  open_regions("minor-faults");
  fault_in("a", memory, 9);
  CHECK_EQ(perfcore_regions_reset(regions), 0);
  CHECK_EQ(perfcore_regions_get(regions, "a", 0, &stats), -ENOENT);
  fault_in("a", memory, 1);
  perfcore_region_enter(regions, "a");
  write_pages(memory + 10 * page_size, 3);
  CHECK_EQ(perfcore_regions_reset(regions), 0);
  write_pages(memory + 13 * page_size, 2);
  perfcore_region_leave(regions);
  CHECK_EQ(stats_of("a", 0).calls, 1);
  CHECK_EQ(stats_of("a", 0).total, 5);
  CHECK_EQ(quantile("a", 0, 0.01), 5);
}

static atomic_int is_done;
static atomic_long calls_made;

static void *call_until_done(void *memory) {
  prefault_stack();
  while (!is_done) fault_in("a", memory, 2), calls_made++;
  return NULL;
}

TEST(regions_reset_tears_no_call_of_another_thread) {
  struct perfcore_region_stats stats = {.size = sizeof stats};
  open_regions("minor-faults");
  pthread_t worker = spawn(call_until_done, fresh_pages(2));
  for (int round = repeats(100); round > 0; round--) {
    long before = calls_made;
    CHECK_EQ(perfcore_regions_reset(regions), 0);
    long after = calls_made;
    while (calls_made < after + 3) sched_yield();
    long at_least = calls_made - after - 1;
    CHECK_EQ(perfcore_regions_get(regions, "a", 0, &stats), 0);
    CHECK_RANGE(stats.calls, at_least, calls_made - before + 1);
    CHECK_EQ(stats.total, 2 * stats.calls);
  }
  is_done = 1;
  join(worker);
}

TEST(regions_report_metrics_and_say_where_a_formula_is_wrong) {
  char *memory = fresh_pages(4);
  open_regions("page-faults,minor-faults");
  CHECK_EQ(perfcore_regions_add_metric(regions, "KiB per call", "1"), 0);
  CHECK_EQ(perfcore_regions_add_metric(regions, " KiB per call", "4 * ( Faults+minor-faults )/2/calls"), 0);
  CHECK_EQ(perfcore_regions_add_metric(regions, "wrong", "faults / cycles"), -EINVAL);
  CHECK_ERROR("at position 10");
  fault_in("a", memory, 1), fault_in("a", memory, 4);
  CHECK(perfcore_regions_report(regions, PERFCORE_FORMAT_CSV, text, sizeof text) > 0);
  CHECK_CONTAINS(text, "\na,2,KiB per call,,10,");
  CHECK(!strstr(text, "wrong") && !strstr(text, "KiB per call,,1,"));
}

/* Counts that follow from the clock */

#define FROM_THE_CLOCK "task-clock,cpu-clock,duration_time,context-switches"

static long switches(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* It ends with 1 if a system call was needed, as after a context switch. */
static void read_with_no_system_call(void) {
  int has_migrations = kernel_events_allowed() || access("/proc/thread-self/sched", R_OK) == 0;
  perfcore_counters *counters =
      start_counters(has_migrations ? FROM_THE_CLOCK ",cpu-migrations" : FROM_THE_CLOCK, NULL);
  struct perfcore_value now[5];
  for (int round = 0; round < 20; round++) perfcore_counters_read(counters, now, 5);
  uint64_t before = now[0].raw;
  deny_syscall(SYS_read, EPERM), deny_syscall(SYS_getrusage, EPERM);
  _exit(perfcore_counters_read(counters, now, 5) < 0 || now[0].raw <= before);
}

TEST(counters_of_the_scheduler_need_no_system_call_on_the_cpu) {
  need_perf_events();
  int status = 1;
  for (int attempt = 0; attempt < 100 && status != 0; attempt++) {
    pid_t child = fork();
    if (child == 0) read_with_no_system_call();
    REQUIRE(waitpid(child, &status, 0) == child);
  }
  CHECK_EQ(status, 0);
}

static int64_t count_of(int event) {
  int64_t count;
  REQUIRE(read(event, &count, sizeof count) == sizeof count);
  return count;
}

TEST(counters_from_the_clock_agree_with_the_kernel_and_never_go_back) {
  need_perf_events();
  struct perf_event_attr attr = software_attr(PERF_COUNT_SW_TASK_CLOCK);
  attr.exclude_kernel = 1, attr.disabled = 0;
  int clock = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
  perfcore_counters *counters = start_counters(FROM_THE_CLOCK, NULL);
  struct perfcore_value now[4], latest[4] = {0};
  /* Ours minus the kernel's is one constant, so every pair of bounds on it must overlap, but for the error allowed. */
  int64_t lowest = INT64_MIN, highest = INT64_MAX, first_switches = 0, began = count_of(clock);
  int has_switches = 0;
  for (int round = 0; round < repeats(3000); round++) {
    if (round % 300 == 0) sleep_ms(1);
    long switches_before = switches();
    int64_t before = count_of(clock);
    CHECK_EQ(perfcore_counters_read(counters, now, 4), 4);
    int64_t after = count_of(clock), ours = (int64_t)now[0].raw;
    if (ours - after > lowest) lowest = ours - after;
    if (ours - before < highest) highest = ours - before;
    for (int event = 0; event < 4; event++) CHECK(now[event].raw >= latest[event].raw), latest[event] = now[event];
    if (switches() != switches_before) continue;
    if (!has_switches++) first_switches = switches_before - (long)now[3].raw;
    CHECK_EQ(switches_before - (long)now[3].raw, first_switches);
  }
  if (!getenv("PERFCORE_TEST_EMULATED")) CHECK(lowest - highest <= 2000 + (count_of(clock) - began) / 10000);
}

TEST(counters_see_each_migration_with_or_without_privilege) {
  if (cpu_count() < 2) skip("needs two CPUs");
  if (access("/proc/thread-self/sched", R_OK) != 0) skip("the kernel keeps no count in /proc");
  cpu_set_t only[2];
  for (int index = 0; index < 2; index++) {
    CPU_ZERO(&only[index]);
    CPU_SET(nth_cpu(index), &only[index]);
  }
  REQUIRE(sched_setaffinity(0, sizeof *only, &only[0]) == 0);
  perfcore_counters *counters = start_counters("cpu-migrations", NULL);
  for (int move = 1; move <= 6; move++) {
    REQUIRE(sched_setaffinity(0, sizeof *only, &only[move % 2]) == 0);
    read_values(counters), read_values(counters);
    CHECK_EQ(values[0].raw, move);
  }
}
