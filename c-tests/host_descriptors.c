/* A host that closes or replaces any one of the library's descriptors, of any handle. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "counting.h"
#include "recorder.h"

enum { PAGES = 30, SOFT_LIMIT = 256, HARD_LIMIT = 512, NO_MORE_VICTIMS = 3 };

/* The subject opens its handle, calls `take_descriptor`, and then gives the right count or -EBADF. */
static void (*take_descriptor)(void);

static void page_fault_counter(char *memory) {
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  get_pagefault_counter(&ctx);
  take_descriptor();
  size_t before = get_pagefault_counter(&ctx).soft_fault_count;
  write_pages(memory, PAGES);
  size_t after = get_pagefault_counter(&ctx).soft_fault_count;
  CHECK_EQ(ctx.failed ? errno : (int)(after - before), ctx.failed ? EBADF : PAGES);
  end_pagefault_counter(&ctx);
}

/* A closed member of a group makes the group's read short. */
static int is_refusal(int result) {
  if (result < 0) CHECK_ERROR("closed");
  CHECK(result >= 0 || result == -EBADF || result == -EIO);
  return result < 0;
}

static void count_in(const struct perfcore_counters_opts *scope, char *memory) {
  perfcore_counters *counters = start_counters("minor-faults,task-clock,alignment-faults", scope);
  read_values(counters);
  take_descriptor();
  if (!is_refusal(perfcore_counters_read(counters, values, 3))) {
    uint64_t before = values[0].raw;
    write_pages(memory, PAGES);
    if (!is_refusal(perfcore_counters_stop(counters))) {
      read_values(counters);
      CHECK_EQ(values[0].raw - before, PAGES);
    }
  }
  perfcore_counters_close(counters);
}

static void thread_counters(char *memory) { count_in(NULL, memory); }
static void process_counters(char *memory) { count_in(SCOPE(PROCESS), memory); }

static void regions(char *memory) {
  perfcore_regions *all;
  struct perfcore_region_stats stats = {.size = sizeof stats};
  CHECK_EQ(perfcore_regions_open("minor-faults,task-clock,alignment-faults", &all), 0);
  CHECK_EQ(perfcore_region_enter(all, "before"), 0);
  CHECK_EQ(perfcore_region_leave(all), 0);
  take_descriptor();
  if (!is_refusal(perfcore_region_enter(all, "after"))) {
    write_pages(memory, PAGES);
    if (!is_refusal(perfcore_region_leave(all))) {
      CHECK_EQ(perfcore_regions_get(all, "after", 0, &stats), 0);
      CHECK_EQ(stats.total, PAGES);
    }
  }
  perfcore_regions_close(all);
}

static void series(char *memory) {
  perfcore_series *ticks;
  uint64_t time_ns;
  CHECK_EQ(perfcore_series_open("minor-faults", 1000000, NULL, &ticks), 0);
  take_descriptor();
  write_pages(memory, PAGES);
  values[0].raw = 0;
  while (values[0].raw < PAGES && !is_refusal(perfcore_series_next(ticks, 0, &time_ns, values, 1))) spin_ms(1);
  perfcore_series_close(ticks);
}

static void session(char *memory) {
  (void)memory;
  struct recorder *recorder = attach_recorder(PAGES, ALL_FAULTS, OPTS(.latency_ms = 4));
  CHECK_EQ(perfcore_session_drain(recorder->session) >= 0, 1);
  take_descriptor();
  write_pages(recorder->memory, PAGES);
  int is_refused = is_refusal(perfcore_session_drain(recorder->session));
  is_refused |= is_refusal(perfcore_session_start(recorder->session));
  sleep_ms(10);
  is_refused |= is_refusal(perfcore_session_stop(recorder->session));
  if (!is_refused) check_each_once(recorder, PAGES);
  perfcore_session_close(recorder->session);
}

static void profile(char *memory) {
  perfcore_profile *handle;
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &handle), 0);
  /* By then its thread waits, and has no file open. */
  CHECK_EQ(perfcore_profile_write(handle, "/dev/null"), 0);
  take_descriptor();
  write_pages(memory, PAGES);
  int is_refused = is_refusal(perfcore_profile_write(handle, scratch_path("a.txt")));
  char *text = take_file(scratch_path("a.txt"));
  if (is_refused)
    CHECK_CONTAINS(text, "samples since then are missing");
  else
    CHECK_EQ(atol(line_with(text, "  write_pages\n")), PAGES);
  perfcore_profile_close(handle);
}

static void guard(char *memory) {
  perfcore_guard *handle;
  char *on_disk = uncached_pages(1);
  CHECK_EQ(perfcore_guard_open(NULL, &handle), 0);
  take_descriptor();
  size_t sizes[] = {PAGES, 1, 5000};
  char *places[] = {memory, on_disk ? on_disk : fresh_pages(1), fresh_pages(5000)};
  for (int block = 0; block < 3; block++) {
    perfcore_guard_enter(handle);
    read_pages(places[block], sizes[block]);
    uint64_t faults = perfcore_guard_leave(handle);
    if (faults != UINT64_MAX) CHECK_EQ(faults, sizes[block]);
  }
  perfcore_guard_close(handle);
}

static const struct subject {
  const char *name;
  void (*run)(char *memory);
} subjects[] = {
    {"page-fault counter", page_fault_counter},
    {"thread counters", thread_counters},
    {"process counters", process_counters},
    {"regions", regions},
    {"series", series},
    {"session", session},
    {"profile", profile},
    {"guard", guard},
};

enum host_file { NOTHING, REGULAR_FILE, EVENTFD, OTHER_COUNTERS };
static enum host_file replacement;
static int victim_number, victim = -1, host_fd = -1;

static int is_the_librarys(int fd) {
  char path[32], target[16] = "";
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  return fd != host_fd && readlink(path, target, sizeof target - 1) > 0 && strstr(target, "anon_inode:");
}

static void take_the_victim(void) {
  int seen = 0;
  for (int fd = 3; fd < HARD_LIMIT && victim < 0; fd++)
    if (is_the_librarys(fd) && seen++ == victim_number) victim = fd;
  if (victim < 0) _exit(NO_MORE_VICTIMS);
  if (replacement == NOTHING || replacement == OTHER_COUNTERS) {
    REQUIRE(close(victim) == 0);
    /* These take the number that has become free. */
    if (replacement == OTHER_COUNTERS) start_counters("major-faults", NULL);
    return;
  }
  struct rlimit limit;
  REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  if (limit.rlim_cur < limit.rlim_max) {
    /* Above the soft limit, a check holds for one tick of the kernel's. */
    set_limit(RLIMIT_NOFILE, HARD_LIMIT, HARD_LIMIT);
    sleep_ms(25);
  }
  REQUIRE(dup2(host_fd, victim) == victim);
}

static void run_case(const struct subject *subject, int soft_limit) {
  set_limit(RLIMIT_NOFILE, soft_limit, HARD_LIMIT);
  prefault_program();
  if (replacement == REGULAR_FILE)
    REQUIRE((host_fd = memfd_create("the host's", 0)) >= 0 && ftruncate(host_fd, 4096) == 0);
  if (replacement == EVENTFD) REQUIRE((host_fd = eventfd(7, EFD_NONBLOCK)) >= 0);
  subject->run(fresh_pages(PAGES));
  eventfd_t count;
  if (replacement == REGULAR_FILE) CHECK_EQ(lseek(victim, 0, SEEK_CUR), 0);
  if (replacement == EVENTFD) CHECK_EQ(eventfd_read(victim, &count) == 0 ? count : 0, 7);
}

static void take_each_descriptor_in_turn(int soft_limit) {
  need_perf_events();
  take_descriptor = take_the_victim;
  for (const struct subject *subject = subjects; subject < subjects + sizeof subjects / sizeof *subjects; subject++) {
    for (replacement = NOTHING; replacement <= OTHER_COUNTERS; replacement++) {
      if (repeats(10) < 10 && replacement != REGULAR_FILE) continue;
      int status = 0;
      /* With many CPUs, a session's descriptors are all alike. */
      for (victim_number = 0; status == 0 && victim_number < 10; victim_number++) {
        name_case("%s, descriptor %d, replacement %d", subject->name, victim_number, replacement);
        pid_t child = fork();
        if (child == 0) {
          run_case(subject, soft_limit);
          _exit(0);
        }
        REQUIRE(waitpid(child, &status, 0) == child);
      }
      if (status != 0) CHECK_EQ(status, NO_MORE_VICTIMS << 8);
      CHECK(victim_number > 1);
    }
  }
}

TEST(host_takes_back_any_descriptor_with_no_room_above_the_soft_limit) { take_each_descriptor_in_turn(HARD_LIMIT); }
TEST(host_takes_back_any_descriptor_after_raising_its_soft_limit) { take_each_descriptor_in_turn(SOFT_LIMIT); }

TEST(host_limit_makes_reads_need_no_check) {
  need_perf_events();
  set_limit(RLIMIT_NOFILE, SOFT_LIMIT, HARD_LIMIT);
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  CHECK_RANGE(ctx.soft_fd, SOFT_LIMIT, HARD_LIMIT);
  perfcore_counters *counters = start_counters("task-clock,cpu-clock", NULL);
  struct rlimit limit;
  REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  CHECK_EQ(limit.rlim_cur, SOFT_LIMIT);
  /* A read then works without the calls that check, unless the clock has just ticked. */
  int worked = 0;
  for (int attempt = 0; attempt < 20 && !worked; attempt++) {
    pid_t child = fork();
    if (child == 0) {
      counters = start_counters("task-clock,cpu-clock", NULL);
      deny_syscall(SYS_fcntl, EPERM);
      read_values(counters);
      deny_syscall(SYS_ioctl, EPERM);
      _exit(perfcore_counters_read(counters, values, 2) != 2);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    worked = status == 0;
  }
  CHECK(worked || repeats(10) < 10);
}

static pid_t reader_tid;

static void note_reader(struct recorder *recorder, const struct perfcore_sample *sample) {
  (void)recorder;
  (void)sample;
  reader_tid = (pid_t)syscall(SYS_gettid);
}

/* The host may replace a descriptor at any moment, so a check would not make that thread's read safe. */
TEST(host_has_no_file_read_by_the_reader_thread) {
  struct recorder *recorder = attach_recorder(PAGES, ALL_FAULTS, OPTS(.latency_ms = 2));
  recorder->on_sample = note_reader;
  CHECK_EQ(perfcore_session_start(recorder->session), 0);
  /* Only a tick of the timer delivers so few. */
  for (int page = 0; page < PAGES; page++) {
    write_pages(recorder->memory + page * page_size, 1);
    AWAIT(recorder->in_range == page + 1);
  }
  char path[64], accounts[512] = "";
  snprintf(path, sizeof path, "/proc/self/task/%d/io", reader_tid);
  int fd = open(path, O_RDONLY);
  if (fd < 0) skip("no I/O accounts in /proc");
  REQUIRE(read(fd, accounts, sizeof accounts - 1) > 0);
  CHECK_CONTAINS(accounts, "syscr: 0\n");
  perfcore_session_close(recorder->session);
}
