#include "counting.h"

#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

struct perfcore_value values[32];

perfcore_counters *open_counters(const char *events, const struct perfcore_counters_opts *opts) {
  perfcore_counters *counters;
  CHECK_EQ(perfcore_counters_open(events, opts, &counters), 0);
  return counters;
}

perfcore_counters *start_counters(const char *events, const struct perfcore_counters_opts *opts) {
  perfcore_counters *counters = open_counters(events, opts);
  CHECK_EQ(perfcore_counters_start(counters), 0);
  return counters;
}

void read_values(perfcore_counters *counters) { CHECK_RANGE(perfcore_counters_read(counters, values, 32), 1, 32); }

void check_open_fails(const char *events, const struct perfcore_counters_opts *opts, int error, const char *cause) {
  perfcore_counters *counters = NULL;
  int before = open_descriptors();
  CHECK_EQ(perfcore_counters_open(events, opts, &counters), -error);
  CHECK_ERROR(cause);
  CHECK(!counters);
  CHECK_EQ(open_descriptors(), before);
}

void need_events(const char *events, const struct perfcore_counters_opts *opts) {
  perfcore_counters *counters;
  need_perf_events();
  if (perfcore_counters_open(events, opts, &counters) < 0) skip(perfcore_last_error());
  perfcore_counters_close(counters);
}

void hide_directory(const char *path) {
  if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
      mount("none", path, "tmpfs", 0, NULL) != 0)
    skip("cannot mount a made-up sysfs");
}

void put_file(const char *path, const char *text) {
  char partial[256];
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    snprintf(partial, sizeof partial, "%.*s", (int)(slash - path), path);
    mkdir(partial, 0755);
  }
  snprintf(partial, sizeof partial, "%s~", path);
  FILE *file = fopen(partial, "w");
  REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0 && rename(partial, path) == 0);
}
