/* Benchmarks compile as C and as C++. Each figure is a ratio to a baseline from the same run. */
#ifndef BENCH_H
#define BENCH_H

#include <time.h>

#include "../c-tests/support/support.h"

#ifndef IS_RUST
#define IS_RUST 0
#endif

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { MOST_EVENTS = 32, MOST_THREADS = 4000, MOST_STEPS = 12 };

static inline int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

/* The mean nanoseconds of a statement. */
#define TIME_OF(repeats, ...)                                           \
  ({                                                                    \
    int64_t began_ = now_ns();                                          \
    for (long repeat_ = 0; repeat_ < (repeats); repeat_++) __VA_ARGS__; \
    (double)(now_ns() - began_) / (double)(repeats);                    \
  })

/* compare.c */

/* AT_MOST bounds our own figure; the other two bound the ratio. */
enum goal { NO_GOAL, TIMES_FASTER, COST_AT_MOST, AT_MOST };

/* Prints a row for table.awk. `baseline` is NULL if there is none. */
void report(const char *name, const char *unit, double ours, const char *baseline, double theirs, enum goal goal,
            double bound);

/* One timed round. Returns nanoseconds for each operation. */
typedef double (*round_fn)(long size);

/* Alternates the two, and reports their medians and the median ratio. */
void compare(const char *name, round_fn ours, const char *baseline, round_fn theirs, long size, int rounds,
             enum goal goal, double bound);
void time_alone(const char *name, round_fn ours, long size, int rounds);

/* One life of a handle, from the open to the close. Puts each step's time in `ns`. */
typedef void (*life_fn)(long events, double *ns);

struct step {
  int index;
  const char *name, *baseline;
};

/* With one event on one thread; with 1, 4 and 32 events; or with a crowd of 1, 100 and 1,000 threads. */
enum axis { SMALLEST, BY_EVENTS, BY_THREADS };

/* The same for each step at each size. `theirs` may be NULL if no step has a baseline. */
void compare_steps(const struct step *steps, size_t count, life_fn ours, life_fn theirs, enum axis axis, int rounds);
#define COMPARE_STEPS(steps, ...) compare_steps(steps, LENGTH(steps), __VA_ARGS__)

/* Sorts them. */
double median(double *values, int count);

/* crowd.c */

/* Sleeping threads. The caller is the first, and is counted. */
extern pid_t crowd_tids[MOST_THREADS];
extern long crowd_size;
/* Returns 0, with a note, if there may not be an event for each thread on each CPU. */
int resize_crowd(long size);
/* Has each thread but the caller do `job`, one at a time. */
void run_on_crowd(void (*job)(void));

/* The suites */

void bench_pagefault(void);
void bench_counters(void);
void bench_hardware(void);
void bench_regions(void);
void bench_series(void);
void bench_session(void);
void bench_delivery(void);
void bench_losses(void);
void bench_clock(void);
void bench_guard(void);
void bench_profile(void);
void bench_prefault(void);
void bench_fault_time(void);
void bench_calls(void);
void bench_first(void);

/* bench_first runs the program again with this option and a number, which go to make_first_calls. */
#define FIRST_CALLS_OPTION "--first-calls"
void make_first_calls(int number);

#endif
