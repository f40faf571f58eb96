/* What a session delivers. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "recorder.h"

TEST(session_sample_has_every_field) {
  pin_to_cpu(nth_cpu(1));
  struct recorder *recorder = attach_recorder(1, ALL_FAULTS, NULL);
  int64_t before = clock_ns(CLOCK_MONOTONIC);
  write_pages(recorder->memory + 5, 1);
  int64_t after = clock_ns(CLOCK_MONOTONIC);
  perfcore_session_stop(recorder->session);
  struct perfcore_sample sample = recorder->last_in_range;
  CHECK_EQ(sample.pid, getpid());
  CHECK_EQ(sample.tid, gettid());
  CHECK_EQ(sample.cpu, (unsigned)nth_cpu(1));
  CHECK_EQ(sample.addr, recorder->memory + 5);
  CHECK_RANGE(sample.ip - (uintptr_t)write_pages, 0, 100);
  CHECK_RANGE(sample.time_ns, before, after);
  CHECK_EQ(sample.callchain_len, 0);
  CHECK(!sample.in_kernel);
}

TEST(session_stamps_with_the_chosen_clock) {
  const int clocks[] = {CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_TAI, CLOCK_REALTIME};
  for (int index = 0; index < 4; index++) {
    struct recorder *recorder = attach_recorder(
        1, ALL_FAULTS, OPTS(.clock = clocks[index], .flags = clocks[index] ? 0 : PERFCORE_SESSION_REALTIME_CLOCK));
    int64_t before = clock_ns(clocks[index]);
    write_pages(recorder->memory, 1);
    int64_t after = clock_ns(clocks[index]);
    perfcore_session_close(recorder->session);
    CHECK_RANGE(recorder->last_in_range.time_ns, before, after);
  }
}

TEST(session_mixes_events_and_scopes) {
  char *file = need_uncached_pages(6);
  struct recorder *recorder = new_recorder(9);
  const struct perfcore_event_spec specs[] = {
      {"minor-faults", 0, 0, 0, 0},
      {"major-faults", PERFCORE_ALL_THREADS, 0, 0, 0},
      {"task-clock", PERFCORE_ALL_THREADS, 0, 0, 0},
      {"cpu-clock", 0, 0, 4000000, 0},
  };
  open_recorder(recorder, specs, 4, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  write_pages(recorder->memory, 9);
  read_pages(file, 6);
  spin_ms(200);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 9);
  CHECK_EQ(recorder->by_event[1], 6);
  CHECK(recorder->by_event[3] > 0);
  CHECK(recorder->by_event[2] > recorder->by_event[3]);
}

TEST(session_takes_groups_terms_and_weights) {
  pin_to_cpu(nth_cpu(0));
  struct recorder *recorder = attach_recorder(100, SPEC("{minor-faults/period=4/up, major-faults}", .tid = 0),
                                              OPTS(.flags = PERFCORE_SESSION_CALLCHAINS));
  write_pages(recorder->memory, 100);
  perfcore_session_stop(recorder->session);
  struct perfcore_sample sample = recorder->last_in_range;
  CHECK_EQ(recorder->in_range, 25);
  CHECK_EQ(stats_of(recorder).skipped, 0);
  CHECK_EQ(sample.memory_latency, 0);
  CHECK_EQ(sample.instruction_latency, 0);
  CHECK_EQ(sample.retirement_latency, 0);
}

TEST(session_honours_a_period) {
  pin_to_cpu(nth_cpu(0));
  struct recorder *recorder = attach_recorder(1000, SPEC("minor-faults", .period = 10), NULL);
  write_pages(recorder->memory, 1000);
  perfcore_session_stop(recorder->session);
  CHECK_EQ(recorder->in_range, 100);
}

static long own_switches(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

TEST(session_reports_context_switches_with_any_permission) {
  long at_most = -own_switches();
  struct recorder *recorder = attach_recorder(0, SPEC("context-switches", .tid = 0), NULL);
  long at_least = -own_switches();
  for (int nap = 0; nap < 30; nap++) sleep_ms(2);
  at_least += own_switches();
  perfcore_session_stop(recorder->session);
  CHECK_RANGE(recorder->samples, at_least, at_most + own_switches());
  CHECK(at_least >= 15);
  CHECK_EQ(!(stats_of(recorder).flags & PERFCORE_STATS_USER_ONLY), kernel_events_allowed());
}

TEST(session_reports_migrations_or_refuses) {
  struct recorder *recorder = new_recorder(0);
  pin_to_cpu(nth_cpu(0));
  open_recorder(recorder, SPEC("cpu-migrations", .tid = 0), 1, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), kernel_events_allowed() ? 0 : -EACCES);
  if (!kernel_events_allowed()) return CHECK_ERROR("perf_event_paranoid=1");
  if (cpu_count() < 2) skip("only one CPU");
  for (int move = 1; move <= 10; move++) pin_to_cpu(nth_cpu(move));
  perfcore_session_stop(recorder->session);
  CHECK_EQ(recorder->samples, 10);
}

static uint64_t chain[2];

static void keep_chain(struct recorder *recorder, const struct perfcore_sample *sample) {
  if (sample->addr == (uintptr_t)recorder->memory && sample->callchain_len >= 2)
    memcpy(chain, sample->callchain, sizeof chain);
}

/* The address of its frame makes the compiler keep a frame pointer. */
__attribute__((noinline)) static uintptr_t fault_in_frame(volatile char *memory) {
  __asm__ volatile("" : : "r"(__builtin_frame_address(0)) : "memory");
  *memory = 1;
  __asm__ volatile("" : : : "memory");
  return (uintptr_t)__builtin_return_address(0);
}

TEST(session_records_call_chains) {
  struct recorder *recorder = attach_recorder(1, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_CALLCHAINS));
  recorder->on_sample = keep_chain;
  uintptr_t return_address = fault_in_frame(recorder->memory);
  perfcore_session_stop(recorder->session);
  CHECK_EQ(chain[0], recorder->last_in_range.ip);
  CHECK_EQ(chain[1], return_address);
}

/* On Linux 6.12 the session's call chains inflate the records of the counter's sampler. */
TEST(session_and_page_fault_counter_share_the_same_faults) {
  enum { PAGES = 600 };
  for (int counter_first = 0; counter_first < 2; counter_first++) {
    struct recorder *recorder = new_recorder(PAGES);
    open_recorder(recorder, ALL_FAULTS, 1, OPTS(.flags = PERFCORE_SESSION_CALLCHAINS));
    if (!counter_first) CHECK_EQ(perfcore_session_attach(recorder->session), 0);
    struct page_fault_ctx outer = start_pagefault_counter(BOTH);
    if (counter_first) CHECK_EQ(perfcore_session_attach(recorder->session), 0);
    struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
    for (int page = 0; page < PAGES; page++) {
      write_pages(recorder->memory + page * page_size, 1);
      for (int read = 0; read < page % 7; read++) CHECK_FAULTS(get_pagefault_counter(&ctx), page + 1, 0);
      if (page % 100 == 0) usleep(100);
    }
    CHECK_FAULTS(end_pagefault_counter(&ctx), PAGES, 0);
    end_pagefault_counter(&outer);
    perfcore_session_close(recorder->session);
    check_each_once(recorder, PAGES);
  }
}

TEST(session_shares_the_same_faults_with_another) {
  const struct perfcore_event_spec specs[] = {*ALL_FAULTS, {"major-faults", PERFCORE_ALL_THREADS, 0, 0, 0}};
  struct recorder *recorders[2] = {new_recorder(200), new_recorder(200)};
  recorders[1]->memory = recorders[0]->memory;
  for (int index = 0; index < 2; index++) {
    open_recorder(recorders[index], specs, 2, OPTS(.flags = index ? PERFCORE_SESSION_CALLCHAINS : 0));
    CHECK_EQ(perfcore_session_attach(recorders[index]->session), 0);
  }
  write_pages(recorders[0]->memory, 200);
  for (int index = 1; index >= 0; index--) {
    perfcore_session_close(recorders[index]->session);
    check_each_once(recorders[index], 200);
  }
}

TEST(session_gives_two_specs_for_one_event_a_sample_each) {
  const struct perfcore_event_spec specs[] = {*ALL_FAULTS, {"minor-faults", 0, 0, 0, 0}};
  struct recorder *recorder = new_recorder(100);
  open_recorder(recorder, specs, 2, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  write_pages(recorder->memory, 100);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 100);
  CHECK_EQ(recorder->by_event[1], recorder->by_event[0]);
}

static struct expected_mapping {
  char *address;
  const char *path;
  int is_old, seen;
} expected[4];

static void match_mapping(const struct perfcore_mapping *mapping) {
  for (struct expected_mapping *one = expected; one < expected + 4; one++) {
    if ((uintptr_t)one->address != mapping->addr || one->is_old != (mapping->time_ns == 0)) continue;
    one->seen++;
    CHECK_EQ(mapping->pid, getpid());
    CHECK_EQ(mapping->len, 2 * page_size);
    CHECK_EQ(mapping->file_offset, one->path ? page_size : 0);
    CHECK(one->path ? strcmp(mapping->path, one->path) == 0 : !mapping->path);
  }
}

TEST(session_reports_old_and_new_mappings) {
  struct recorder *recorder = new_recorder(0);
  char path[] = "/var/tmp/perfcore \n\xff-XXXXXX";
  int file = mkstemp(path);
  REQUIRE(file >= 0);
  char *area = mmap(NULL, 16 * page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  recorder->on_mmap = match_mapping;
  open_recorder(recorder, ALL_FAULTS, 1, NULL);
  for (int index = 0; index < 4; index++) {
    if (index == 2) CHECK_EQ(perfcore_session_attach(recorder->session), 0);
    char *address = mmap(area + (1 + 3 * index) * page_size, 2 * page_size, PROT_READ,
                         MAP_FIXED | MAP_PRIVATE | (index % 2 ? MAP_ANONYMOUS : 0), index % 2 ? -1 : file, page_size);
    expected[index] = (struct expected_mapping){address, index % 2 ? NULL : path, index < 2, 0};
  }
  unlink(path);
  perfcore_session_stop(recorder->session);
  for (int index = 0; index < 4; index++) CHECK_EQ(expected[index].seen, 1);
}

static struct perfcore_task tasks[2];
static pid_t child_tid;

static void keep_task(const struct perfcore_task *task, int is_exit) { tasks[is_exit] = *task; }
static void *note_tid(void *unused) { return child_tid = gettid(), unused; }

TEST(session_reports_each_fork_and_exit_once) {
  struct recorder *recorder = new_recorder(0);
  const struct perfcore_event_spec specs[] = {{"task-clock", 0, 0, 0, 0}, *ALL_FAULTS, {"major-faults", -1, 0, 0, 0}};
  recorder->on_task = keep_task;
  open_recorder(recorder, specs, 3, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  join(spawn(note_tid, NULL));
  AWAIT(thread_count() == 1);
  perfcore_session_stop(recorder->session);
  CHECK_EQ(recorder->forks, 1);
  CHECK_EQ(recorder->exits, 1);
  CHECK_EQ(tasks[0].tid, child_tid);
  CHECK_EQ(tasks[0].parent_tid, gettid());
  CHECK_EQ(tasks[0].pid, getpid());
  CHECK_EQ(tasks[1].tid, child_tid);
  CHECK(tasks[1].time_ns > tasks[0].time_ns);
}

TEST(session_delivered_plus_lost_is_what_happened) {
  enum { PAGES = 6000 };
  struct recorder *recorder = attach_recorder(PAGES, SPEC("minor-faults", .tid = 0), OPTS(.ring_bytes = 1));
  for (int run = 0; run < 3; run++) {
    CHECK_RANGE(perfcore_session_drain(recorder->session), 0, 100);
    write_pages(recorder->memory + run * PAGES / 3 * page_size, PAGES / 3);
    CHECK_EQ(perfcore_session_stop(recorder->session), 0);
    /* Faults outside the range, on the library's heap, may be among the lost. */
    CHECK_RANGE(recorder->in_range + recorder->lost - (run + 1) * PAGES / 3, 0, 3);
  }
  struct perfcore_session_stats stats = stats_of(recorder);
  CHECK(recorder->lost > 0);
  CHECK_EQ(stats.lost, (uint64_t)recorder->lost);
  CHECK_EQ(stats.samples, (uint64_t)recorder->samples);
  CHECK_EQ(stats.skipped, 0);
  CHECK(!(stats.flags & PERFCORE_STATS_LOST_INEXACT));
}

static size_t storm_pages;

static void *storm(void *memory) {
  static _Atomic int turn;
  pin_to_cpu(nth_cpu(turn++));
  return write_pages(memory, storm_pages);
}

static void check_order(struct recorder *recorder, const struct perfcore_sample *sample) {
  static uint64_t latest;
  (void)recorder;
  CHECK(sample->time_ns >= latest);
  latest = sample->time_ns;
}

TEST(session_delivers_in_time_order_on_request) {
  enum { THREADS = 3, MOST_PAGES = 9000, SAMPLE_BYTES = 48 };
  struct recorder *recorder =
      attach_recorder(MOST_PAGES, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_TIME_ORDERED, .latency_ms = 1000));
  recorder->on_sample = check_order;
  /* Enough to wake the reader meanwhile, yet they all fit in one ring if it gets no CPU. */
  size_t fitting = stats_of(recorder).ring_bytes / SAMPLE_BYTES * 3 / 4;
  storm_pages = (fitting < MOST_PAGES ? fitting : MOST_PAGES) / THREADS;
  perfcore_session_start(recorder->session);
  pthread_t threads[THREADS];
  for (int index = 0; index < THREADS; index++)
    threads[index] = spawn(storm, recorder->memory + index * storm_pages * page_size);
  for (int index = 0; index < THREADS; index++) join(threads[index]);
  AWAIT(recorder->in_range + recorder->lost >= (long)(THREADS * storm_pages));
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, THREADS * storm_pages);
}

TEST(session_allocates_nothing_per_record) {
  long before = allocation_count();
  struct recorder *recorder = attach_recorder(500, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_CALLCHAINS));
  for (int round = 0; round < 40; round++) {
    if (round == 1) before = allocation_count();
    write_pages(recorder->memory, 500);
    discard_pages(recorder->memory, 500);
    CHECK(perfcore_session_drain(recorder->session) >= 500);
  }
  /* Each new call chain is kept, and the sanitizer's own faults have a few dozen. */
  CHECK_RANGE(allocation_count() - before, 0, 40 * 500 / 50);
  CHECK_EQ(recorder->in_range, 40 * 500);
}

TEST(session_counts_throttling) {
  struct recorder *recorder = attach_recorder(0, SPEC("cpu-clock", .period = 10000), NULL);
  perfcore_session_start(recorder->session);
  spin_ms(100);
  perfcore_session_stop(recorder->session);
  if (stats_of(recorder).throttles == 0) skip("the kernel did not throttle a timer of 100 kHz");
  CHECK_EQ(stats_of(recorder).skipped, 0);
}

enum { DEEPEST = 7 };
static size_t shortest_chain;

__attribute__((noipa)) static void fault_at_depth(char *memory, size_t depth) {
  if (depth)
    fault_at_depth(memory, depth - 1);
  else
    fault_in_frame(memory);
  __asm__ volatile("" : : "r"(__builtin_frame_address(0)) : "memory");
}

static void check_chain(struct recorder *recorder, const struct perfcore_sample *sample) {
  size_t page = (sample->addr - (uintptr_t)recorder->memory) / page_size, depth = page % DEEPEST;
  if (page >= recorder->pages) return;
  if (page == 0) shortest_chain = sample->callchain_len;
  CHECK_EQ(sample->callchain_len, shortest_chain + depth);
  CHECK_EQ(sample->tid, gettid());
  CHECK_EQ(sample->callchain[0], sample->ip);
  for (size_t frame = 1; frame < depth; frame++) CHECK_EQ(sample->callchain[2 + frame], sample->callchain[2]);
}

TEST(session_copies_records_of_mixed_sizes_across_the_end_of_a_ring) {
  enum { PAGES = 3000 };
  pin_to_cpu(nth_cpu(0));
  struct recorder *recorder =
      attach_recorder(PAGES, ALL_FAULTS, OPTS(.ring_bytes = 1, .flags = PERFCORE_SESSION_FRAME_POINTERS));
  recorder->on_sample = check_chain;
  for (size_t page = 0; page < PAGES; page++) {
    fault_at_depth(recorder->memory + page * page_size, page % DEEPEST);
    CHECK(perfcore_session_drain(recorder->session) >= 1);
  }
  check_each_once(recorder, PAGES);
  CHECK_EQ(stats_of(recorder).skipped, 0);
}

static uint64_t weights[2];

static void add_period(struct recorder *recorder, const struct perfcore_sample *sample) {
  (void)recorder;
  weights[sample->event] += sample->period;
}

/* The two share a ring, and only the clock's records state a period. */
TEST(session_gives_each_sample_its_period) {
  struct recorder *recorder = new_recorder(1000);
  const struct perfcore_event_spec specs[] = {{.event = "minor-faults", .period = 10},
                                              {.event = "cpu-clock", .frequency = 500}};
  recorder->on_sample = add_period;
  pin_to_cpu(nth_cpu(0));
  open_recorder(recorder, specs, 2, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  write_pages(recorder->memory, 1000);
  spin_ms(100);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  CHECK_EQ(recorder->in_range, 100);
  CHECK_EQ(weights[0], 10 * recorder->by_event[0]);
  CHECK(recorder->by_event[1] > 0);
  CHECK_EQ(weights[1], 2000000 * recorder->by_event[1]);
}
