/* The baselines: the fewest system calls that do each job. They are told the threads, and check nothing. */
#ifndef BARE_H
#define BARE_H

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"

/* bare_counters.c */

/* Opens a disabled group of `leader` and events that never happen. */
void bare_open_group(int *fds, long events, struct perf_event_attr leader, pid_t tid);
/* A group led by task-clock for each thread of the crowd, in `bare_fds`. */
void bare_open_groups(long events, int inherit);
void bare_close_all(const int *fds, long count);
extern int bare_fds[MOST_THREADS];
/* Keeps the kernel from switching its hooks off and on between rounds, which takes milliseconds. */
void keep_hooks_on(void);
double time_getrusage(long unused);

static inline void bare_ioctl(int fd, unsigned long request) { REQUIRE(ioctl(fd, request, 0) == 0); }

static inline void bare_read(int fd) {
  uint64_t words[3 + MOST_EVENTS];
  REQUIRE(read(fd, words, sizeof words) > 0);
}

/* bare_rings.c */

#define SESSION_FIELDS (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)
enum { SESSION_RING_BYTES = 1 << 20, ADDRESS_FIELD = 5 };

struct bare_ring {
  int fd;
  size_t bytes;
  struct perf_event_mmap_page *page;
};

/* Of every minor fault. */
struct perf_event_attr bare_sampler(uint64_t fields);
struct perf_event_attr like_a_session(void);
/* It is smaller if locked memory is short. */
struct bare_ring bare_map(int fd, size_t bytes);
void bare_close(struct bare_ring *ring);
/* Returns at once. */
void bare_poll(const struct bare_ring *rings, int count);
/* Both fill `fds`, whose first is the ring's. A series has one more than `events`, and a guard two. */
struct bare_ring bare_open_series(int *fds, long events, int64_t interval_ns);
struct bare_ring bare_open_guard(int *fds);
/* Profilo's clock offset: the midpoint around one fault, on `page`. */
int64_t profilo_offset(char *page);

/* Hands `visit` `count` words of each sample, from number `field`. Returns how many samples there were. */
static inline long bare_drain(struct bare_ring *ring, long field, long count, void (*visit)(uint64_t word)) {
  const uint64_t *words = (const uint64_t *)((char *)ring->page + page_size);
  uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE) / 8, mask = ring->bytes / 8 - 1;
  long samples = 0;
  for (uint64_t at = ring->page->data_tail / 8; at < head; at += words[at & mask] >> 51) {
    if ((uint32_t)words[at & mask] != PERF_RECORD_SAMPLE) continue;
    for (long word = field; word < field + count; word++) visit(words[(at + word) & mask]);
    samples++;
  }
  __atomic_store_n(&ring->page->data_tail, head * 8, __ATOMIC_RELEASE);
  return samples;
}

extern uint64_t last_word;
static inline void keep_word(uint64_t word) { *(volatile uint64_t *)&last_word = word; }

/* bare_session.c: one at a time, on the crowd */

void bare_attach(long events, uint64_t fields, size_t ring_bytes);
/* A thread that reads the rings. */
void bare_start(void);
void bare_stop(void);
void bare_poll_and_drain(void);
void bare_detach(void);
/* As a profile does it: call chains, large rings and a reader. */
void bare_open_profile(long events);

#endif
