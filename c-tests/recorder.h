/* A listener that tallies what a session delivers, above all the faults in a watched range. */
#ifndef RECORDER_H
#define RECORDER_H

#include <perfcore.h>

#include "harness.h"

struct recorder {
  perfcore_session *session;
  /* Samples of event 0 in this range are counted page by page. */
  char *memory;
  size_t pages;
  unsigned char *hits;
  _Atomic long in_range, samples, lost, stops, forks, exits;
  long by_event[8];
  struct perfcore_sample last_in_range;
  /* Called for each sample, mapping, fork and exit, after the tallies. */
  void (*on_sample)(struct recorder *recorder, const struct perfcore_sample *sample);
  void (*on_mmap)(const struct perfcore_mapping *mapping);
  void (*on_task)(const struct perfcore_task *task, int is_exit);
};

#define OPTS(...) (&(struct perfcore_session_opts){.size = sizeof(struct perfcore_session_opts), __VA_ARGS__})
#define SPEC(name, ...) (&(struct perfcore_event_spec){.event = name, __VA_ARGS__})
#define ALL_FAULTS SPEC("minor-faults", .tid = PERFCORE_ALL_THREADS)

/* Watches that many fresh pages. Skips the test where perf events are denied. */
struct recorder *new_recorder(size_t pages);
void open_recorder(struct recorder *recorder, const struct perfcore_event_spec *specs, size_t count,
                   const struct perfcore_session_opts *opts);
/* Both of those, and the attach. */
struct recorder *attach_recorder(size_t pages, const struct perfcore_event_spec *spec,
                                 const struct perfcore_session_opts *opts);
/* Each of the first `pages` was reported once, and no other. */
void check_each_once(const struct recorder *recorder, size_t pages);
struct perfcore_session_stats stats_of(const struct recorder *recorder);

#define AWAIT(condition)                                                           \
  do {                                                                             \
    for (int waited_ = 0; !(condition) && waited_ < 30000; waited_++) sleep_ms(1); \
    CHECK(condition);                                                              \
  } while (0)

#endif
