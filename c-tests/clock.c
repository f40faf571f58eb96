/* The offset of each clock from the perf clock. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "recorder.h"

static const int clocks[] = {CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_REALTIME, CLOCK_TAI};

static void check_offset_places_a_fault(int clock) {
  struct recorder *recorder = attach_recorder(1, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_PERF_CLOCK));
  int64_t offset, before = clock_ns(clock);
  uint64_t bound;
  write_pages(recorder->memory, 1);
  int64_t after = clock_ns(clock);
  CHECK_EQ(perfcore_clock_offset_bounded(clock, &offset, &bound), 0);
  int64_t slack = (int64_t)bound + (clock_ns(clock) - before) / 2000;
  perfcore_session_close(recorder->session);
  CHECK_RANGE(recorder->last_in_range.time_ns + offset, before - slack, after + slack);
}

TEST(clock_offset_places_a_fault_between_two_readings) {
  for (int index = 0; index < 5; index++) check_offset_places_a_fault(clocks[index]);
}

/* The kernel keeps the difference between these two clocks to the nanosecond. */
TEST(clock_offset_bounds_hold_for_a_known_difference) {
  need_perf_events();
  for (int round = repeats(200); round > 0; round--) {
    int64_t offsets[2], began = clock_ns(CLOCK_MONOTONIC);
    uint64_t bounds[2];
    CHECK_EQ(perfcore_clock_offset_bounded(CLOCK_TAI, &offsets[0], &bounds[0]), 0);
    CHECK_EQ(perfcore_clock_offset_bounded(CLOCK_REALTIME, &offsets[1], &bounds[1]), 0);
    int64_t slack = (int64_t)(bounds[0] + bounds[1]) + (clock_ns(CLOCK_MONOTONIC) - began) / 2000;
    CHECK_RANGE((offsets[0] - offsets[1] + 500000000) % 1000000000 - 500000000, -slack, slack);
  }
}

TEST(clock_offset_needs_no_thread_and_leaves_nothing) {
  need_perf_events();
  int before = open_descriptors();
  char name[16];
  pthread_setname_np(pthread_self(), "fifteen-letters");
  deny_syscall(SYS_clone, EPERM);
  deny_syscall(SYS_clone3, EPERM);
  CHECK(perfcore_clock_offset(CLOCK_MONOTONIC) != INT64_MIN);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
  CHECK_EQ(pthread_getname_np(pthread_self(), name, sizeof name), 0);
  CHECK(strcmp(name, "fifteen-letters") == 0);
}

TEST(clock_offset_and_sessions_follow_a_time_namespace) {
  need_perf_events();
  if (unshare(CLONE_NEWTIME) != 0) skip("cannot make a time namespace");
  int fd = open("/proc/self/timens_offsets", O_WRONLY);
  REQUIRE(write(fd, "monotonic 1000 5000", 19) == 19);
  pid_t child = fork();
  if (child == 0) {
    check_offset_places_a_fault(CLOCK_MONOTONIC);
    struct recorder *recorder = attach_recorder(1, ALL_FAULTS, NULL);
    int64_t before = clock_ns(CLOCK_MONOTONIC);
    write_pages(recorder->memory, 1);
    perfcore_session_stop(recorder->session);
    CHECK_RANGE(recorder->last_in_range.time_ns, before, clock_ns(CLOCK_MONOTONIC));
    _exit(0);
  }
  check_child(child);
}

TEST(clock_offset_says_why_it_failed) {
  int64_t offset = 7;
  uint64_t bound = 7;
  CHECK_EQ(perfcore_clock_offset_bounded(CLOCK_PROCESS_CPUTIME_ID, &offset, &bound), -EINVAL);
  CHECK_ERROR("CLOCK_BOOTTIME");
  CHECK_EQ(perfcore_clock_offset_bounded(CLOCK_MONOTONIC, &offset, NULL), -EINVAL);
  CHECK_EQ(offset, 7);
  CHECK_EQ(bound, 7);
  deny_perf_events(EPERM);
  CHECK(perfcore_clock_offset(CLOCK_MONOTONIC) == INT64_MIN);
  CHECK_ERROR("seccomp");
}
