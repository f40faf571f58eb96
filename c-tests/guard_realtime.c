/* The guard with PERFCORE_GUARD_REALTIME: blocking, preemption, system calls and deadlines. */
#include <perfcore.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"

#define MILLISECOND INT64_C(1000000)

static perfcore_guard *guard;
static int can;
static char text[1 << 14];

static void open_guard(uint64_t deadline_ns, uint32_t flags) {
  struct perfcore_guard_opts opts = {
      .size = sizeof opts, .flags = PERFCORE_GUARD_REALTIME | flags, .deadline_ns = deadline_ns};
  CHECK_EQ(perfcore_guard_open(&opts, &guard), 0);
  can = perfcore_guard_capabilities(guard);
}

static struct perfcore_block leave(void) {
  struct perfcore_block block = {.size = sizeof block};
  CHECK_EQ(perfcore_guard_leave_block(guard, &block), 0);
  return block;
}

static const char *report(void) {
  CHECK_RANGE(perfcore_guard_report(guard, text, sizeof text), 1, sizeof text - 1);
  return text;
}

/* These make no system call but those that they are for. */
__attribute__((noipa)) static void wait_for(int milliseconds) { REQUIRE(usleep(1000 * milliseconds) == 0); }
__attribute__((noipa)) static void ask_for_parent(int times) {
  while (times-- > 0) getppid();
}
static void run_for(int64_t nanoseconds) {
  for (int64_t end = clock_ns(CLOCK_MONOTONIC) + nanoseconds; clock_ns(CLOCK_MONOTONIC) < end;) continue;
}

TEST(guard_realtime_says_what_it_can_see) {
  open_guard(0, 0);
  CHECK_EQ(!!(can & PERFCORE_GUARD_TIMES_SWITCHES), perf_events_allowed());
  CHECK_EQ(!!(can & PERFCORE_GUARD_HAS_BLOCKING_STACKS), kernel_events_allowed());
  if (!kernel_events_allowed()) CHECK(!(can & PERFCORE_GUARD_SEES_SYSCALLS));
  perfcore_guard_enter(guard);
  struct perfcore_block block = leave();
  CHECK_EQ(block.faults, 0);
  CHECK_EQ(block.blocked, 0);
  CHECK_EQ(block.syscalls, can & PERFCORE_GUARD_SEES_SYSCALLS ? 0 : UINT64_MAX);
  CHECK_EQ(block.blocked_ns, can & PERFCORE_GUARD_TIMES_SWITCHES ? 0 : UINT64_MAX);

  perfcore_guard_close(guard);
  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  perfcore_guard_enter(guard);
  CHECK_EQ(leave().wall_ns, UINT64_MAX);
  CHECK(!PERFCORE_REALTIME_SAFE(guard, 0));
  CHECK_ERROR("only a real-time guard");
}

TEST(guard_realtime_counts_and_times_each_wait_in_its_own_blocks) {
  open_guard(15 * MILLISECOND, 0);
  wait_for(1);
  int64_t began = clock_ns(CLOCK_MONOTONIC);
  perfcore_guard_enter(guard);
  wait_for(20);
  perfcore_guard_enter(guard);
  wait_for(20), wait_for(20);
  struct perfcore_block inner = leave(), outer = leave();
  CHECK_EQ(inner.blocked, 2);
  CHECK_EQ(outer.blocked, 3);
  CHECK_RANGE(outer.wall_ns, inner.wall_ns + 20 * MILLISECOND, clock_ns(CLOCK_MONOTONIC) - began);
  CHECK(outer.missed_deadline);
  if (can & PERFCORE_GUARD_TIMES_SWITCHES)
    CHECK_RANGE(inner.blocked_ns + inner.preempted_ns, 20 * MILLISECOND, inner.wall_ns);
  CHECK_CONTAINS(report(), "1 block: median ");
  CHECK_CONTAINS(text, "1 missed the deadline of 15.0 ms.\nIn them the thread blocked 3 times");
  if (can & PERFCORE_GUARD_TIMES_SWITCHES) CHECK_CONTAINS(line_with(text, "  block 0, "), " ms blocked");
  if (can & PERFCORE_GUARD_HAS_BLOCKING_STACKS)
    CHECK_CONTAINS(line_with(text, "Blocked 3 times for "), "nanosleep");
  else
    CHECK_CONTAINS(text, "Where it blocked is unknown");
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int step;

static void *hold_the_lock(void *waiter) {
  char path[64], state[256];
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)(intptr_t)waiter);
  pthread_mutex_lock(&lock);
  step = 1;
  for (int is_asleep = 0; !is_asleep; sleep_ms(1)) {
    FILE *file = fopen(path, "r");
    REQUIRE(file && fgets(state, sizeof state, file) && fclose(file) == 0);
    is_asleep = step == 2 && strstr(state, ") S ");
  }
  pthread_mutex_unlock(&lock);
  return NULL;
}

__attribute__((noipa)) static void mix_under_the_lock(void) {
  step = 2;
  REQUIRE(pthread_mutex_lock(&lock) == 0);
}

TEST(guard_realtime_fails_a_contended_mutex_and_names_the_line) {
  if (IS_SANITIZED) skip("the sanitizer's own faults would fail it first");
  open_guard(0, PERFCORE_GUARD_CALLCHAINS);
  pthread_t holder = spawn(hold_the_lock, (void *)(intptr_t)gettid());
  while (step == 0) sched_yield();
  CHECK(!PERFCORE_REALTIME_SAFE(guard, mix_under_the_lock()));
  CHECK_ERROR("blocked 1 time");
  if (can & PERFCORE_GUARD_HAS_BLOCKING_STACKS) CHECK_CONTAINS(report(), "mix_under_the_lock (guard_realtime.c:");
  if (can & PERFCORE_GUARD_SEES_SYSCALLS) CHECK_CONTAINS(report(), "1 call of futex in ");
  join(holder);
}

static void *keep_busy(void *unused) {
  while (step == 0) continue;
  return unused;
}

TEST(guard_realtime_tells_preemption_from_blocking_and_lets_it_pass) {
  if (IS_SANITIZED) skip("the sanitizer's own faults would fail it");
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(nth_cpu(0), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  open_guard(0, 0);
  pthread_t rival = spawn(keep_busy, NULL);
  run_for(1);
  struct perfcore_block block = {0};
  for (int attempt = 0; attempt < 100 && block.preempted == 0; attempt++) {
    perfcore_guard_enter(guard);
    run_for(30 * MILLISECOND);
    block = leave();
  }
  int is_safe = PERFCORE_REALTIME_SAFE(guard, run_for(30 * MILLISECOND));
  step = 1;
  join(rival);
  CHECK(is_safe);
  CHECK(block.preempted > 0);
  CHECK_EQ(block.blocked, 0);
  if (can & PERFCORE_GUARD_TIMES_SWITCHES) CHECK_RANGE(block.preempted_ns, 1, block.wall_ns);
}

TEST(guard_realtime_counts_system_calls_however_many_in_or_between_blocks) {
  open_guard(0, 0);
  if (!(can & PERFCORE_GUARD_SEES_SYSCALLS)) skip("needs tracepoints");
  ask_for_parent(1);
  CHECK(!PERFCORE_REALTIME_SAFE(guard, ask_for_parent(3)));
  CHECK_ERROR("made 3 system calls.\n3 calls of getppid in ");
  const int counts[] = {0, 1, 50, 3000};
  for (int between = 0; between < 4; between++) {
    for (int inside = 0; inside < 4; inside++) {
      ask_for_parent(counts[between]);
      perfcore_guard_enter(guard);
      ask_for_parent(counts[inside]);
      CHECK_EQ(leave().syscalls, counts[inside]);
    }
  }
  CHECK_CONTAINS(report(), "made 12207 system calls");
  CHECK_CONTAINS(text, "more system calls without a record");
}

TEST(guard_realtime_makes_no_system_call_itself) {
  need_perf_events();
  open_guard(0, 0);
  CHECK(can & PERFCORE_GUARD_NO_SYSCALLS);
  deny_syscall(SYS_read, EPERM), deny_syscall(SYS_ioctl, EPERM), deny_syscall(SYS_getrusage, EPERM);
  for (int round = 0; round < 5; round++) {
    wait_for(1);
    perfcore_guard_enter(guard);
    wait_for(20);
    struct perfcore_block block = leave();
    CHECK_EQ(block.blocked, 1);
    CHECK_EQ(block.syscalls, can & PERFCORE_GUARD_SEES_SYSCALLS ? 1 : UINT64_MAX);
  }
}

TEST(guard_realtime_fails_a_missed_deadline_and_keeps_its_report_out_of_the_outer_block) {
  if (IS_SANITIZED) skip("the sanitizer's own faults would fail it first");
  open_guard(MILLISECOND, 0);
  run_for(1);
  perfcore_guard_enter(guard);
  int is_safe = PERFCORE_REALTIME_SAFE(guard, run_for(2 * MILLISECOND));
  struct perfcore_block outer = leave();
  CHECK(!is_safe);
  CHECK_ERROR("missed its deadline of 1.0 ms");
  CHECK_EQ(outer.faults, 0);
  CHECK_EQ(outer.blocked, 0);
  CHECK_EQ(outer.syscalls, can & PERFCORE_GUARD_SEES_SYSCALLS ? 0 : UINT64_MAX);
}

TEST(guard_realtime_shows_where_the_longest_blocks_went) {
  need_perf_events();
  char *memory = fresh_pages(100);
  open_guard(0, 0);
  for (int block = 0; block < 1000; block++) {
    perfcore_guard_enter(guard);
    if (block == 700) write_pages(memory, 100), wait_for(200);
    perfcore_guard_leave(guard);
    if (block % 350 == 0) report();
  }
  CHECK_CONTAINS(report(), "1000 blocks: median ");
  const char *longest = line_with(text, "  block 700, ");
  CHECK_CONTAINS(longest, " in faults, ");
  CHECK_CONTAINS(longest, " ms blocked, ");
}

TEST(guard_allows_a_budget_of_faults) {
  char *memory = fresh_pages(7);
  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  CHECK(PERFCORE_FAULTS_AT_MOST(guard, 3, memory = write_pages(memory, 3)));
  CHECK(!PERFCORE_FAULTS_AT_MOST(guard, 3, write_pages(memory, 4)));
  CHECK_ERROR("4 faults, of 3 allowed:\n4 ");
}

/* Each time that it wakes, it takes the CPU. */
static void *keep_waking(void *unused) {
  while (step == 0) usleep(200);
  return unused;
}

TEST(guard_realtime_keeps_the_place_of_a_wait_through_many_preemptions) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(nth_cpu(0), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  open_guard(0, 0);
  if (!(can & PERFCORE_GUARD_HAS_BLOCKING_STACKS)) skip("needs kernel mode");
  perfcore_guard_enter(guard);
  wait_for(20);
  perfcore_guard_leave(guard);
  pthread_t rival = spawn(keep_waking, NULL);
  for (uint64_t preempted = 0; preempted < 140; preempted += leave().preempted) {
    perfcore_guard_enter(guard);
    run_for(MILLISECOND);
  }
  step = 1;
  join(rival);
  CHECK_CONTAINS(report(), "Blocked 1 time for ");
}
