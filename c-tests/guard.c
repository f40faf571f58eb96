/* The guard. Its counts hold for the fallback too. */
#include <fcntl.h>
#include <perfcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

#define OPTS(...) (&(struct perfcore_guard_opts){.size = sizeof(struct perfcore_guard_opts), __VA_ARGS__})

static perfcore_guard *guard;
static struct perfcore_fault faults[256];
static char text[8192];

static void open_guard(const struct perfcore_guard_opts *opts) { CHECK_EQ(perfcore_guard_open(opts, &guard), 0); }

static const char *report(void) {
  CHECK_RANGE(perfcore_guard_report(guard, text, sizeof text), 1, sizeof text - 1);
  return text;
}

static char *guarded_write(char *memory, size_t pages) {
  perfcore_guard_enter(guard);
  memory = write_pages(memory, pages);
  CHECK_EQ(perfcore_guard_leave(guard), pages);
  return memory;
}

TEST(guard_counts_exactly_however_many_faults_in_or_between_blocks) {
  const size_t sizes[] = {0, 1, 7, 1900, 5000};
  char *memory = fresh_pages(5000);
  open_guard(NULL);
  for (int inside = 0; inside < 5; inside++) {
    for (int outside = 0; outside < 5; outside += 1 + inside / 3) {
      write_pages(memory, sizes[outside]), discard_pages(memory, 5000);
      guarded_write(memory, sizes[inside]), discard_pages(memory, 5000);
    }
  }
  CHECK_CONTAINS(report(), perf_events_allowed() ? "without a record" : "20740 faults, at unknown places");
}

TEST(guard_allocates_nothing) {
  char *memory = fresh_pages(300);
  open_guard(OPTS(.flags = PERFCORE_GUARD_CALLCHAINS));
  long before = allocation_count();
  for (size_t pages = 0; pages < 20; pages++) memory = write_pages(guarded_write(memory, pages), 1);
  CHECK_EQ(allocation_count(), before);
}

TEST(guard_makes_no_system_call) {
  need_perf_events();
  char *memory = fresh_pages(300);
  open_guard(OPTS(.flags = PERFCORE_GUARD_CALLCHAINS));
  CHECK_EQ(perfcore_guard_capabilities(guard), PERFCORE_GUARD_HAS_LOCATIONS | PERFCORE_GUARD_NO_SYSCALLS |
                                                   (kernel_events_allowed() ? PERFCORE_GUARD_SEES_KERNEL : 0));
  deny_syscall(SYS_read, EPERM), deny_syscall(SYS_ioctl, EPERM), deny_syscall(SYS_getrusage, EPERM);
  for (size_t pages = 0; pages < 20; pages++) memory = write_pages(guarded_write(memory, pages), 1);
  /* Only an overflow needs the kernel, and without it the count is unknown, not wrong. */
  perfcore_guard_enter(guard);
  write_pages(fresh_pages(5000), 5000);
  CHECK_EQ(perfcore_guard_leave(guard), UINT64_MAX);
}

TEST(guard_keeps_each_fault_until_it_is_taken) {
  need_perf_events();
  char *memory = fresh_pages(10), *file = need_uncached_pages(1);
  open_guard(NULL);
  int64_t began = clock_ns(CLOCK_MONOTONIC);
  guarded_write(write_pages(guarded_write(memory, 2), 3), 0);
  perfcore_guard_enter(guard);
  read_pages(file, 1);
  CHECK_EQ(perfcore_guard_leave(guard), 1);
  guarded_write(memory, 0);
  CHECK_CONTAINS(report(), "1 major fault in read_pages");
  CHECK_EQ(perfcore_guard_faults(guard, faults, 1), 1);
  CHECK_EQ(perfcore_guard_faults(guard, faults + 1, 9), 2);
  CHECK_EQ(perfcore_guard_faults(guard, faults + 3, 9), 0);
  CHECK_EQ(faults[0].addr, (uintptr_t)memory);
  CHECK_EQ(faults[1].addr, (uintptr_t)memory + page_size);
  CHECK_EQ(faults[2].addr, (uintptr_t)file);
  CHECK_EQ(faults[1].block, 0);
  CHECK(!faults[1].major);
  CHECK_EQ(faults[2].block, 2);
  CHECK(faults[2].major);
  CHECK(!faults[2].in_kernel);
  CHECK_RANGE(faults[0].ip - (uintptr_t)write_pages, 0, 100);
  CHECK_RANGE(faults[0].time_ns, began, faults[1].time_ns);
  CHECK_CONTAINS(report(), "2 minor faults in write_pages (memory.c:");
}

enum { RENDER_LINE = __LINE__ + 3 };
__attribute__((noipa)) static void render_audio(volatile char *out) {
  __asm__ volatile("" : : "r"(__builtin_frame_address(0)) : "memory");
  for (size_t page = 0; page < 3; page++) out[page * page_size] = 1;
  __asm__ volatile("" : : : "memory");
}

TEST(guard_reports_the_line_and_the_callers) {
  need_perf_events();
  char *memory = fresh_pages(3), expected[128];
  open_guard(OPTS(.flags = PERFCORE_GUARD_CALLCHAINS));
  CHECK_CONTAINS(report(), "No faults");
  CHECK(!PERFCORE_NO_FAULTS(guard, render_audio(memory)));
  snprintf(expected, sizeof expected, "3 minor faults in render_audio (guard.c:%d), touching anonymous memory (",
           RENDER_LINE);
  CHECK_ERROR(expected);
  CHECK(PERFCORE_NO_FAULTS(guard, render_audio(memory)));
  CHECK_CONTAINS(report(), expected);
  CHECK_CONTAINS(text, "\n    from test_guard_reports_the_line_and_the_callers (guard.c:");
  uint64_t chains[3][40];
  CHECK_EQ(perfcore_guard_faults_with_callchains(guard, faults, 3, chains[0], 40), 3);
  CHECK_EQ(chains[2][0], faults[2].ip);
  CHECK(chains[2][1] != 0);
  CHECK_EQ(chains[2][39], 0);
}

TEST(guard_blames_the_caller_for_a_fault_in_the_kernel) {
  char *memory = fresh_pages(1);
  int ends[2];
  REQUIRE(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
  open_guard(NULL);
  int sees_kernel = !!(perfcore_guard_capabilities(guard) & PERFCORE_GUARD_SEES_KERNEL);
  perfcore_guard_enter(guard);
  REQUIRE(read(ends[0], memory, 1) == 1);
  CHECK_EQ(perfcore_guard_leave(guard), sees_kernel);
  if (!sees_kernel) return CHECK_CONTAINS(report(), "perf_event_paranoid=1");
  if (!perf_events_allowed()) return;
  CHECK_EQ(perfcore_guard_faults(guard, faults, 9), 1);
  CHECK(faults[0].in_kernel);
  CHECK((int64_t)faults[0].ip > 0);
  CHECK_CONTAINS(report(), "1 minor fault in the kernel, for ");
  /* In a static program, libc cannot be told from its callers. */
  if (getauxval(AT_BASE))
    CHECK_CONTAINS(text, "called from test_guard_blames_the_caller_for_a_fault_in_the_kernel (guard.c:");
}

TEST(guard_blocks_nest) {
  char *memory = fresh_pages(9);
  open_guard(NULL);
  CHECK_EQ(perfcore_guard_leave(guard), UINT64_MAX);
  perfcore_guard_enter(guard);
  write_pages(guarded_write(write_pages(memory, 2), 3), 4);
  CHECK_EQ(perfcore_guard_leave(guard), 9);
}

TEST(guard_explains_an_inner_block_at_no_cost_to_the_outer) {
  char *memory = fresh_pages(9);
  open_guard(NULL);
  perfcore_guard_enter(guard);
  int was_clean = PERFCORE_NO_FAULTS(guard, write_pages(write_pages(memory, 2) - page_size, 1));
  write_pages(memory + 2 * page_size, 4);
  CHECK_EQ(perfcore_guard_leave(guard), 6);
  CHECK(!was_clean);
  CHECK_ERROR(perf_events_allowed() ? "2 minor faults in write_pages" : "2 faults");
  CHECK_CONTAINS(report(), perf_events_allowed() ? "6 minor faults in write_pages" : "6 faults");
}

TEST(guard_knows_what_a_block_mapped_and_unmapped) {
  need_perf_events();
  int file = memfd_create("samples", 0);
  REQUIRE(file >= 0 && ftruncate(file, 2 * page_size) == 0);
  munmap(write_pages(fresh_pages(1), 1) - page_size, page_size);
  open_guard(NULL);
  perfcore_guard_enter(guard);
  char *memory = mmap(NULL, 2 * page_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  write_pages(memory, 2);
  mmap(memory, 2 * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  write_pages(memory, 1);
  munmap(memory, 2 * page_size);
  CHECK_EQ(perfcore_guard_leave_clean(guard), -EFAULT);
  CHECK_ERROR("touching /memfd:samples (deleted) (");
  CHECK_ERROR("1 minor fault in write_pages");
  /* Before Linux 6.0, those two count as major. */
  CHECK_EQ(atol(line_with(report(), "touching /memfd:samples (deleted) (")), 2);
  CHECK_CONTAINS(line_with(text, "touching anonymous memory ("), "1 minor fault in write_pages");
}

TEST(guard_names_anonymous_memory_among_thousands_of_mappings) {
  enum { MAPPINGS = 5000 };
  need_perf_events();
  char *memory = fresh_pages(MAPPINGS), *last = memory + (MAPPINGS - 2) * page_size;
  for (size_t page = 1; page < MAPPINGS; page += 2) REQUIRE(mprotect(memory + page * page_size, 1, PROT_NONE) == 0);
  open_guard(NULL);
  guarded_write(last, 1);
  munmap(last, page_size);
  CHECK_CONTAINS(report(), "touching anonymous memory (");
}

TEST(guard_blames_no_file_for_the_mappings_that_it_has_no_room_for) {
  need_perf_events();
  int files[70];
  for (int index = 0; index < 70; index++) {
    snprintf(text, sizeof text, "%d", index);
    REQUIRE((files[index] = memfd_create(text, 0)) >= 0 && write(files[index], "x", 1) == 1);
  }
  char *memory = fresh_pages(1);
  munmap(read_pages(memory, 1) - page_size, page_size);
  open_guard(NULL);
  perfcore_guard_enter(guard);
  for (int index = 0; index < 70; index++) {
    memory = mmap((void *)(1l << 36), page_size, PROT_READ, MAP_SHARED, files[index], 0);
    read_pages(memory, 1), munmap(memory, page_size);
  }
  CHECK_EQ(perfcore_guard_leave(guard), 70);
  CHECK_EQ(atol(line_with(report(), "unmapped (uncertain)")), 6);
  CHECK(strstr(text, "memfd:63 "));
}

static _Atomic pid_t audio_tid;
static _Atomic int is_open, is_done;

static void *audio_thread(void *unused) {
  char *memory = fresh_pages(3000);
  prefault_stack();
  audio_tid = gettid();
  while (!is_open) sched_yield();
  for (int block = 0; block < 1000; block++) memory = guarded_write(memory, 3);
  is_done = 1;
  return unused;
}

TEST(guard_is_opened_and_read_by_another_thread) {
  int before = open_descriptors(), taken = 0;
  pthread_t thread = spawn(audio_thread, NULL);
  while (!audio_tid) sched_yield();
  open_guard(OPTS(.tid = audio_tid));
  is_open = 1;
  for (int was_done = 0, count = 0; !was_done || count > 0; taken += count) {
    was_done = is_done;
    count = perfcore_guard_faults(guard, faults, 256);
    for (int index = 0; index < count; index++) CHECK_EQ(faults[index].block, (taken + index) / 3);
  }
  join(thread);
  CHECK_EQ(taken, perf_events_allowed() ? 3000 : 0);
  CHECK_CONTAINS(report(), "3000 ");
  perfcore_guard_close(guard);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static _Atomic size_t pages_to_write;

static void *trading_thread(void *unused) {
  char *memory = fresh_pages(6000);
  prefault_stack();
  audio_tid = gettid();
  while (!is_open) sched_yield();
  perfcore_guard_enter(guard);
  for (; !is_done; sched_yield()) {
    if (pages_to_write) memory = write_pages(memory, pages_to_write), pages_to_write = 0;
  }
  CHECK_EQ(perfcore_guard_leave(guard), 5012);
  return unused;
}

static void have_it_write(size_t pages) {
  for (pages_to_write = pages; pages_to_write;) sched_yield();
}

TEST(guard_shows_the_faults_of_a_block_that_is_still_open) {
  need_perf_events();
  pages_to_write = is_done = 0;
  pthread_t thread = spawn(trading_thread, NULL);
  while (!audio_tid) sched_yield();
  open_guard(OPTS(.tid = audio_tid));
  is_open = 1;
  have_it_write(5);
  CHECK_EQ(perfcore_guard_faults(guard, faults, 256), 5);
  have_it_write(7);
  CHECK_CONTAINS(report(), "12 minor faults in write_pages");
  CHECK(!strstr(text, "without a record"));
  CHECK(!strstr(text, "filled"));
  CHECK_EQ(perfcore_guard_faults(guard, faults + 5, 251), 7);
  CHECK_EQ(faults[11].addr, faults[0].addr + 11 * page_size);
  have_it_write(5000);
  CHECK_CONTAINS(report(), "has filled the ring");
  long recorded = atol(text);
  is_done = 1;
  join(thread);
  CHECK_EQ(atol(report()), recorded);
  CHECK(!strstr(text, "filled"));
  char more[64];
  snprintf(more, sizeof more, "\n%ld more faults without a record", 5012 - recorded);
  CHECK_CONTAINS(text, more);
}

TEST(guard_has_its_whole_capacity_after_faults_were_taken_from_an_open_block) {
  need_perf_events();
  char *memory = fresh_pages(300);
  open_guard(OPTS(.capacity = 250));
  perfcore_guard_enter(guard);
  memory = write_pages(memory, 240);
  /* Taking them faults too, for which the capacity has room. */
  CHECK(perfcore_guard_faults(guard, faults, 256) >= 240);
  perfcore_guard_leave(guard);
  guarded_write(memory, 20);
  int count = perfcore_guard_faults(guard, faults, 256);
  CHECK(count >= 20);
  CHECK_EQ(faults[count - 20].addr, (uintptr_t)memory);
}

TEST(guard_and_profile_share_the_same_faults) {
  need_perf_events();
  perfcore_profile *profile;
  open_guard(NULL);
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
  guarded_write(fresh_pages(123), 123);
  CHECK_EQ(perfcore_profile_stop(profile), 0);
  CHECK(perfcore_profile_write(profile, scratch_path("both.folded")) == 0);
  CHECK_EQ(weight_of(take_file(scratch_path("both.folded")), ";write_pages ", ""), 123);
  CHECK_CONTAINS(report(), "123 minor faults in write_pages");
}

TEST(guard_refuses_misuse) {
  CHECK(perfcore_guard_open(OPTS(.tid = getppid()), &guard) == -ESRCH);
  CHECK(perfcore_guard_open(OPTS(.flags = 4), &guard) == -EINVAL);
  CHECK(perfcore_guard_open(OPTS(.capacity = SIZE_MAX), &guard) == -EINVAL);
  CHECK(perfcore_guard_open(NULL, NULL) == -EINVAL);
  perfcore_guard_enter(NULL), perfcore_guard_close(NULL);
  CHECK(perfcore_guard_leave(NULL) == UINT64_MAX);
  CHECK(perfcore_guard_report(NULL, NULL, 0) == -EINVAL);
  open_guard(NULL);
  CHECK(perfcore_guard_faults(guard, NULL, 1) == -EINVAL);
  CHECK_EQ(perfcore_guard_leave_clean(guard), -EINVAL);
  pid_t child = fork();
  if (child == 0) {
    perfcore_guard_enter(guard);
    CHECK_EQ(perfcore_guard_leave(guard), UINT64_MAX);
    CHECK_EQ(perfcore_guard_faults(guard, faults, 1), -ESTALE);
    perfcore_guard_close(guard);
    _exit(0);
  }
  check_child(child);
  prefault_stack();
  guarded_write(fresh_pages(2), 2);
}
