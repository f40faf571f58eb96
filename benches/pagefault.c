/* The page-fault counter beside a plain one: two descriptors, opened, read and closed each time. */
#include <sys/resource.h>

#include "api.h"
#include "bare.h"

enum { STORM = 1000, MOST_PAGES = 22000 };
enum { GET, CYCLE };
static char *memory;

struct plain {
  int fds[2];
};

static struct plain plain_start(void) {
  struct plain plain;
  for (int kind = 0; kind < 2; kind++) {
    struct perf_event_attr attr = software_attr(kind ? PERF_COUNT_SW_PAGE_FAULTS_MAJ : PERF_COUNT_SW_PAGE_FAULTS_MIN);
    attr.disabled = 1;
    plain.fds[kind] = open_event(&attr, 0, -1, -1);
    REQUIRE(ioctl(plain.fds[kind], PERF_EVENT_IOC_RESET, 0) == 0 &&
            ioctl(plain.fds[kind], PERF_EVENT_IOC_ENABLE, 0) == 0);
  }
  return plain;
}

static int plain_reads = 2;

static void plain_get(struct plain *plain) {
  uint64_t count;
  for (int kind = 0; kind < plain_reads; kind++) REQUIRE(read(plain->fds[kind], &count, sizeof count) == sizeof count);
}

static void plain_end(struct plain *plain) {
  for (int kind = 0; kind < 2; kind++) ioctl(plain->fds[kind], PERF_EVENT_IOC_DISABLE, 0);
  plain_get(plain);
  for (int kind = 0; kind < 2; kind++) close(plain->fds[kind]);
}

/* What a program would write without us. */
static struct rusage rusage_start(void) {
  struct rusage usage;
  REQUIRE(getrusage(RUSAGE_THREAD, &usage) == 0);
  return usage;
}

static double rusage_cycle(long depth) { return TIME_OF(200 * depth, rusage_start(), rusage_start()) * (double)depth; }

static double rusage_busy_cycle(long pages) {
  return TIME_OF(200, rusage_start(), write_pages(memory, pages), discard_pages(memory, pages), rusage_start());
}

static double bare_busy_cycle(long pages) {
  return TIME_OF(200, write_pages(memory, pages), discard_pages(memory, pages));
}

/* The floor around a fault: a start must undo a pause and reset the count, and an end must read it. */
static double three_calls_busy_cycle(long pages) {
  struct plain plain = plain_start();
  int fd = plain.fds[0];
  double ns = TIME_OF(200, bare_ioctl(fd, PERF_EVENT_IOC_ENABLE), bare_ioctl(fd, PERF_EVENT_IOC_RESET),
                      write_pages(memory, pages), discard_pages(memory, pages), bare_read(fd));
  plain_end(&plain);
  return ns;
}

#define our_start fault_counter_start
#define our_get fault_counter_read
#define our_end fault_counter_end

static double clock_cost(void) { return TIME_OF(1000, now_ns()); }

/* Every scenario, once for each counter. */
#define SCENARIOS(who, type)                                                                \
  static double who##_quiet(long reads) {                                                   \
    type ctx = who##_start();                                                               \
    int64_t began = now_ns();                                                               \
    for (long done = 0; done < reads; done++) who##_get(&ctx);                              \
    double ns = (double)(now_ns() - began) / (double)reads;                                 \
    who##_end(&ctx);                                                                        \
    return ns;                                                                              \
  }                                                                                         \
  static double who##_after_faults(long pages) {                                            \
    double ns[21];                                                                          \
    discard_pages(memory, STORM + 21 * pages);                                              \
    type ctx = who##_start();                                                               \
    char *next = write_pages(memory, STORM);                                                \
    for (int repeat = 0; repeat < 21; repeat++) {                                           \
      next = write_pages(next, pages);                                                      \
      int64_t began = now_ns();                                                             \
      who##_get(&ctx);                                                                      \
      ns[repeat] = (double)(now_ns() - began);                                              \
    }                                                                                       \
    who##_end(&ctx);                                                                        \
    return median(ns, 21) - clock_cost();                                                   \
  }                                                                                         \
  static void who##_nest(long depth, long pages) {                                          \
    type ctx = who##_start();                                                               \
    if (depth > 1)                                                                          \
      who##_nest(depth - 1, pages);                                                         \
    else if (pages)                                                                         \
      write_pages(memory, pages), discard_pages(memory, pages);                             \
    who##_end(&ctx);                                                                        \
  }                                                                                         \
  static double who##_cycle(long depth) { return TIME_OF(200, who##_nest(depth, 0)); }      \
  static double who##_busy_cycle(long pages) { return TIME_OF(200, who##_nest(1, pages)); } \
  static double who##_per_fault(long pages, int get_each) {                                 \
    discard_pages(memory, pages);                                                           \
    type ctx = who##_start();                                                               \
    /* A quiet spell, after which the sampler is armed: the worst case. */                  \
    for (int done = 0; done < 10; done++) who##_get(&ctx);                                  \
    int64_t began = now_ns();                                                               \
    for (long page = 0; page < pages; page++) {                                             \
      write_pages(memory + page * page_size, 1);                                            \
      if (get_each) who##_get(&ctx);                                                        \
    }                                                                                       \
    double ns = (double)(now_ns() - began) / (double)pages;                                 \
    who##_end(&ctx);                                                                        \
    return ns;                                                                              \
  }                                                                                         \
  static double who##_storm(long pages) { return who##_per_fault(pages, 0); }               \
  static double who##_alternating(long pages) { return who##_per_fault(pages, 1); }         \
  static void who##_measure(void) { who##_nest(1, 0); }                                     \
  static void who##_in_a_crowd(long unused, double *ns) {                                   \
    (void)unused, who##_measure(), run_on_crowd(who##_measure);                             \
    ns[GET] = who##_quiet(1000), ns[CYCLE] = who##_cycle(1);                                \
  }

SCENARIOS(our, fault_counter_t)
SCENARIOS(plain, struct plain)

/* The floor for a count that has changed: one bare read. */
static double one_read_after_faults(long pages) {
  plain_reads = 1;
  double ns = plain_after_faults(pages);
  plain_reads = 2;
  return ns;
}

static void *run_cycles(void *result) {
  *(double *)result = our_cycle(1);
  return NULL;
}

static double our_cycle_on_new_thread(long unused) {
  double ns;
  (void)unused;
  join(spawn(run_cycles, &ns));
  return ns;
}

/* In C, the function that bindings call and not the macro. */
static double our_cycle_by_function(long unused) {
  struct page_fault_ctx ctx;
  (void)unused;
  return TIME_OF(
      200, ctx = (start_pagefault_counter)((enum page_fault_measure_flags)(MEASURE_SOFT_FAULTS | MEASURE_HARD_FAULTS)),
      end_pagefault_counter(&ctx));
}

static double our_source(long repeats) {
  fault_counter_t ctx = our_start();
  double ns = TIME_OF(repeats, fault_counter_source(&ctx));
  our_end(&ctx);
  return ns;
}

void bench_pagefault(void) {
  static const char reads[] = "two reads", plain[] = "plain counter", rusage[] = "two getrusage";
  static const struct step in_a_crowd[] = {{GET, "quiet get", reads}, {CYCLE, "start+end", plain}};
  memory = fresh_pages(MOST_PAGES);
  compare("get, no fault since the last", our_quiet, reads, plain_quiet, 20000, 11, TIMES_FASTER, 100);
  compare("  the same", our_quiet, "getrusage", time_getrusage, 20000, 21, NO_GOAL, 0);
  compare("get in a storm, after 1 fault", our_after_faults, reads, plain_after_faults, 1, 51, NO_GOAL, 0);
  compare("get in a storm, after 100 faults", our_after_faults, reads, plain_after_faults, 100, 51, NO_GOAL, 0);
  compare("  the same", our_after_faults, "one read", one_read_after_faults, 100, 51, COST_AT_MOST, 1.15);
  compare("get in a storm, after 1,000 faults", our_after_faults, reads, plain_after_faults, 1000, 11, NO_GOAL, 0);
  compare("  the same", our_after_faults, "one read", one_read_after_faults, 1000, 11, COST_AT_MOST, 1.15);
  compare("start+end, repeated", our_cycle, plain, plain_cycle, 1, 51, TIMES_FASTER, 10);
  compare("  the same", our_cycle, rusage, rusage_cycle, 1, 51, TIMES_FASTER, 1.2);
  if (!IS_RUST)
    compare("  by the function, not the macro", our_cycle_by_function, plain, plain_cycle, 1, 11, NO_GOAL, 0);
  compare("  around one fault", our_busy_cycle, plain, plain_busy_cycle, 1, 21, NO_GOAL, 0);
  compare("  the same", our_busy_cycle, rusage, rusage_busy_cycle, 1, 21, NO_GOAL, 0);
  compare("  the same", our_busy_cycle, "enable, reset, read", three_calls_busy_cycle, 1, 51, COST_AT_MOST, 1.15);
  compare("  the same", our_busy_cycle, "not measuring", bare_busy_cycle, 1, 21, NO_GOAL, 0);
  compare("  nested three deep", our_cycle, plain, plain_cycle, 3, 11, TIMES_FASTER, 10);
  compare("  the same", our_cycle, "six getrusage", rusage_cycle, 3, 11, NO_GOAL, 0);
  compare("one fault in a storm of 1,000", our_storm, plain, plain_storm, 1000, 201, COST_AT_MOST, 1.05);
  compare("one fault in a storm of 20,000", our_storm, plain, plain_storm, 20000, 11, COST_AT_MOST, 1.05);
  compare("one fault and one get, 50 times", our_alternating, plain, plain_alternating, 50, 201, COST_AT_MOST, 1);
  compare("one fault and one get, 5,000 times", our_alternating, plain, plain_alternating, 5000, 11, COST_AT_MOST, 1);
  time_alone("source", our_source, 20000, 11);
  COMPARE_STEPS(in_a_crowd, our_in_a_crowd, plain_in_a_crowd, BY_THREADS, 5);
  resize_crowd(17);
  run_on_crowd(our_measure);
  compare("start+end on the 17th thread", our_cycle_on_new_thread, plain, plain_cycle, 1, 21, TIMES_FASTER, 10);
  compare("  the same", our_cycle_on_new_thread, rusage, rusage_cycle, 1, 21, NO_GOAL, 0);
}
