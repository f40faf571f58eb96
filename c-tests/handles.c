#include "handles.h"

#include <stdio.h>
#include <stdlib.h>

#include "recorder.h"

void open_handles(struct handles *handles, int kinds) {
  const char *events = "minor-faults";
  const struct perfcore_counters_opts process = {.size = sizeof process, .scope = PERFCORE_SCOPE_PROCESS};
  /* Small rings leave an ordinary user the locked memory for several of each. */
  const struct perfcore_profile_opts small = {.size = sizeof small, .ring_bytes = 1 << 17};
  need_perf_events();
  *handles = (struct handles){0};
  if (kinds & COUNTERS) CHECK_EQ(perfcore_counters_open(events, NULL, &handles->counters), 0);
  if (kinds & PROCESS_COUNTERS) CHECK_EQ(perfcore_counters_open(events, &process, &handles->process_counters), 0);
  if (kinds & REGIONS) CHECK_EQ(perfcore_regions_open(events, &handles->regions), 0);
  if (kinds & SERIES) CHECK_EQ(perfcore_series_open(events, 1000000, NULL, &handles->series), 0);
  if (kinds & SESSION) {
    CHECK_EQ(perfcore_session_open(ALL_FAULTS, 1, OPTS(.ring_bytes = small.ring_bytes), NULL, &handles->session), 0);
    CHECK_EQ(perfcore_session_attach(handles->session), 0);
  }
  if (kinds & GUARD) CHECK_EQ(perfcore_guard_open(NULL, &handles->guard), 0);
  if (kinds & PROFILE) CHECK_EQ(perfcore_profile_open(events, &small, &handles->profile), 0);
  if (kinds & SYMBOLIZER) CHECK_EQ(perfcore_symbolizer_open(0, &handles->symbolizer), 0);
}

void close_handles(struct handles *handles) {
  perfcore_counters_close(handles->counters);
  perfcore_counters_close(handles->process_counters);
  perfcore_regions_close(handles->regions);
  perfcore_series_close(handles->series);
  perfcore_session_close(handles->session);
  perfcore_guard_close(handles->guard);
  perfcore_profile_close(handles->profile);
  perfcore_symbolizer_close(handles->symbolizer);
  *handles = (struct handles){0};
}

static long wiped_kilobytes(void) {
  FILE *smaps = fopen("/proc/self/smaps", "r");
  REQUIRE(smaps);
  long total = 0, size = 0;
  for (char line[1024]; fgets(line, sizeof line, smaps);) {
    if (strncmp(line, "Size:", 5) == 0) size = atol(line + 5);
    if (strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " wf")) total += size;
  }
  fclose(smaps);
  return total;
}

struct footprint footprint(void) {
  return (struct footprint){open_descriptors(), perf_mappings(), thread_count(), wiped_kilobytes()};
}

void check_footprint(struct footprint expected) {
  /* A thread is still listed for a moment after it was joined. */
  AWAIT(thread_count() == expected.threads);
  CHECK_EQ(open_descriptors(), expected.descriptors);
  CHECK_EQ(perf_mappings(), expected.rings);
  CHECK_EQ(wiped_kilobytes(), expected.wiped_kilobytes);
}
