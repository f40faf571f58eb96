/* Blocks that must not pass for clean: on another thread, with memory that the kernel fills at once,
 * and beside a signal handler's. */
#include <malloc.h>
#include <perfcore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

static perfcore_guard *guard;
static char text[8192];

static const char *report(void) {
  CHECK_RANGE(perfcore_guard_report(guard, text, sizeof text), 1, sizeof text - 1);
  return text;
}

static void *open_guard(void *unused) {
  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  return unused;
}

static void *check_blocks_are_unknown(void *unused) {
  perfcore_guard_enter(guard);
  CHECK_EQ(perfcore_guard_leave(guard), UINT64_MAX);
  CHECK(!PERFCORE_NO_FAULTS(guard, 0));
  CHECK_ERROR("opts.tid");
  return unused;
}

TEST(guard_entered_on_another_thread_is_unknown) {
  char *memory = fresh_pages(3);
  open_guard(NULL);
  join(spawn(check_blocks_are_unknown, NULL));
  CHECK_CONTAINS(report(), "another thread, whose faults are unknown: 2.");
  CHECK(!strstr(text, "No faults"));
  perfcore_guard_enter(guard);
  write_pages(memory, 3);
  CHECK_EQ(perfcore_guard_leave(guard), 3);
}

/* libc gives the second thread the stack, and so the thread pointer, of the first. */
TEST(guard_of_a_thread_that_has_exited_is_unknown_on_its_successor) {
  join(spawn(open_guard, NULL));
  join(spawn(check_blocks_are_unknown, NULL));
}

static void lock_future_memory(int flags) {
  if (IS_SANITIZED) skip("the sanitizer ignores mlockall");
  struct rlimit limit;
  REQUIRE(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  if (geteuid() != 0 && limit.rlim_cur < 8 << 20) skip("less than 8 MiB may be locked");
  if (mlockall(MCL_FUTURE | flags) != 0) skip("memory cannot be locked");
}

static void *volatile block;

/* Evaluates an expression in a block, which must take as many faults as rusage counts, and some. */
#define CHECK_FILLS(...)                             \
  do {                                               \
    long before = faults_by_rusage();                \
    perfcore_guard_enter(guard);                     \
    (void)(__VA_ARGS__);                             \
    long expected = faults_by_rusage() - before;     \
    CHECK_EQ(perfcore_guard_leave(guard), expected); \
    CHECK(expected > 0);                             \
  } while (0)

static void *map_pages(size_t pages, int flags) {
  return mmap(NULL, pages * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void map_and_unmap(int times, int protection) {
  while (times-- > 0) munmap(mmap(NULL, page_size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), page_size);
}

static void *map_pages_at(void *address, size_t pages, int flags) {
  return mmap(address, pages * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | flags, -1,
              0);
}

TEST(guard_counts_filled_pages_that_are_gone_or_among_others) {
  if (IS_SANITIZED) skip("the sanitizer faults as it follows mappings");
  char *reserve = map_pages(1 << 19, MAP_NORESERVE);
  madvise(map_pages_at(reserve, 1, MAP_NORESERVE), page_size, MADV_DONTNEED);
  map_and_unmap(1, PROT_NONE);
  open_guard(NULL);
  CHECK_FILLS(madvise(map_pages(30, MAP_POPULATE), 30 * page_size, MADV_DONTNEED));
  char *last = reserve + ((1 << 19) - 30) * page_size, *small = map_pages(60, 0);
  CHECK_FILLS(map_pages_at(last, 30, MAP_POPULATE | MAP_NORESERVE));
  map_pages(1, 0);
  CHECK_FILLS(munmap(map_pages_at(small + 30 * page_size, 30, MAP_POPULATE), 30 * page_size));
  map_pages(1, 0);
  CHECK_FILLS(map_pages_at(small, 30, MAP_POPULATE), map_pages_at(small, 30, 0));
  CHECK_FILLS(map_and_unmap(5000, PROT_NONE), map_pages(30, MAP_POPULATE));
}

TEST(guard_counts_what_the_kernel_fills_under_mlockall) {
  need_perf_events();
  mallopt(M_MMAP_THRESHOLD, 512 << 10);
  malloc_trim(0);
  open_guard(NULL);
  lock_future_memory(0);
  /* This is filled too, and the kernel merges the next with it. */
  block = malloc(600 << 10);
  CHECK_FILLS(block = malloc(700 << 10));
  CHECK_FILLS(free(block), block = malloc(900 << 10), free(block));
  CHECK_CONTAINS(report(), " faults as the kernel filled anonymous memory (");
  CHECK(!PERFCORE_NO_FAULTS(guard, block = sbrk(20 * page_size)));
  CHECK_ERROR("20 faults as the kernel filled the heap");
  CHECK(PERFCORE_NO_FAULTS(guard, write_pages(block, 20)));
  munmap(map_pages(100, 0), 100 * page_size);
  CHECK_FILLS(block = map_pages(101, 0));
  map_pages(100, 0);
  CHECK(PERFCORE_NO_FAULTS(guard, mprotect(block, page_size, PROT_READ)));
  /* More than the ring has room for. */
  CHECK_FILLS(map_and_unmap(10000, PROT_READ | PROT_WRITE));
}

static int has_breakpoints(void) {
  perfcore_counters *counters = NULL;
  snprintf(text, sizeof text, "mem:%p:x:u", (void *)mremap);
  int result = perfcore_counters_open(text, NULL, &counters);
  perfcore_counters_close(counters);
  return result == 0;
}

TEST(guard_counts_locked_memory_that_realloc_grows) {
  need_perf_events();
  if (IS_SANITIZED) skip("the sanitizer's realloc copies");
  if (!has_breakpoints()) skip("no hardware breakpoints");
  mallopt(M_MMAP_THRESHOLD, 256 << 10);
  /* More guards than a thread has breakpoints. */
  for (int count = 0; count < 20; count++) {
    struct perfcore_guard_opts small = {.size = sizeof small, .capacity = 64};
    CHECK_EQ(perfcore_guard_open(&small, &guard), 0);
  }
  block = realloc(malloc(300 << 10), 350 << 10);
  CHECK(PERFCORE_NO_FAULTS(guard, block = realloc(block, 400 << 10)));
  lock_future_memory(0);
  block = malloc(300 << 10);
  CHECK_FILLS(block = realloc(block, 812 << 10));
  CHECK_CONTAINS(report(), "as the kernel filled memory that the block grew");
  CHECK(PERFCORE_NO_FAULTS(guard, block = realloc(block, 300 << 10)));
  CHECK_FILLS(free(realloc(block, 900 << 10)));
}

TEST(guard_counts_a_populated_mapping_and_not_a_lazy_one) {
  int file = memfd_create("samples", 0);
  REQUIRE(ftruncate(file, 9 * page_size) == 0);
  map_pages(1, 0);
  open_guard(NULL);
  CHECK_FILLS(map_pages(40, MAP_POPULATE));
  CHECK_FILLS(munmap(map_pages(30, MAP_POPULATE), 30 * page_size));
  CHECK_FILLS(mmap(NULL, 9 * page_size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0));
  if (perf_events_allowed()) CHECK_CONTAINS(report(), "as the kernel filled /memfd:samples");
  if (IS_SANITIZED) return;
  /* What is filled between blocks is not theirs. */
  map_pages(50, MAP_POPULATE);
  CHECK(PERFCORE_NO_FAULTS(guard, map_pages(50, 0)));
  map_pages(50, MAP_POPULATE);
  CHECK_FILLS(write_pages(map_pages(50, 0), 2));
}

TEST(guard_calls_a_mapping_clean_that_is_locked_only_on_fault) {
  map_pages(1, 0);
  lock_future_memory(MCL_ONFAULT);
  open_guard(NULL);
  CHECK(PERFCORE_NO_FAULTS(guard, map_pages(50, 0)));
}

TEST(guard_sees_a_locked_mapping_without_rusage) {
  need_perf_events();
  open_guard(NULL);
  lock_future_memory(0);
  deny_syscall(SYS_getrusage, EPERM);
  CHECK(!PERFCORE_NO_FAULTS(guard, map_pages(50, 0)));
  CHECK_ERROR("as the kernel filled");
}

static char *handlers_page;
static volatile sig_atomic_t handled, handler_mistakes;

static void run_blocks_of_its_own(int number) {
  (void)number;
  perfcore_guard_enter(guard);
  handler_mistakes += perfcore_guard_leave(guard) != 0;
  discard_pages(handlers_page, 1);
  perfcore_guard_enter(guard);
  write_pages(handlers_page, 1);
  handler_mistakes += perfcore_guard_leave(guard) != 1;
  handled++;
}

/* Now and then the kernel adds a real fault of its own, so the bounds are from rusage. */
TEST(guard_blocks_in_a_signal_handler_leave_the_interrupted_one_right) {
  enum { PAGES = 64 };
  char *memory = fresh_pages(PAGES);
  handlers_page = fresh_pages(1);
  open_guard(NULL);
  timer_t timer;
  struct timespec interval = {0, 20000000 / repeats(200) / (repeats(10) < 10 ? 1 : 2)};
  signal(SIGUSR1, run_blocks_of_its_own);
  raise(SIGUSR1);
  handler_mistakes = handled = 0;
  long at_start = faults_by_rusage();
  REQUIRE(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer) == 0);
  REQUIRE(timer_settime(timer, 0, &(struct itimerspec){interval, interval}, NULL) == 0);
  for (int round = 0; round < repeats(5000); round++) {
    discard_pages(memory, PAGES);
    long before = faults_by_rusage();
    perfcore_guard_enter(guard);
    write_pages(memory, PAGES);
    uint64_t faults = perfcore_guard_leave(guard);
    /* A block includes those that nest in it. */
    CHECK_RANGE(faults, PAGES, faults_by_rusage() - before);
  }
  signal(SIGUSR1, SIG_IGN);
  CHECK(handled > 10);
  CHECK_RANGE(handler_mistakes, 0, faults_by_rusage() - at_start - handled - (long)repeats(5000) * PAGES);
}
