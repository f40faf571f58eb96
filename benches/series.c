/* A series beside a bare timer-led group and, with every CPU busy, beside a thread that sleeps and reads. */
#include <math.h>
#include <stdio.h>

#include "api.h"
#include "bare.h"

enum {
  TICKS = 2000,
  INTERVAL_NS = 1000000,
  BATCH_MS = 100,
  /* In a virtual machine a tick's interrupt takes as long as reading 100 ticks, so it must seldom come meanwhile. */
  SHORT_INTERVAL_NS = 500000,
  SPIN_MS = 50,
  NEVER_NS = 1000000000
};
enum { OPEN_AND_CLOSE, NO_TICK, DESCRIBE, TICK };

static void our_life(long events, double *ns) {
  const char *list = event_list(FILLER_EVENT, events);
  series_t series = NULL;
  ns[OPEN_AND_CLOSE] = TIME_OF(1, series = series_open(list, NEVER_NS, PERFCORE_SCOPE_THREAD));
  ns[NO_TICK] = TIME_OF(100, series_next(series));
  ns[DESCRIBE] = TIME_OF(1000, series_describe(series));
  ns[OPEN_AND_CLOSE] += TIME_OF(1, series_close(series));

  series = series_open(list, SHORT_INTERVAL_NS, PERFCORE_SCOPE_THREAD);
  long ticks = 0;
  spin_ms(SPIN_MS);
  ns[TICK] = TIME_OF(1, while (series_next(series)) ticks++);
  ns[TICK] /= (double)ticks;
  series_close(series);
}

static void bare_life(long events, double *ns) {
  /* The time, the group's three words, and the timer's count. */
  enum { WORDS_BEFORE_COUNTS = 5 };
  int fds[MOST_EVENTS + 1];
  struct bare_ring ring;
  ns[OPEN_AND_CLOSE] = TIME_OF(1, ring = bare_open_series(fds, events, NEVER_NS));
  ns[NO_TICK] = TIME_OF(100, bare_poll(&ring, 1));
  ns[OPEN_AND_CLOSE] += TIME_OF(1, bare_close_all(fds + 1, events), bare_close(&ring));

  ring = bare_open_series(fds, events, SHORT_INTERVAL_NS);
  long ticks = 0;
  spin_ms(SPIN_MS);
  ns[TICK] = TIME_OF(1, ticks = bare_drain(&ring, 1, WORDS_BEFORE_COUNTS + events, keep_word), bare_poll(&ring, 1));
  ns[TICK] /= (double)ticks;
  bare_close_all(fds + 1, events), bare_close(&ring);
}

static double times[TICKS];

static void *keep_busy(void *cpu) {
  pin_to_cpu(nth_cpu((int)(intptr_t)cpu));
  for (;;) spin_ms(1000);
  return NULL;
}

static double jitter_p99(void) {
  for (int tick = 0; tick < TICKS - 1; tick++) times[tick] = fabs(times[tick + 1] - times[tick] - INTERVAL_NS);
  median(times, TICKS - 1);
  return times[TICKS * 99 / 100];
}

static void collect_series(const char *event) {
  series_t series = series_open(event, INTERVAL_NS, PERFCORE_SCOPE_CPUS);
  for (int tick = 0; tick < TICKS;) {
    if ((times[tick] = (double)series_next(series)))
      tick++;
    else
      sleep_ms(BATCH_MS);
  }
  series_close(series);
}

static void collect_by_polling(const char *event) {
  counters_t counters = counters_open(event, PERFCORE_SCOPE_CPUS);
  counters_start(counters);
  int64_t due = now_ns();
  for (int tick = 0; tick < TICKS; tick++) {
    due += INTERVAL_NS;
    struct timespec when = {due / 1000000000, due % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
    counters_read(counters);
    times[tick] = (double)now_ns();
  }
  counters_close(counters);
}

static void compare_on_busy_cpus(void) {
  struct perfcore_counters_opts opts = scope_options(PERFCORE_SCOPE_CPUS);
  perfcore_counters *probe;
  if (perfcore_counters_open("msr/tsc/", &opts, &probe) < 0)
    return (void)printf("a series on busy CPUs: %s\n", perfcore_last_error());
  for (intptr_t cpu = 0; cpu < cpu_count(); cpu++) spawn(keep_busy, (void *)cpu);
  double cpu_ns[2], jitter_ns[2];
  for (int polling = 0; polling < 2; polling++) {
    int64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    (polling ? collect_by_polling : collect_series)("msr/tsc/");
    cpu_ns[polling] = (double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - began) / TICKS;
    jitter_ns[polling] = jitter_p99();
  }
  report("busy CPUs: reader CPU for a tick", "ns", cpu_ns[0], "polling thread", cpu_ns[1], TIMES_FASTER, 10);
  report("busy CPUs: 99th-percentile jitter", "ns", jitter_ns[0], "polling thread", jitter_ns[1], TIMES_FASTER, 20);
}

void bench_series(void) {
  static const struct step by_events[] = {{OPEN_AND_CLOSE, "open+close", "open, map, close"},
                                          {TICK, "next, of 100 waiting", "bare ring"}};
  static const struct step constant[] = {{NO_TICK, "next, none waiting", "poll"}, {DESCRIBE, "describe", NULL}};
  keep_hooks_on();
  COMPARE_STEPS(by_events, our_life, bare_life, BY_EVENTS, 15);
  COMPARE_STEPS(constant, our_life, bare_life, SMALLEST, 11);
  compare_on_busy_cpus();
}
