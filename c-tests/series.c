/* Counters read on a kernel timer. The energy tests use made-up sysfs trees over real events. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "counting.h"

enum { MILLISECOND = 1000000 };
static uint64_t tick_ns;

static perfcore_series *open_series(const char *events, uint64_t interval_ns,
                                    const struct perfcore_counters_opts *opts) {
  perfcore_series *series;
  need_perf_events();
  CHECK_EQ(perfcore_series_open(events, interval_ns, opts, &series), 0);
  return series;
}

static int next(perfcore_series *series, int timeout_ms) {
  return perfcore_series_next(series, timeout_ms, &tick_ns, values, 32);
}

TEST(series_of_a_thread_ticks_with_its_cpu_time) {
  int before = open_descriptors();
  char *memory = fresh_pages(300);
  uint64_t previous_ns = (uint64_t)clock_ns(CLOCK_MONOTONIC), faults = 0, ticks = 0;
  perfcore_series *series = open_series("minor-faults,task-clock", 2 * MILLISECOND, NULL);
  for (int part = 0; part < 3; part++) memory = write_pages(memory, 100), spin_ms(20);
  for (; next(series, 0) == 2; previous_ns = tick_ns, faults = values[0].raw) {
    CHECK(tick_ns > previous_ns);
    CHECK(values[0].raw >= faults);
    CHECK_EQ(values[0].samples, ++ticks);
    CHECK(values[1].value >= (double)ticks * 1.9 * MILLISECOND);
  }
  CHECK(ticks >= 5);
  CHECK(tick_ns < (uint64_t)clock_ns(CLOCK_MONOTONIC));
  CHECK_EQ(thread_count(), 1);
  /* The sanitizer gives each allocation of the open fresh memory. */
  CHECK_RANGE(faults, 300, IS_SANITIZED ? 350 : 320);
  const char *unit;
  CHECK(perfcore_series_describe(series, 1, NULL, &unit) == 2);
  CHECK(strcmp(unit, "ns") == 0);
  perfcore_series_close(series);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

#ifdef __x86_64__
TEST(series_reads_the_tsc_of_idle_cpus_against_the_clock) {
  need_events("msr/tsc/", SCOPE(CPUS));
  int64_t began_ns = clock_ns(CLOCK_MONOTONIC), began_tsc = (int64_t)__builtin_ia32_rdtsc();
  perfcore_series *series = open_series("msr/tsc/", 50 * MILLISECOND, SCOPE(CPUS));
  double first_tsc = 0, first_ns = 0;
  for (int tick = 0; tick < 12; tick++) {
    CHECK_EQ(next(series, -1), 1);
    if (tick == 1) first_tsc = values[0].value, first_ns = (double)tick_ns;
  }
  double true_rate =
      (double)((int64_t)__builtin_ia32_rdtsc() - began_tsc) / (double)(clock_ns(CLOCK_MONOTONIC) - began_ns);
  double rate = (values[0].value - first_tsc) / ((double)tick_ns - first_ns) / (double)sysconf(_SC_NPROCESSORS_ONLN);
  /* Wide enough for a CPU whose tick is late, and far from one that is left out or counted twice. */
  CHECK_RANGE(100 * rate / true_rate, 88, 112);
}

TEST(series_names_the_permission_for_the_tsc) {
  drop_privileges();
  need_perf_events();
  if (kernel_events_allowed() || access("/sys/bus/event_source/devices/msr", F_OK) != 0)
    skip("the msr PMU is permitted or absent");
  perfcore_series *series;
  CHECK_EQ(perfcore_series_open("msr/tsc/", MILLISECOND, NULL, &series), -EACCES);
  CHECK_ERROR("perf_event_paranoid=1");
}
#endif

TEST(series_tells_a_slow_reader_and_keeps_the_totals_right) {
  char *memory = fresh_pages(500);
  perfcore_series *series = open_series("minor-faults,task-clock", 200000, NULL);
  spin_ms(600);
  write_pages(memory, 500);
  spin_ms(20);
  for (int tick = 0; tick < 5000 && next(series, 0) == 2; tick++) continue;
  CHECK(values[0].lost > 0);
  CHECK(values[1].value > 600e6);
  CHECK_RANGE((values[0].samples + values[0].lost) * 200000, 0.8 * values[1].value, 1.1 * values[1].value);
  /* The sanitizer gives each allocation fresh memory. */
  CHECK_RANGE(values[0].raw, 500, IS_SANITIZED ? 900 : 600);
}

TEST(series_takes_no_fault_to_deliver_many_ticks) {
  if (IS_SANITIZED) skip("the sanitizer's shadow memory faults");
  perfcore_series *series = open_series("minor-faults,task-clock,cpu-clock,faults,major-faults", 200000, NULL);
  spin_ms(5);
  while (next(series, 0) == 5) continue;
  spin_ms(150);
  long before = faults_by_rusage(), ticks = 0;
  while (next(series, 0) == 5) ticks++;
  CHECK_EQ(faults_by_rusage(), before);
  CHECK(ticks > 16);
}

static pthread_barrier_t barrier;
static _Atomic pid_t worker_tid;

static void *work_briefly(void *unused) {
  worker_tid = gettid();
  pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
  spin_ms(300);
  return unused;
}

TEST(series_times_out_and_ends_with_its_thread) {
  pthread_barrier_init(&barrier, NULL, 2);
  spawn(work_briefly, NULL);
  pthread_barrier_wait(&barrier);
  perfcore_series *series = open_series("faults", 50 * MILLISECOND, SCOPE(THREAD, .id = worker_tid));
  int64_t began = clock_ns(CLOCK_MONOTONIC);
  CHECK_EQ(next(series, 30), 0);
  CHECK(clock_ns(CLOCK_MONOTONIC) - began >= 30 * MILLISECOND);
  pthread_barrier_wait(&barrier);
  int ticks = 0, result;
  while ((result = next(series, -1)) == 1) ticks++;
  CHECK_EQ(result, -ESRCH);
  CHECK(ticks > 0);
}

TEST(series_ends_with_the_right_total_for_a_reader_that_comes_late) {
  pthread_barrier_init(&barrier, NULL, 2);
  pthread_t thread = spawn(work_briefly, NULL);
  pthread_barrier_wait(&barrier);
  perfcore_series *series = open_series("task-clock", 100000, SCOPE(THREAD, .id = worker_tid));
  pthread_barrier_wait(&barrier);
  join(thread);
  while (next(series, -1) == 1) continue;
  CHECK(values[0].lost > 0);
  CHECK(values[0].value > 290e6);
}

#define DEVICES "/sys/bus/event_source/devices"

/* Its "energy" is the software PMU's cpu-clock, at 3 joules a second. */
static void make_power_pmu(const char *cpumask) {
  hide_directory(DEVICES);
  put_file(DEVICES "/power/type", "1\n");
  put_file(DEVICES "/power/cpumask", cpumask);
  put_file(DEVICES "/power/format/event", "config:0-7\n");
  put_file(DEVICES "/power/events/energy-pkg", "event=0x00\n");
  put_file(DEVICES "/power/events/energy-pkg.scale", "3e-9\n");
  put_file(DEVICES "/power/events/energy-pkg.unit", "Joules\n");
}

TEST(series_counts_energy_once_for_each_package) {
  need_events("cpu-clock", SCOPE(CPUS));
  for (int packages = 1; packages <= 2 && packages <= cpu_count(); packages++) {
    char cpumask[32];
    snprintf(cpumask, sizeof cpumask, packages == 1 ? "%d\n" : "%d,%d\n", nth_cpu(0), nth_cpu(1));
    make_power_pmu(cpumask);
    int64_t began = clock_ns(CLOCK_MONOTONIC);
    perfcore_series *series = open_series("power/energy-pkg/", 50 * MILLISECOND, SCOPE(CPUS));
    for (int tick = 0; tick < 8; tick++) CHECK_EQ(next(series, -1), 1);
    CHECK_RANGE(100 * values[0].value / (3e-9 * (double)((int64_t)tick_ns - began) * packages), 70, 115);
    const char *unit;
    CHECK(perfcore_series_describe(series, 0, NULL, &unit) == 1);
    CHECK(strcmp(unit, "Joules") == 0);
    perfcore_series_close(series);
  }
}

#define ZONE "/sys/class/powercap/intel-rapl:0"

TEST(series_falls_back_to_powercap_and_unwraps_it) {
  make_power_pmu("0\n");
  hide_directory("/sys/class");
  deny_perf_events(EPERM);
  perfcore_series *series;
  CHECK_EQ(perfcore_series_open("energy-pkg", MILLISECOND, SCOPE(CPUS), &series), -EPERM);
  put_file(ZONE "/name", "package-0\n");
  put_file(ZONE "/max_energy_range_uj", "10000000\n");
  put_file(ZONE "/energy_uj", "9000000\n");
  CHECK_EQ(perfcore_series_open("energy-pkg", 5 * MILLISECOND, SCOPE(CPUS), &series), 0);
  for (int joules = 4; joules <= 20; joules += 4) {
    char energy[32];
    snprintf(energy, sizeof energy, "%d000000\n", (9 + joules) % 10);
    put_file(ZONE "/energy_uj", energy);
    do CHECK_EQ(next(series, -1), 1);
    while (values[0].raw == (joules - 4) * 1000000u);
    CHECK_EQ(values[0].raw, joules * 1000000u);
    CHECK(fabs(values[0].value - joules) < 1e-9);
    CHECK_EQ(values[0].flags, PERFCORE_VALUE_FROM_RUSAGE);
  }
  perfcore_series_close(series);
}

TEST(series_keeps_energy_totals_beyond_32_bits) {
  const uint64_t range = 262143328850, step = range / 3;
  make_power_pmu("0\n");
  hide_directory("/sys/class");
  deny_perf_events(EPERM);
  put_file(ZONE "/name", "package-0\n");
  put_file(ZONE "/max_energy_range_uj", "262143328850\n");
  put_file(ZONE "/energy_uj", "0\n");
  perfcore_series *series;
  CHECK_EQ(perfcore_series_open("energy-pkg", 5 * MILLISECOND, SCOPE(CPUS), &series), 0);
  for (uint64_t total = step; total < 2 * range; total += step) {
    char energy[32];
    snprintf(energy, sizeof energy, "%llu\n", (unsigned long long)(total % range));
    put_file(ZONE "/energy_uj", energy);
    do CHECK_EQ(next(series, -1), 1);
    while (values[0].raw == total - step);
    CHECK_EQ(values[0].raw, total);
  }
  perfcore_series_close(series);
}

TEST(series_refuses_bad_arguments) {
  perfcore_series *series;
  CHECK(perfcore_series_open("faults", 0, NULL, &series) == -EINVAL);
  CHECK(perfcore_series_open("faults", UINT64_MAX, NULL, &series) == -EINVAL);
  CHECK_ERROR("10 microseconds");
  CHECK_EQ(perfcore_series_open("faults", MILLISECOND, SCOPE(PROCESS), &series), -EINVAL);
  CHECK(next(NULL, 0) == -EINVAL);
  CHECK(perfcore_series_open(NULL, MILLISECOND, NULL, &series) == -EINVAL);
  perfcore_series_close(NULL);
  series = open_series("faults,faults", MILLISECOND, NULL);
  CHECK(perfcore_series_next(series, 0, &tick_ns, values, 1) == -ERANGE);
  CHECK(perfcore_series_next(series, 0, NULL, values, 2) == -EINVAL);
  pid_t child = fork();
  if (child == 0) {
    CHECK_EQ(next(series, 0), -ESTALE);
    perfcore_series_close(series);
    _exit(0);
  }
  check_child(child);
}

TEST(series_gives_the_time_since_its_open) {
  need_perf_events();
  int64_t before = clock_ns(CLOCK_MONOTONIC);
  perfcore_series *series = open_series("duration_time", MILLISECOND, NULL);
  int64_t after = clock_ns(CLOCK_MONOTONIC);
  spin_ms(20);
  CHECK_EQ(next(series, 0), 1);
  CHECK_RANGE(tick_ns - values[0].raw, before, after);
  CHECK_EQ(perfcore_series_open("user_time", MILLISECOND, NULL, &series), -EINVAL);
  struct perfcore_event_spec spec = {.event = "duration_time"};
  perfcore_session *session;
  CHECK_EQ(perfcore_session_open(&spec, 1, NULL, NULL, &session), 0);
  CHECK_EQ(perfcore_session_attach(session), -EINVAL);
}
