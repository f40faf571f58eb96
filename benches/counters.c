/* Counters beside bare groups of events. */
#include "api.h"
#include "bare.h"

enum { REPEATS = 1000 };
enum { OPEN, START, READ, STOP, CLOSE, OPEN_AND_CLOSE };

static double time_reads(counters_t counters) { return TIME_OF(REPEATS, counters_read(counters)); }
static double time_cycles(counters_t counters) {
  return TIME_OF(REPEATS, counters_start(counters), counters_stop(counters), counters_read(counters));
}
static double time_describe(counters_t counters) { return TIME_OF(REPEATS, counters_describe(counters)); }

static double with_counters(const char *events, double (*time)(counters_t)) {
  counters_t counters = counters_open(events, PERFCORE_SCOPE_THREAD);
  counters_start(counters);
  double ns = time(counters);
  counters_close(counters);
  return ns;
}

static double our_fault_cycle(long unused) {
  return (void)unused, with_counters("minor-faults,major-faults", time_cycles);
}
static double our_quiet_read(long unused) {
  return (void)unused, with_counters("minor-faults,major-faults", time_reads);
}
static double our_read(long events) { return with_counters(event_list("task-clock", events), time_reads); }
static double our_describe(long events) { return with_counters(event_list("task-clock", events), time_describe); }

static double bare_group_read(long events) {
  bare_open_groups(events, 0);
  bare_ioctl(bare_fds[0], PERF_EVENT_IOC_ENABLE);
  double ns = TIME_OF(REPEATS, bare_read(bare_fds[0]));
  bare_close_all(bare_fds, events);
  return ns;
}

static double bare_fault_cycle(long unused) {
  int fds[2];
  struct perf_event_attr major = software_attr(PERF_COUNT_SW_PAGE_FAULTS_MAJ);
  (void)unused;
  bare_open_group(fds, 1, software_attr(PERF_COUNT_SW_PAGE_FAULTS_MIN), 0);
  REQUIRE((fds[1] = open_event(&major, 0, -1, fds[0])) >= 0);
  double ns = TIME_OF(REPEATS, bare_ioctl(fds[0], PERF_EVENT_IOC_ENABLE), bare_read(fds[0]), bare_read(fds[0]),
                      bare_ioctl(fds[0], PERF_EVENT_IOC_DISABLE));
  bare_close_all(fds, 2);
  return ns;
}

static uint32_t scope;

static void our_life(long events, double *ns) {
  const char *list = event_list("task-clock", events);
  counters_t counters = NULL;
  ns[OPEN] = TIME_OF(1, counters = counters_open(list, scope));
  ns[START] = TIME_OF(1, counters_start(counters));
  ns[READ] = TIME_OF(3, counters_read(counters));
  ns[STOP] = TIME_OF(1, counters_stop(counters));
  ns[CLOSE] = TIME_OF(1, counters_close(counters));
  ns[OPEN_AND_CLOSE] = ns[OPEN] + ns[CLOSE];
}

/* No reset is needed: the last read is the new zero. */
static void bare_enable(int fd) { bare_ioctl(fd, PERF_EVENT_IOC_ENABLE); }
static void bare_disable(int fd) { bare_ioctl(fd, PERF_EVENT_IOC_DISABLE); }

static void on_each_leader(long events, void (*call)(int fd)) {
  for (long thread = 0; thread < crowd_size; thread++) call(bare_fds[thread * events]);
}

static void bare_life(long events, double *ns) {
  ns[OPEN] = TIME_OF(1, bare_open_groups(events, scope == PERFCORE_SCOPE_PROCESS));
  ns[START] = TIME_OF(1, on_each_leader(events, bare_enable));
  /* Our start reads too, which warms the caches. */
  on_each_leader(events, bare_read);
  ns[READ] = TIME_OF(3, on_each_leader(events, bare_read));
  ns[STOP] = TIME_OF(1, on_each_leader(events, bare_disable));
  ns[CLOSE] = TIME_OF(1, bare_close_all(bare_fds, events * crowd_size));
  ns[OPEN_AND_CLOSE] = ns[OPEN] + ns[CLOSE];
}

void bench_counters(void) {
  static const struct step of_a_thread[] = {
      {OPEN_AND_CLOSE, "open+close", "open, close"}, {START, "start", "enable"}, {STOP, "stop", "disable"}};
  static const struct step of_a_process[] = {
      {OPEN, "process: open", "open each"},    {START, "process: start", "enable each"},
      {READ, "process: read", "read each"},    {STOP, "process: stop", "disable each"},
      {CLOSE, "process: close", "close each"},
  };
  keep_hooks_on();
  compare("start+stop+read, two fault events", our_fault_cycle, "2 ioctls, 2 reads", bare_fault_cycle, 0, 21,
          TIMES_FASTER, 10);
  compare("quiet read, two fault events", our_quiet_read, "getrusage", time_getrusage, 0, 21, TIMES_FASTER, 20);
  compare("read, 1 event", our_read, "group read", bare_group_read, 1, 41, COST_AT_MOST, 1.15);
  compare("read, 4 events", our_read, "group read", bare_group_read, 4, 41, COST_AT_MOST, 1.15);
  compare("read, 30 events", our_read, "group read", bare_group_read, 30, 41, COST_AT_MOST, 1.15);
  compare("read, 32 events", our_read, "group read", bare_group_read, MOST_EVENTS, 41, NO_GOAL, 0);
  time_alone("describe", our_describe, 1, 11);
  scope = PERFCORE_SCOPE_THREAD;
  COMPARE_STEPS(of_a_thread, our_life, bare_life, BY_EVENTS, 101);
  scope = PERFCORE_SCOPE_PROCESS;
  COMPARE_STEPS(of_a_process, our_life, bare_life, BY_THREADS, 11);
}
