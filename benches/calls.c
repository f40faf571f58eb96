/* The calls that take no handle. The kernel has nothing like them. */
#include "api.h"
#include "bare.h"

static double our_version(long repeats) { return TIME_OF(repeats, perfcore_version()); }
static double our_last_error(long repeats) { return TIME_OF(repeats, perfcore_last_error()); }
static double our_list(long repeats) { return TIME_OF(repeats, list_events()); }
static void our_diagnosis(long unused, double *ns) { (void)unused, *ns = TIME_OF(1, diagnose()); }

void bench_calls(void) {
  static const struct step diagnosis[] = {{0, "diagnose", NULL}};
  keep_hooks_on();
  if (!IS_RUST) time_alone("version", our_version, 20000, 11);
  if (!IS_RUST) time_alone("last_error", our_last_error, 20000, 11);
  time_alone("list_events", our_list, 1, 5);
  COMPARE_STEPS(diagnosis, our_diagnosis, NULL, BY_THREADS, 11);
}
