/* Samples every page fault of every thread, and counts them by CPU. */
#include <perfcore.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { CPUS = 8192, THREADS = 4, BYTES = 8 << 20 };

static void on_sample(void *faults_by_cpu, const struct perfcore_sample *sample) {
  ((long *)faults_by_cpu)[sample->cpu]++;
}

static void *work(void *unused) {
  volatile char *memory = malloc(BYTES);
  for (int offset = 0; offset < BYTES; offset += 512) memory[offset] = 1;
  free((void *)memory);
  return unused;
}

int main(void) {
  static long faults_by_cpu[CPUS];
  struct perfcore_event_spec spec = {.event = "minor-faults", .tid = PERFCORE_ALL_THREADS};
  struct perfcore_listener listener = {.size = sizeof listener, .user = faults_by_cpu, .on_sample = on_sample};
  perfcore_session *session;
  if (perfcore_session_open(&spec, 1, NULL, &listener, &session) < 0 || perfcore_session_attach(session) < 0 ||
      perfcore_session_start(session) < 0) {
    fprintf(stderr, "%s\n", perfcore_last_error());
    return 2;
  }

  pthread_t threads[THREADS];
  for (int index = 0; index < THREADS; index++) pthread_create(&threads[index], NULL, work, NULL);
  for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);

  perfcore_session_stop(session);
  struct perfcore_session_stats stats = {.size = sizeof stats};
  perfcore_session_get_stats(session, &stats);
  perfcore_session_close(session);
  for (int cpu = 0; cpu < CPUS; cpu++)
    if (faults_by_cpu[cpu]) printf("CPU %d: %ld faults\n", cpu, faults_by_cpu[cpu]);
  printf("%lu delivered, %lu lost\n", stats.samples, stats.lost);
  return 0;
}
