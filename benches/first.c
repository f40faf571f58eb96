/* The first calls of a new process, beside the first bare system calls of another. */
#include <stdio.h>
#include <sys/wait.h>

#include "api.h"
#include "bare.h"

enum { OPEN, USE, STEPS };
enum { INTERVAL_NS = 1000000 };

static void our_pagefault(double *ns) {
  fault_counter_t counter;
  ns[OPEN] = TIME_OF(1, counter = fault_counter_start());
  ns[USE] = TIME_OF(1, fault_counter_read(&counter), fault_counter_end(&counter));
}

static void bare_pagefault(double *ns) {
  struct perf_event_attr soft = software_attr(PERF_COUNT_SW_PAGE_FAULTS_MIN),
                         hard = software_attr(PERF_COUNT_SW_PAGE_FAULTS_MAJ);
  int fds[2];
  ns[OPEN] = TIME_OF(1, fds[0] = open_event(&soft, 0, -1, -1), fds[1] = open_event(&hard, 0, -1, -1));
  ns[USE] =
      TIME_OF(1, bare_read(fds[0]), bare_read(fds[1]), bare_read(fds[0]), bare_read(fds[1]), bare_close_all(fds, 2));
}

static void our_counters(double *ns) {
  counters_t counters = NULL;
  ns[OPEN] = TIME_OF(1, counters = counters_open("task-clock", PERFCORE_SCOPE_THREAD));
  ns[USE] = TIME_OF(1, counters_start(counters), counters_stop(counters), counters_read(counters));
}

static void bare_counters(double *ns) {
  ns[OPEN] = TIME_OF(1, bare_open_groups(1, 0));
  ns[USE] = TIME_OF(1, bare_ioctl(bare_fds[0], PERF_EVENT_IOC_ENABLE), bare_ioctl(bare_fds[0], PERF_EVENT_IOC_DISABLE),
                    bare_read(bare_fds[0]));
}

static void our_regions(double *ns) { ns[OPEN] = TIME_OF(1, empty_region(regions_open("task-clock"), "first")); }

static void bare_regions(double *ns) {
  ns[OPEN] = TIME_OF(1, bare_open_groups(1, 0), bare_ioctl(bare_fds[0], PERF_EVENT_IOC_ENABLE), bare_read(bare_fds[0]),
                     bare_read(bare_fds[0]));
}

static void our_guard(double *ns) {
  guard_t guard = NULL;
  ns[OPEN] = TIME_OF(1, guard = guard_open(0));
  ns[USE] = TIME_OF(1, guarded_write(guard, NULL, 0));
}

static void bare_guard(double *ns) {
  struct bare_ring ring;
  ns[OPEN] = TIME_OF(1, ring = bare_open_guard(bare_fds));
  ns[USE] = TIME_OF(1, bare_drain(&ring, 1, ADDRESS_FIELD, keep_word), bare_drain(&ring, 1, ADDRESS_FIELD, keep_word));
}

static void our_series(double *ns) {
  series_t series = NULL;
  ns[OPEN] = TIME_OF(1, series = series_open(FILLER_EVENT, INTERVAL_NS, PERFCORE_SCOPE_THREAD));
  ns[USE] = TIME_OF(1, series_next(series));
}

static void bare_series(double *ns) {
  struct bare_ring ring;
  ns[OPEN] = TIME_OF(1, ring = bare_open_series(bare_fds, 1, INTERVAL_NS));
  ns[USE] = TIME_OF(1, bare_poll(&ring, 1));
}

static void ignore(void *user, const struct perfcore_sample *sample) { (void)user, (void)sample; }

static void our_session(double *ns) {
  session_t session = NULL;
  ns[OPEN] = TIME_OF(1, session_attach(session = session_open(1, 0, ignore)));
  ns[USE] = TIME_OF(1, session_start(session), session_stop(session));
}

static void bare_session(double *ns) {
  ns[OPEN] = TIME_OF(1, bare_attach(1, 0, SESSION_RING_BYTES));
  ns[USE] = TIME_OF(1, bare_start(), bare_stop());
}

static void our_profile(double *ns) {
  profile_t profile = NULL;
  ns[OPEN] = TIME_OF(1, profile = profile_open("minor-faults"));
  ns[USE] = TIME_OF(1, profile_stop(profile));
}

static void bare_profile(double *ns) {
  ns[OPEN] = TIME_OF(1, bare_open_profile(1));
  ns[USE] = TIME_OF(1, bare_stop(), bare_detach());
}

static void our_clock(double *ns) { ns[OPEN] = TIME_OF(1, clock_offset(CLOCK_MONOTONIC)); }
static void bare_clock(double *ns) { ns[OPEN] = TIME_OF(1, profilo_offset(fresh_pages(1))); }
static void our_diagnosis(double *ns) { ns[OPEN] = TIME_OF(1, diagnose()); }
static void our_list(double *ns) { ns[OPEN] = TIME_OF(1, list_events()); }

static const struct {
  void (*sides[2])(double *ns);
  struct step steps[STEPS];
} cases[] = {
    {{our_pagefault, bare_pagefault},
     {{OPEN, "start_pagefault_counter", "two opens"}, {USE, "  get+end", "4 reads, 2 closes"}}},
    {{our_counters, bare_counters}, {{OPEN, "counters_open", "open"}, {USE, "  start+stop+read", "2 ioctls, a read"}}},
    {{our_regions, bare_regions}, {{OPEN, "regions_open+first region", "open, two reads"}}},
    {{our_guard, bare_guard}, {{OPEN, "guard_open", "open, map"}, {USE, "  enter+leave", "bare ring"}}},
    {{our_series, bare_series}, {{OPEN, "series_open", "open, map, enable"}, {USE, "  next", "poll"}}},
    {{our_session, bare_session},
     {{OPEN, "session_open+attach", "open, map, enable"}, {USE, "  start+stop", "a thread, join"}}},
    {{our_profile, bare_profile}, {{OPEN, "profile_open", "attach, a thread"}, {USE, "  stop", "join, close each"}}},
    {{our_clock, bare_clock}, {{OPEN, "clock_offset", "Profilo's method"}}},
    {{our_diagnosis, NULL}, {{OPEN, "diagnose", NULL}}},
    {{our_list, NULL}, {{OPEN, "list_events", NULL}}},
};

void make_first_calls(int number) {
  double ns[STEPS] = {0};
  /* The clock's own first call faults. */
  now_ns();
  cases[number / 2].sides[number % 2](ns);
  _exit(write(STDOUT_FILENO, ns, sizeof ns) != sizeof ns);
}

/* A fork alone would inherit bound symbols and a warm heap. */
static void run_new_process(size_t number, double *ns) {
  char argument[24];
  int ends[2], status;
  snprintf(argument, sizeof argument, "%zu", number);
  REQUIRE(pipe(ends) == 0);
  if (fork() == 0)
    dup2(ends[1], STDOUT_FILENO), execl("/proc/self/exe", "bench", FIRST_CALLS_OPTION, argument, (char *)NULL),
        _exit(1);
  close(ends[1]);
  REQUIRE(wait(&status) > 0 && status == 0 && read(ends[0], ns, STEPS * sizeof *ns) == STEPS * sizeof *ns);
  close(ends[0]);
}

static size_t current;

static void our_process(long unused, double *ns) { (void)unused, run_new_process(2 * current, ns); }
static void bare_process(long unused, double *ns) { (void)unused, run_new_process(2 * current + 1, ns); }

void bench_first(void) {
  keep_hooks_on();
  for (current = 0; current < LENGTH(cases); current++) {
    const struct step *steps = cases[current].steps;
    compare_steps(steps, steps[USE].name ? 2 : 1, our_process, cases[current].sides[1] ? bare_process : NULL, SMALLEST,
                  15);
  }
}
