/* The calls that control a session, beside the bare system calls. */
#include "api.h"
#include "bare.h"

enum { OPEN_AND_CLOSE, ATTACH, FD, DRAIN, START, STATS, STOP, DETACH };
/* Long enough for a new reader to have gone to sleep. */
enum { SETTLE_MS = 1 };

static void ignore(void *user, const struct perfcore_sample *sample) { (void)user, (void)sample; }

static void our_life(long events, double *ns) {
  session_t session = NULL;
  ns[OPEN_AND_CLOSE] = TIME_OF(1, session = session_open(events, 0, ignore));
  ns[ATTACH] = TIME_OF(1, session_attach(session));
  ns[START] = TIME_OF(1, session_start(session));
  sleep_ms(SETTLE_MS);
  ns[STOP] = TIME_OF(1, session_stop(session));
  ns[STATS] = TIME_OF(100, session_stats(session));
  ns[FD] = TIME_OF(100, session_fd(session));
  ns[DRAIN] = TIME_OF(100, session_drain(session));
  ns[DETACH] = TIME_OF(1, session_detach(session));
  ns[OPEN_AND_CLOSE] += TIME_OF(1, session_close(session));
}

static void bare_life(long events, double *ns) {
  ns[ATTACH] = TIME_OF(1, bare_attach(events, 0, SESSION_RING_BYTES));
  ns[START] = TIME_OF(1, bare_start());
  sleep_ms(SETTLE_MS);
  ns[STOP] = TIME_OF(1, bare_stop());
  ns[DRAIN] = TIME_OF(100, bare_poll_and_drain());
  ns[DETACH] = TIME_OF(1, bare_detach());
}

static double our_attach_each(long threads) {
  session_t session = session_open(1, 0, ignore);
  double ns = TIME_OF(1, session_attach(session));
  session_close(session);
  return ns / (double)threads;
}

static double bare_attach_each(long threads) {
  double ns = TIME_OF(1, bare_attach(1, 0, SESSION_RING_BYTES));
  bare_detach();
  return ns / (double)threads;
}

static const char attaching[] = "open, map, enable";

static void compare_attach(long threads, const char *name, int rounds, enum goal goal) {
  if (resize_crowd(threads)) compare(name, our_attach_each, attaching, bare_attach_each, threads, rounds, goal, 1.5);
}

void bench_session(void) {
  static const struct step by_events[] = {
      {OPEN_AND_CLOSE, "open+close", NULL}, {ATTACH, "attach", attaching}, {DETACH, "detach", "unmap, close each"}};
  static const struct step by_threads[] = {
      {START, "start", "pthread_create"},      {STOP, "stop", "wake, join"},
      {DRAIN, "drain, none waiting", "poll"},  {STATS, "get_stats", NULL},
      {DETACH, "detach", "unmap, close each"},
  };
  static const struct step constant[] = {{FD, "fd", NULL}};
  keep_hooks_on();
  COMPARE_STEPS(by_events, our_life, bare_life, BY_EVENTS, 21);
  COMPARE_STEPS(by_threads, our_life, bare_life, BY_THREADS, 11);
  COMPARE_STEPS(constant, our_life, NULL, SMALLEST, 11);
  pin_to_cpu(nth_cpu(0));
  compare_attach(1, "attach, for each of 1 thread", 11, NO_GOAL);
  compare_attach(100, "attach, for each of 100 threads", 11, NO_GOAL);
  compare_attach(1000, "attach, for each of 1,000 threads", 11, COST_AT_MOST);
  compare_attach(MOST_THREADS, "attach, for each of 4,000 threads", 7, COST_AT_MOST);
}
