/* For the tests of counters, regions and series. */
#ifndef COUNTING_H
#define COUNTING_H

#include <math.h>
#include <perfcore.h>

#include "harness.h"

#define SCOPE(kind, ...)             \
  (&(struct perfcore_counters_opts){ \
      .size = sizeof(struct perfcore_counters_opts), .scope = PERFCORE_SCOPE_##kind, __VA_ARGS__})

/* What `read_values` last read. */
extern struct perfcore_value values[32];

perfcore_counters *open_counters(const char *events, const struct perfcore_counters_opts *opts);
perfcore_counters *start_counters(const char *events, const struct perfcore_counters_opts *opts);
void read_values(perfcore_counters *counters);
void check_open_fails(const char *events, const struct perfcore_counters_opts *opts, int error, const char *cause);
/* Skips the test, with the library's reason, if they cannot be opened. */
void need_events(const char *events, const struct perfcore_counters_opts *opts);
/* Replaces a directory with an empty one, for this process only. Skips the test if it cannot. */
void hide_directory(const char *path);
/* Creates the file and its directories. */
void put_file(const char *path, const char *text);

#endif
