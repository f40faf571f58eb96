/* Counts the events named on the command line around a block, or says why it cannot. */
#include <perfcore.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  perfcore_counters *counters;
  if (perfcore_counters_open(argc > 1 ? argv[1] : "task-clock,page-faults,context-switches", NULL, &counters) < 0) {
    char diagnosis[8192];
    fprintf(stderr, "%s\n\n", perfcore_last_error());
    perfcore_diagnose(diagnosis, sizeof diagnosis);
    fputs(diagnosis, stderr);
    return 2;
  }

  perfcore_counters_start(counters);
  volatile char *memory = malloc(16 << 20);
  for (int offset = 0; offset < 16 << 20; offset += 64) memory[offset] = 1;
  perfcore_counters_stop(counters);

  struct perfcore_value values[64];
  int count = perfcore_counters_read(counters, values, 64);
  for (int index = 0; index < count; index++) {
    const char *name, *unit;
    perfcore_counters_describe(counters, (size_t)index, &name, &unit);
    printf("%14.0f %-3s %s%s\n", values[index].value, unit, name,
           values[index].flags & PERFCORE_VALUE_ESTIMATED ? " (estimated)" : "");
  }
  free((void *)memory);
  perfcore_counters_close(counters);
  return count < 0;
}
