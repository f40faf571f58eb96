/* CPUs that cannot be had, as made-up sysfs trees. Each PMU has the software PMU's type, so its
 * events open in the real kernel: config 5 is minor faults, 2 all faults, and 99 is absent. */
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "counting.h"
#include "recorder.h"

static void put_pmu_file(const char *pmu, const char *name, const char *text) {
  char path[256];
  snprintf(path, sizeof path, "/sys/bus/event_source/devices/%s/%s", pmu, name);
  put_file(path, text);
}

/* The first of the two kinds of core has the first CPU, and the second the second. */
static void make_two_kinds_of_core(const char *first, const char *second) {
  need_perf_events();
  if (cpu_count() < 2) skip("only one CPU");
  hide_directory("/sys/bus/event_source/devices");
  for (int kind = 0; kind < 2; kind++) {
    char cpus[16];
    snprintf(cpus, sizeof cpus, "%d\n", nth_cpu(kind));
    put_pmu_file(kind ? second : first, "type", "1\n");
    put_pmu_file(kind ? second : first, "cpus", cpus);
    put_pmu_file(kind ? second : first, "format/event", "config:0-15\n");
  }
}

/* The software PMU refuses a generic event that names it, just as Arm's did before Linux 6.6. */
TEST(made_up_big_little_counts_generic_events_by_their_native_numbers) {
  make_two_kinds_of_core("armv8_cortex_a53", "armv8_cortex_a72");
  put_pmu_file("armv8_cortex_a53", "events/inst_retired", "event=0x0005\n");
  put_pmu_file("armv8_cortex_a72", "events/inst_retired", "event=0x0007\n");
  char *memory = fresh_pages(9);
  perfcore_counters *counters = start_counters("instructions", NULL);
  write_pages(memory, 9);
  read_values(counters);
  CHECK_EQ(values[0].raw, 9);
}

static struct recorder *recorder;
static _Atomic int mappings_seen;

static void note_mapping(const struct perfcore_mapping *mapping) {
  mappings_seen += mapping->path && strstr(mapping->path, "elsewhere");
}

static void *do_nothing(void *unused) { return unused; }

TEST(made_up_hybrid_session_sees_mappings_and_forks_on_the_other_kind_of_core) {
  make_two_kinds_of_core("cpu_core", "cpu_atom");
  recorder = new_recorder(4);
  recorder->on_mmap = note_mapping;
  open_recorder(recorder, SPEC("cpu_core/event=5/", .tid = PERFCORE_ALL_THREADS), 1, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  pin_to_cpu(nth_cpu(1));
  REQUIRE(mmap(NULL, page_size, PROT_READ, MAP_SHARED, memfd_create("elsewhere", 0), 0) != MAP_FAILED);
  join(spawn(do_nothing, NULL));
  pin_to_cpu(nth_cpu(0));
  write_pages(recorder->memory, 4);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  check_each_once(recorder, 4);
  CHECK_EQ(mappings_seen, 1);
  CHECK_EQ(recorder->forks, 1);
}

TEST(made_up_hybrid_event_that_one_kind_of_core_lacks_is_counted_on_the_other) {
  make_two_kinds_of_core("cpu_core", "cpu_atom");
  put_pmu_file("cpu_core", "events/l1d_cache", "event=5\n");
  put_pmu_file("cpu_atom", "events/l1d_cache", "event=99\n");
  pin_to_cpu(nth_cpu(0));
  recorder = attach_recorder(6, SPEC("L1-dcache-loads", .period = 1, .tid = PERFCORE_ALL_THREADS), NULL);
  perfcore_counters *counters = start_counters("L1-dcache-loads", SCOPE(CPUS));
  write_pages(recorder->memory, 6);
  read_values(counters);
  CHECK(values[0].raw >= 6);
  CHECK_EQ(values[0].flags, PERFCORE_VALUE_SOME_CPUS);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  check_each_once(recorder, 6);
  CHECK(stats_of(recorder).flags & PERFCORE_STATS_SOME_CPUS);
}

static void make_topdown_cpu(void) {
  make_two_kinds_of_core("cpu_core", "cpu_atom");
  put_pmu_file("cpu_core", "events/slots", "event=2\n");
  put_pmu_file("cpu_core", "events/topdown-retiring", "event=5\n");
  put_pmu_file("cpu_atom", "events/topdown-retiring", "event=5\n");
}

TEST(made_up_topdown_metric_gets_slots_as_its_leader) {
  make_topdown_cpu();
  const char *lists[] = {"topdown-retiring", "topdown-retiring,slots", "{topdown-retiring,slots}"};
  for (int list = 0; list < 3; list++) {
    name_case("%s", lists[list]);
    char *memory = fresh_pages(8);
    int before = open_descriptors();
    perfcore_counters *counters = start_counters(lists[list], SCOPE(PROCESS));
    write_pages(memory, 8);
    read_values(counters);
    CHECK_EQ(values[0].raw, 8);
    CHECK_EQ(open_descriptors() - before, 2);
    if (list > 0) CHECK_EQ(values[1].raw, 8);
    perfcore_counters_close(counters);
  }
}

TEST(made_up_topdown_metric_cannot_have_other_modes_than_its_slots) {
  make_topdown_cpu();
  if (!kernel_events_allowed()) skip("kernel mode is not permitted");
  read_values(start_counters("slots,topdown-retiring:u,{slots,topdown-retiring:u}", SCOPE(PROCESS)));
  CHECK_EQ(values[1].flags & PERFCORE_VALUE_MODIFIER_IGNORED, 0);
  CHECK(values[3].flags & PERFCORE_VALUE_MODIFIER_IGNORED);
}

TEST(made_up_topdown_series_ticks_behind_slots) {
  make_topdown_cpu();
  perfcore_series *series;
  uint64_t time_ns;
  char *memory = fresh_pages(80);
  CHECK_EQ(perfcore_series_open("topdown-retiring", 1000000, NULL, &series), 0);
  write_pages(memory, 80);
  spin_ms(20);
  while (perfcore_series_next(series, 0, &time_ns, values, 1) == 1) continue;
  CHECK_RANGE(values[0].raw, 80, 100);
}

static void make_cpu_with_auxiliary(const char *terms) {
  need_perf_events();
  hide_directory("/sys/bus/event_source/devices");
  put_pmu_file("cpu", "type", "1\n");
  put_pmu_file("cpu", "format/event", "config:0-15\n");
  put_pmu_file("cpu", "events/mem-loads", "event=5\n");
  put_pmu_file("cpu", "events/mem-loads-aux", terms);
}

static int attach_to_loads(uint32_t flags) {
  recorder = new_recorder(6);
  open_recorder(recorder, SPEC("mem-loads:pp", .period = 1, .tid = PERFCORE_ALL_THREADS), 1, OPTS(.flags = flags));
  return perfcore_session_attach(recorder->session);
}

static void *write_recorded_pages(void *unused) { return write_pages(recorder->memory, 6), unused; }

TEST(made_up_loads_get_their_auxiliary_event_for_a_memory_source) {
  make_cpu_with_auxiliary("event=9\n");
  CHECK_EQ(attach_to_loads(0), 0);
  size_t alone = stats_of(recorder).descriptors;
  perfcore_session_close(recorder->session);
  int before = open_descriptors();
  CHECK_EQ(attach_to_loads(PERFCORE_SESSION_MEMORY_SOURCE), 0);
  CHECK_EQ(stats_of(recorder).descriptors, alone + stats_of(recorder).rings);
  CHECK_EQ(stats_of(recorder).descriptors, open_descriptors() - before);
  join(spawn(write_recorded_pages, NULL));
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  check_each_once(recorder, 6);
  perfcore_session_close(recorder->session);
  CHECK_EQ(open_descriptors(), before);
}

TEST(made_up_loads_name_an_auxiliary_event_that_fails) {
  make_cpu_with_auxiliary("event=99\n");
  int before = open_descriptors();
  CHECK_EQ(attach_to_loads(PERFCORE_SESSION_MEMORY_SOURCE), -ENOENT);
  CHECK_ERROR("mem-loads-aux");
  CHECK_EQ(open_descriptors(), before);
}

static _Atomic int listener = -1, starter_tid, threads_to_start, threads_started;

static void *stay(void *unused) { return pause(), unused; }

static void *start_threads(void *unused) {
  pin_to_cpu(nth_cpu(1));
  for (starter_tid = gettid();; sleep_ms(1)) {
    if (threads_started == threads_to_start) continue;
    spawn(stay, NULL);
    threads_started++;
  }
  return unused;
}

/* Holds up the first few opens of a member on that thread, until it has started another. */
static void *start_threads_between_opens(void *unused) {
  while (listener < 0) sched_yield();
  for (;;) {
    struct seccomp_notif open = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &open) != 0) continue;
    int is_member = (int)open.data.args[3] >= 0 && !(open.data.args[4] & PERF_FLAG_FD_NO_GROUP);
    if (is_member && (int)open.data.args[1] == starter_tid && threads_to_start < 8) {
      for (threads_to_start++; threads_started != threads_to_start;) sleep_ms(3);
    }
    struct seccomp_notif_resp reply = {.id = open.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
  }
  return unused;
}

TEST(made_up_loads_attach_to_a_thread_that_starts_others) {
  make_cpu_with_auxiliary("event=9\n");
  spawn(start_threads, NULL), spawn(start_threads_between_opens, NULL);
  while (!starter_tid) sleep_ms(1);
  pin_to_cpu(nth_cpu(0));
  listener = listen_to_syscall(SYS_perf_event_open);
  if (listener < 0) skip("no seccomp notifications");
  CHECK_EQ(attach_to_loads(PERFCORE_SESSION_MEMORY_SOURCE), 0);
  CHECK(threads_started > 0);
  write_recorded_pages(NULL);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  check_each_once(recorder, 6);
}
