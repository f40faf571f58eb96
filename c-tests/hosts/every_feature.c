/* A program without a race or a bad access that uses each handle from several threads, for checkers.
 * With RACE, its listener has a race of its own. With BIG_TLS, each thread has 2 MiB of data. */
#include <measure_pagefault.h>
#include <perfcore.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define OK(call) ((call) >= 0 ? (void)0 : (printf("%s: %s\n", #call, perfcore_last_error()), exit(1)))

#ifdef BIG_TLS
_Thread_local volatile char arena[2 << 20];
#endif

static perfcore_regions *regions;
static perfcore_guard *guard;
static perfcore_profile *profile;
static perfcore_session *session;
static long samples;

static void fault(void) {
  volatile char *memory = mmap(NULL, 1 << 18, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int offset = 0; offset < 1 << 18; offset += 1 << 16) memory[offset] = 1;
}

__attribute__((noinline)) static void use_much_stack(void) {
  volatile char deep[512 << 10];
  for (size_t offset = 0; offset < sizeof deep; offset += 4096) deep[offset] = 0;
}

/* Under valgrind each such frame faults. On a thread of the host's, doing it for every sample would feed itself. */
static void on_sample(void *user, const struct perfcore_sample *sample) {
  (void)user, (void)sample;
  if (samples < 10) use_much_stack();
  samples++;
}

static void *work(void *unused) {
  char text[4096];
  perfcore_counters *counters;
  struct perfcore_value values[2];
  struct page_fault_ctx ctx = start_pagefault_counter();
  OK(perfcore_counters_open("faults,task-clock", NULL, &counters));
  OK(perfcore_counters_start(counters));
  OK(perfcore_region_enter(regions, "work"));
  fault();
  OK(perfcore_region_leave(regions));
  OK(perfcore_counters_read(counters, values, 2));
  perfcore_counters_close(counters);
  OK(end_pagefault_counter(&ctx).soft_fault_count >= 4 && values[0].raw >= 4 ? 0 : -1);
  OK(perfcore_regions_report(regions, PERFCORE_FORMAT_CSV, text, sizeof text));
  OK(perfcore_guard_report(guard, text, sizeof text));
  OK(perfcore_profile_write(profile, "/dev/null"));
  return unused;
}

static void *run_session(void *unused) {
  OK(perfcore_session_run(session));
  return unused;
}

int main(void) {
  char text[4096];
  pthread_t threads[3];
  perfcore_series *series;
  struct perfcore_value value;
  uint64_t time_ns;
  struct perfcore_event_spec spec = {.event = "minor-faults", .tid = PERFCORE_ALL_THREADS};
  struct perfcore_listener listener = {.size = sizeof listener, .on_sample = on_sample};
  OK(perfcore_diagnose(text, sizeof text));
  OK(perfcore_clock_offset(CLOCK_MONOTONIC) == INT64_MIN ? -1 : 0);
  OK(perfcore_regions_open("faults,task-clock", &regions));
  OK(perfcore_guard_open(NULL, &guard));
  OK(perfcore_series_open("faults", 1000000, NULL, &series));
  OK(perfcore_profile_open(NULL, NULL, &profile));
  OK(perfcore_session_open(&spec, 1, NULL, &listener, &session));
  OK(perfcore_session_attach(session));
  OK(perfcore_session_start(session));
  for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, work, NULL);
  OK(PERFCORE_NO_FAULTS(guard, fault()) ? -1 : 0);
  for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
#ifdef RACE
  samples++;
#endif
  OK(perfcore_session_stop(session));
  OK(samples >= 12 ? 0 : -1);

  /* A stop on one thread orders the callbacks that another has run. */
  OK(perfcore_session_detach(session));
  OK(perfcore_session_attach(session));
  pthread_create(&threads[0], NULL, run_session, NULL);
  fault();
  nanosleep(&(struct timespec){0, 200000000}, NULL);
  OK(perfcore_session_stop(session));
  OK(samples >= 16 ? 0 : -1);
  pthread_join(threads[0], NULL);

  OK(perfcore_series_next(series, 0, &time_ns, &value, 1));
  for (const char *const *name = (const char *const[]){"a.txt", "a.html", "a.folded", "a.json", "a.pb.gz", NULL}; *name;
       name++)
    OK(perfcore_profile_write(profile, *name));
  perfcore_session_close(session);
  perfcore_profile_close(profile);
  perfcore_series_close(series);
  perfcore_guard_close(guard);
  perfcore_regions_close(regions);
  return 0;
}
