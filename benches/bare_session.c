/* Sampling every thread on every CPU without perfcore. */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "bare.h"

static struct bare_ring rings[CPU_SETSIZE];
static int *redirected, redirected_count, doorbell;
static pthread_t reader;

void bare_attach(long events, uint64_t fields, size_t ring_bytes) {
  struct perf_event_attr attr = like_a_session();
  attr.sample_type |= fields;
  attr.disabled = 1;
  int cpus = cpu_count();
  redirected = (int *)malloc(sizeof *redirected * (size_t)(crowd_size * events * cpus));
  redirected_count = 0;
  for (long index = 0; index < crowd_size * events; index++) {
    for (int cpu = 0; cpu < cpus; cpu++) {
      attr.config = index % events ? PERF_COUNT_SW_ALIGNMENT_FAULTS : PERF_COUNT_SW_PAGE_FAULTS_MIN;
      int fd = open_event(&attr, crowd_tids[index / events], nth_cpu(cpu), -1);
      if (index == 0)
        rings[cpu] = bare_map(fd, ring_bytes);
      else
        REQUIRE(ioctl(redirected[redirected_count++] = fd, PERF_EVENT_IOC_SET_OUTPUT, rings[cpu].fd) == 0);
      bare_ioctl(fd, PERF_EVENT_IOC_ENABLE);
    }
  }
}

static void drain_rings(int cpus) {
  for (int cpu = 0; cpu < cpus; cpu++) bare_drain(&rings[cpu], ADDRESS_FIELD, 1, keep_word);
}

static void *read_rings(void *unused) {
  int cpus = cpu_count();
  struct pollfd waits[CPU_SETSIZE + 1];
  for (int cpu = 0; cpu <= cpus; cpu++)
    waits[cpu].fd = cpu < cpus ? rings[cpu].fd : doorbell, waits[cpu].events = POLLIN;
  do {
    REQUIRE(poll(waits, (nfds_t)cpus + 1, -1) > 0);
    drain_rings(cpus);
  } while (!waits[cpus].revents);
  return unused;
}

void bare_start(void) {
  doorbell = eventfd(0, 0);
  reader = spawn(read_rings, NULL);
}

void bare_stop(void) {
  eventfd_write(doorbell, 1);
  join(reader);
  close(doorbell);
}

void bare_poll_and_drain(void) {
  int cpus = cpu_count();
  bare_poll(rings, cpus);
  drain_rings(cpus);
}

void bare_detach(void) {
  bare_close_all(redirected, redirected_count);
  for (int cpu = 0; cpu < cpu_count(); cpu++) bare_close(&rings[cpu]);
  free(redirected);
}

void bare_open_profile(long events) {
  size_t ring_bytes = 4 << 20;
  while (ring_bytes * (size_t)cpu_count() > 16 << 20 && ring_bytes > SESSION_RING_BYTES) ring_bytes /= 2;
  /* A profile also has a sampler that copies stacks for each event, and one for the start of each fault. */
  bare_attach(2 * events + 1, PERF_SAMPLE_CALLCHAIN, ring_bytes);
  bare_start();
}
