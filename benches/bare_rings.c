/* Sampling one thread without perfcore. */
#include <poll.h>

#include "bare.h"

uint64_t last_word;

struct perf_event_attr bare_sampler(uint64_t fields) {
  struct perf_event_attr attr = software_attr(PERF_COUNT_SW_PAGE_FAULTS_MIN);
  attr.sample_period = 1;
  attr.sample_type = fields;
  return attr;
}

struct perf_event_attr like_a_session(void) {
  struct perf_event_attr attr = bare_sampler(SESSION_FIELDS);
  attr.use_clockid = 1;
  attr.clockid = CLOCK_MONOTONIC;
  attr.inherit = 1;
  return attr;
}

struct bare_ring bare_map(int fd, size_t bytes) {
  void *page;
  while ((page = mmap(NULL, page_size + bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0)) == MAP_FAILED)
    REQUIRE((bytes /= 2) >= page_size);
  struct bare_ring ring = {fd, bytes, (struct perf_event_mmap_page *)page};
  return ring;
}

void bare_close(struct bare_ring *ring) {
  munmap(ring->page, page_size + ring->bytes);
  close(ring->fd);
}

void bare_poll(const struct bare_ring *rings, int count) {
  struct pollfd waits[CPU_SETSIZE];
  for (int index = 0; index < count; index++) waits[index].fd = rings[index].fd, waits[index].events = POLLIN;
  REQUIRE(poll(waits, (nfds_t)count, 0) >= 0);
}

struct bare_ring bare_open_series(int *fds, long events, int64_t interval_ns) {
  struct perf_event_attr timer = software_attr(PERF_COUNT_SW_TASK_CLOCK);
  timer.sample_period = (uint64_t)interval_ns;
  timer.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_READ;
  bare_open_group(fds, events + 1, timer, 0);
  struct bare_ring ring = bare_map(fds[0], 128 << 10);
  bare_ioctl(fds[0], PERF_EVENT_IOC_ENABLE);
  return ring;
}

struct bare_ring bare_open_guard(int *fds) {
  struct perf_event_attr attr = bare_sampler(SESSION_FIELDS);
  struct bare_ring ring = bare_map(fds[0] = open_event(&attr, 0, -1, -1), 256 << 10);
  attr.config = PERF_COUNT_SW_PAGE_FAULTS_MAJ;
  REQUIRE(ioctl(fds[1] = open_event(&attr, 0, -1, -1), PERF_EVENT_IOC_SET_OUTPUT, fds[0]) == 0);
  return ring;
}

int64_t profilo_offset(char *page) {
  struct perf_event_attr attr = bare_sampler(PERF_SAMPLE_TIME);
  struct bare_ring ring = bare_map(open_event(&attr, 0, -1, -1), page_size);
  discard_pages(page, 1);
  int64_t before = now_ns();
  write_pages(page, 1);
  int64_t after = now_ns();
  bare_drain(&ring, 1, 1, keep_word);
  bare_close(&ring);
  return before + (after - before) / 2 - (int64_t)last_word;
}
