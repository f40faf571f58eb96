/* Hardware counters, wherever there is a PMU. PERFCORE_TEST_EXACT_PMU says that it never miscounts. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "counting.h"

enum { TURNS = 1000000 };

static int slack(void) { return getenv("PERFCORE_TEST_EXACT_PMU") ? 0 : TURNS / 100; }

static void need_pmu(const char *events) {
  need_events(events, NULL);
  if (getenv("PERFCORE_TEST_EMULATED") && slack()) skip("this emulated PMU does not count instructions");
}

/* Two instructions a turn. */
static void known_loop(long turns) {
#ifdef __x86_64__
  __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#else
  __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
#endif
}

__attribute__((noinline)) static int64_t instructions_for(perfcore_counters *counters, long turns) {
  int64_t least = INT64_MAX;
  /* An interrupt may send a read through the kernel, which takes more instructions. */
  for (int attempt = 0; attempt < 5; attempt++) {
    perfcore_counters_start(counters);
    known_loop(turns);
    perfcore_counters_stop(counters);
    read_values(counters);
    CHECK_EQ(values[0].flags, 0);
    if ((int64_t)values[0].raw < least) least = (int64_t)values[0].raw;
  }
  return least;
}

TEST(hardware_counts_the_instructions_of_a_known_loop) {
  need_pmu("instructions:u,cycles:u");
  perfcore_counters *counters = open_counters("{instructions,cycles}:u", NULL);
  int64_t overhead = instructions_for(counters, 1);
  CHECK_RANGE(overhead, 2, 2000);
  CHECK_RANGE(instructions_for(counters, 1 + TURNS) - overhead, 2 * TURNS - slack(), 2 * TURNS + slack());
  CHECK(values[1].raw > 0);
}

static void *read_elsewhere(void *counters) { return read_values(counters), NULL; }

TEST(hardware_user_space_reads_agree_with_the_kernel) {
  need_pmu("instructions:u");
  static char text[8192];
  perfcore_diagnose(text, sizeof text);
  if (!strstr(text, "Hardware counters:  yes, read without") &&
      !strstr(text, "Hardware counters:  yes, in user mode only, read without"))
    skip("user space may not read the counters");
  perfcore_counters *counters = start_counters("instructions:u", NULL);
  for (int round = 0; round < 20; round++) {
    known_loop(TURNS);
    read_values(counters);
    uint64_t before = values[0].raw;
    join(spawn(read_elsewhere, counters));
    uint64_t by_kernel = values[0].raw;
    read_values(counters);
    CHECK_RANGE(by_kernel, before, values[0].raw);
    CHECK_RANGE(values[0].raw - before, 1, 100000);
  }
  deny_syscall(SYS_read, EPERM);
  deny_syscall(SYS_ioctl, EPERM);
  CHECK_EQ(perfcore_counters_start(counters), 0);
  CHECK_EQ(perfcore_counters_read(counters, values, 1), 1);
}

static const char *many(int count, const char *before, const char *after) {
  static char events[1024];
  char *end = stpcpy(events, before);
  while (count--) end = stpcpy(end, count ? "instructions:u," : "instructions:u");
  return strcpy(end, after), events;
}

TEST(hardware_multiplexed_counts_are_scaled_and_flagged) {
  need_pmu("instructions:u");
  enum { EVENTS = 24, LONG = 150 * TURNS };
  perfcore_counters *counters = start_counters(many(EVENTS, "", ""), NULL);
  read_values(counters);
  int never_ran = 0;
  for (int index = 0; index < EVENTS; index++)
    never_ran += isnan(values[index].value) && values[index].flags == PERFCORE_VALUE_NOT_COUNTED;
  CHECK(never_ran > 0);
  known_loop(LONG);
  read_values(counters);
  for (int index = 0; index < EVENTS; index++) {
    CHECK_EQ(values[index].flags, PERFCORE_VALUE_ESTIMATED);
    CHECK(values[index].running < 0.9);
    CHECK_RANGE(values[index].value, 2.0 * LONG * (slack() ? 0.6 : 0.98), 2.0 * LONG * (slack() ? 1.4 : 1.02));
  }
}

TEST(hardware_group_that_does_not_fit_is_refused_unless_weak) {
  need_pmu("instructions:u");
  check_open_fails(many(24, "{", "}"), NULL, EINVAL, "smaller groups");
  read_values(start_counters(many(24, "{", "}:W"), NULL));
}

TEST(hardware_stopped_counters_make_room_for_others) {
  need_pmu("instructions:u");
  perfcore_counters *sets[8];
  for (int index = 0; index < 8; index++) sets[index] = open_counters(many(3, "{", "}"), NULL);
  for (int index = 0; index < 8; index++) CHECK_RANGE(instructions_for(sets[index], TURNS), 2 * TURNS, 2.02 * TURNS);
}

TEST(hardware_regions_give_instructions_per_cycle) {
  need_pmu("instructions:u,cycles:u");
  perfcore_regions *regions;
  CHECK_EQ(perfcore_regions_open("instructions:u,cycles:u", &regions), 0);
  perfcore_region_enter(regions, "loop");
  known_loop(TURNS);
  perfcore_region_leave(regions);
  struct perfcore_region_stats stats = {.size = sizeof stats};
  CHECK_EQ(perfcore_regions_get(regions, "loop", 0, &stats), 0);
  CHECK_RANGE(stats.total, 2 * TURNS, 2.02 * TURNS);
  char text[2048];
  perfcore_regions_report(regions, PERFCORE_FORMAT_TABLE, text, sizeof text);
  CHECK_CONTAINS(text, "instructions per cycle");
}

TEST(hardware_series_joins_the_groups_of_two_pmus) {
  need_pmu("instructions:u");
  perfcore_series *series;
  CHECK_EQ(perfcore_series_open("instructions:u,minor-faults:u", 1000000, NULL, &series), 0);
  write_pages(fresh_pages(100), 100);
  known_loop(50 * TURNS);
  uint64_t time_ns;
  while (perfcore_series_next(series, 0, &time_ns, values, 2) == 2) continue;
  CHECK_RANGE(values[0].value, 80 * TURNS, 105 * TURNS);
  CHECK_RANGE(values[1].raw, 100, 120);
}

/* An open alone does not tell: Arm's check leaves out a disabled leader. */
static int largest_group(void) {
  for (int size = 1; size < 30; size++) {
    perfcore_series *series;
    if (perfcore_series_open(many(size + 1, "", ""), 1000000, NULL, &series) < 0) return size;
    perfcore_series_close(series);
  }
  return 30;
}

/* As the NMI watchdog does with one counter. */
static void pin_a_counter_on_this_cpu(void) {
  struct perf_event_attr attr = {
      .type = PERF_TYPE_HARDWARE, .size = sizeof attr, .config = PERF_COUNT_HW_INSTRUCTIONS, .pinned = 1};
  pin_to_cpu(nth_cpu(0));
  if (open_event(&attr, -1, nth_cpu(0), -1) < 0) skip("events on a whole CPU are denied");
}

TEST(hardware_group_that_cannot_run_beside_a_pinned_counter_is_noticed) {
  need_pmu("instructions:u");
  if (!getenv("PERFCORE_TEST_EXACT_PMU")) skip("which counters an event may use depends on the CPU");
  int size = largest_group();
  perfcore_series *series;
  pin_a_counter_on_this_cpu();
  CHECK_EQ(perfcore_series_open(many(size, "", ""), 1000000, NULL, &series), -EBUSY);
  CHECK_ERROR("nmi_watchdog");
  perfcore_counters *weak = start_counters(many(size, "{", "}:W"), NULL);
  known_loop(50 * TURNS);
  read_values(weak);
  CHECK(values[0].value > 0);
}

TEST(hardware_series_that_loses_the_pmu_does_not_wait_for_ever) {
  need_pmu("instructions:u");
  if (!getenv("PERFCORE_TEST_EXACT_PMU")) skip("which counters an event may use depends on the CPU");
  need_events("instructions", SCOPE(CPUS));
  perfcore_series *series;
  uint64_t time_ns;
  CHECK_EQ(perfcore_series_open(many(largest_group(), "", ""), 10000000, SCOPE(CPUS), &series), 0);
  pin_a_counter_on_this_cpu();
  int result;
  while ((result = perfcore_series_next(series, -1, &time_ns, values, 32)) > 0) continue;
  CHECK_EQ(result, -EBUSY);
}

/* Retired loads, on Meteor Lake, Granite Rapids or later. */
TEST(hardware_measures_a_retirement_latency) {
  const char *events = "instructions:u,r81d0/period=10007/uR";
  need_events(events, NULL);
  perfcore_counters *counters = start_counters(events, NULL);
  char *memory = write_pages(fresh_pages(4096), 4096) - 4096 * page_size;
  for (int round = 0; round < 2000; round++) read_pages(memory, 4096);
  perfcore_counters_stop(counters);
  read_values(counters);
  if (values[1].samples == 0) skip("it ran on no core that samples this event");
  CHECK(values[0].raw > 0);
  CHECK_EQ(values[1].flags, 0);
  CHECK(values[1].value > 0);
  CHECK(values[1].value < 65536);
}
