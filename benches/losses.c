/* What a session loses, and how its memory grows, while every CPU faults at full speed. */
#include <stdio.h>
#include <sys/mman.h>

#include "api.h"

enum { PAGES = 10000 };
static long faults_each;
static uint64_t checksum;

static void on_sample(void *user, const struct perfcore_sample *sample) { (void)user, checksum += sample->addr; }

static void *storm(void *cpu) {
  pin_to_cpu(nth_cpu((int)(intptr_t)cpu));
  char *own = fresh_pages(PAGES);
  for (long done = 0; done < faults_each; done += PAGES) write_pages(own, PAGES), discard_pages(own, PAGES);
  munmap(own, PAGES * page_size);
  return NULL;
}

static double resident_bytes(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  REQUIRE(file && fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return (double)pages * (double)page_size;
}

void bench_losses(void) {
  pin_to_cpu(nth_cpu(0));
  session_t session = session_open(1, 0, on_sample);
  session_attach(session), session_start(session);
  double resident[2];
  for (int part = 0; part < 2; part++) {
    pthread_t threads[CPU_SETSIZE];
    faults_each = (part ? 9000000 : 1000000) / cpu_count();
    for (intptr_t cpu = 0; cpu < cpu_count(); cpu++) threads[cpu] = spawn(storm, (void *)cpu);
    for (int cpu = 0; cpu < cpu_count(); cpu++) join(threads[cpu]);
    resident[part] = resident_bytes();
  }
  session_stop(session);
  struct perfcore_session_stats stats = session_stats(session);
  REQUIRE(stats.samples + stats.lost >= 10000000);
  report("lost, of 10 million faults", "", (double)stats.lost, NULL, 0, AT_MOST, 0);
  report("  memory growth after 1 million", "B", resident[1] - resident[0], NULL, 0, NO_GOAL, 0);
  session_close(session);
}
