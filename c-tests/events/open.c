/* Each line of the input is "counted" or "parsed", a tab, and an event string. Says which of the
 * strings perfcore does not take that far. */
#include <errno.h>
#include <perfcore.h>
#include <stdio.h>
#include <string.h>

int main(void) {
  int taken = 0, refused = 0;
  for (char line[512]; fgets(line, sizeof line, stdin);) {
    const char *how = strtok(line, "\t"), *events = strtok(NULL, "\n");
    perfcore_counters *counters = NULL;
    perfcore_session *session = NULL;
    struct perfcore_value values[64];
    int result = perfcore_session_open(&(struct perfcore_event_spec){.event = events}, 1, NULL, NULL, &session);
    if (result == 0 && strcmp(how, "counted") == 0) {
      result = perfcore_counters_open(events, NULL, &counters);
      if (result == 0) result = perfcore_counters_start(counters);
      if (result == 0) result = perfcore_counters_read(counters, values, 64);
      /* perf prints a zero for these. */
      if (result == -EINVAL && strstr(perfcore_last_error(), "would stay at zero")) result = 0;
    }
    if (result < 0) printf("%s: %s\n", events, perfcore_last_error());
    ++*(result < 0 ? &refused : &taken);
    perfcore_counters_close(counters);
    perfcore_session_close(session);
  }
  printf("%d strings taken, %d refused\n", taken, refused);
  return refused > 0 || taken == 0;
}
