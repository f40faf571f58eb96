/* Counting without perfcore. */
#include <sys/resource.h>

#include "bare.h"

int bare_fds[MOST_THREADS];

void bare_open_group(int *fds, long events, struct perf_event_attr leader, pid_t tid) {
  struct perf_event_attr member = software_attr(PERF_COUNT_SW_ALIGNMENT_FAULTS);
  member.inherit = leader.inherit;
  leader.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  /* A plain read is cheaper, and is enough to add up one event over threads. */
  if (leader.inherit && events == 1) leader.read_format = 0;
  leader.disabled = 1;
  for (long index = 0; index < events; index++)
    REQUIRE((fds[index] = open_event(index ? &member : &leader, tid, -1, index ? fds[0] : -1)) >= 0);
}

void bare_open_groups(long events, int inherit) {
  struct perf_event_attr leader = software_attr(PERF_COUNT_SW_TASK_CLOCK);
  leader.inherit = inherit;
  REQUIRE(events * crowd_size <= MOST_THREADS);
  for (long thread = 0; thread < crowd_size; thread++)
    bare_open_group(&bare_fds[thread * events], events, leader, crowd_tids[thread]);
}

void bare_close_all(const int *fds, long count) {
  while (count) close(fds[--count]);
}

void keep_hooks_on(void) {
  static const uint64_t configs[] = {PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MIN,
                                     PERF_COUNT_SW_PAGE_FAULTS_MAJ, PERF_COUNT_SW_ALIGNMENT_FAULTS};
  for (size_t index = 0; index < LENGTH(configs); index++) {
    struct perf_event_attr attr = software_attr(configs[index]);
    attr.disabled = 1;
    REQUIRE(open_event(&attr, 0, -1, -1) >= 0);
  }
}

double time_getrusage(long unused) {
  struct rusage usage;
  (void)unused;
  return TIME_OF(3000, getrusage(RUSAGE_THREAD, &usage));
}
