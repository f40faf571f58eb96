/* One handle of each kind, all counting minor faults, and what they take from the process. */
#ifndef HANDLES_H
#define HANDLES_H

#include <perfcore.h>

struct handles {
  perfcore_counters *counters, *process_counters;
  perfcore_regions *regions;
  perfcore_series *series;
  perfcore_session *session;
  perfcore_guard *guard;
  perfcore_profile *profile;
  perfcore_symbolizer *symbolizer;
};

enum {
  COUNTERS = 1,
  PROCESS_COUNTERS = 2,
  REGIONS = 4,
  SERIES = 8,
  SESSION = 16,
  GUARD = 32,
  PROFILE = 64,
  SYMBOLIZER = 128,
  ALL_HANDLES = 255
};

/* The session is attached and not started. Skips the test where perf events are denied. */
void open_handles(struct handles *handles, int kinds);
/* Leaves them all NULL. */
void close_handles(struct handles *handles);

struct footprint {
  int descriptors, rings, threads;
  /* Of MADV_WIPEONFORK memory, which nothing but the library maps. */
  long wiped_kilobytes;
};

struct footprint footprint(void);
void check_footprint(struct footprint expected);

#endif
