/* The guard beside two calls of getrusage, which only count, and beside a bare ring of the same faults. */
#include "api.h"
#include "bare.h"

enum { PAGES = 100, DEPTH = 32 };
enum { OPEN_AND_CLOSE, FAULTING_BLOCK, TAKE, FIRST_REPORT, REPORT, UNCLEAN };
static guard_t guard;
static char *memory;

static double our_block(long repeats) { return TIME_OF(repeats, guarded_write(guard, NULL, 0)); }
static double our_clean_block(long repeats) { return TIME_OF(repeats, guard_clean_block(guard)); }
static double our_scope(long repeats) {
  perfcore_guard *handle = C_HANDLE(guard);
  return TIME_OF(repeats, perfcore_guard_leave_scope(handle, perfcore_guard_enter_scope(handle)));
}
static double our_leave_clean(long repeats) {
  perfcore_guard *handle = C_HANDLE(guard);
  return TIME_OF(repeats, perfcore_guard_enter(handle), perfcore_guard_leave_clean(handle));
}
static double our_safe_block(long repeats) { return TIME_OF(repeats, guard_safe_block(guard)); }
static double our_leave_block(long repeats) { return TIME_OF(repeats, guard_timed_block(guard)); }
static double our_capabilities(long repeats) { return TIME_OF(repeats, guard_capabilities(guard)); }
static double rusage_block(long repeats) { return 2 * time_getrusage(repeats); }

/* A guard that sees system calls slows them down, so they are timed while there is none. */
static double rusage_outside_guard(long repeats) {
  guard_close(guard);
  double ns = rusage_block(repeats);
  guard = guard_open(PERFCORE_GUARD_REALTIME);
  return ns;
}

static double time_take(long pages, struct perfcore_fault_details *details) {
  static struct perfcore_fault faults[PAGES];
  static uint64_t chains[PAGES * DEPTH];
  guard_t chained = guard_open(PERFCORE_GUARD_CALLCHAINS);
  discard_pages(memory, pages), guarded_write(chained, memory, pages);
  perfcore_guard *handle = C_HANDLE(chained);
  int taken;
  double ns =
      TIME_OF(1, taken = details ? perfcore_guard_faults_with_details(handle, faults, PAGES, chains, DEPTH, details)
                                 : perfcore_guard_faults_with_callchains(handle, faults, PAGES, chains, DEPTH));
  REQUIRE(taken == pages);
  guard_close(chained);
  return ns;
}

static double our_take_with_callchains(long pages) { return time_take(pages, NULL); }

static double our_take_with_details(long pages) {
  static struct perfcore_fault_details details[PAGES];
  return time_take(pages, details);
}

static void our_life(long unused, double *ns) {
  char *next = memory;
  (void)unused, discard_pages(memory, PAGES);
  ns[OPEN_AND_CLOSE] = TIME_OF(1, guard = guard_open(0));
  ns[FAULTING_BLOCK] = TIME_OF(PAGES, guarded_write(guard, next, 1), next += page_size);
  ns[TAKE] = TIME_OF(1, REQUIRE(guard_faults(guard) >= PAGES));
  ns[OPEN_AND_CLOSE] += TIME_OF(1, guard_close(guard));
}

static void bare_life(long unused, double *ns) {
  int fds[2];
  struct bare_ring ring;
  char *next = memory;
  (void)unused, discard_pages(memory, PAGES);
  ns[OPEN_AND_CLOSE] = TIME_OF(1, ring = bare_open_guard(fds));
  ns[FAULTING_BLOCK] = TIME_OF(PAGES, next = write_pages(next, 1), bare_drain(&ring, 1, ADDRESS_FIELD, keep_word));
  ns[OPEN_AND_CLOSE] += TIME_OF(1, close(fds[1]), bare_close(&ring));
}

/* These read the symbols, which is too slow for many rounds. */
static void our_reports(long unused, double *ns) {
  (void)unused, discard_pages(memory, PAGES + 1);
  guard = guard_open(0);
  char *last = memory + PAGES * page_size;
  guarded_write(guard, memory, PAGES);
  ns[FIRST_REPORT] = TIME_OF(1, guard_report(guard));
  ns[REPORT] = TIME_OF(1, guard_report(guard));
  ns[UNCLEAN] = TIME_OF(1, guard_unclean_block(guard, last));
  guard_close(guard);
}

void bench_guard(void) {
  static const struct step faulting[] = {{FAULTING_BLOCK, "enter+leave around one fault", "fault, bare ring"}};
  static const struct step by_threads[] = {{OPEN_AND_CLOSE, "open+close", "open, map, close"},
                                           {TAKE, "faults: take 100", NULL}};
  static const struct step reports[] = {
      {FIRST_REPORT, "first report", NULL}, {REPORT, "next report", NULL}, {UNCLEAN, "leave_clean, a fault", NULL}};
  keep_hooks_on();
  memory = fresh_pages(PAGES + 1);
  guard = guard_open(0);
  compare("enter+leave", our_block, "two getrusage", rusage_block, 20000, 21, TIMES_FASTER, 50);
  compare("PERFCORE_NO_FAULTS", our_clean_block, "two getrusage", rusage_block, 20000, 21, NO_GOAL, 0);
  if (!IS_RUST)
    compare("enter_scope+leave_scope", our_scope, "two getrusage", rusage_block, 20000, 21, TIMES_FASTER, 50);
  if (!IS_RUST) compare("enter+leave_clean", our_leave_clean, "two getrusage", rusage_block, 20000, 21, NO_GOAL, 0);
  time_alone("capabilities", our_capabilities, 20000, 11);
  guard_close(guard);
  guard = guard_open(PERFCORE_GUARD_REALTIME);
  compare("real-time enter+leave", our_block, "two getrusage", rusage_outside_guard, 20000, 21, TIMES_FASTER, 5);
  compare("  leave_block", our_leave_block, "two getrusage", rusage_outside_guard, 20000, 21, TIMES_FASTER, 5);
  compare("  PERFCORE_REALTIME_SAFE", our_safe_block, "two getrusage", rusage_outside_guard, 20000, 21, TIMES_FASTER,
          5);
  guard_close(guard);
  COMPARE_STEPS(faulting, our_life, bare_life, SMALLEST, 51);
  COMPARE_STEPS(by_threads, our_life, bare_life, BY_THREADS, 21);
  if (!IS_RUST) time_alone("faults_with_callchains: take 100", our_take_with_callchains, PAGES, 21);
  if (!IS_RUST) time_alone("faults_with_details: take 100", our_take_with_details, PAGES, 21);
  COMPARE_STEPS(reports, our_reports, NULL, BY_THREADS, 3);
}
