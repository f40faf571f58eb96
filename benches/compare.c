/* Runs the rounds of a comparison, and prints its rows. */
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

enum { MOST_ROUNDS = 301, SIZES = 3 };

struct rounds {
  double ours[MOST_ROUNDS], theirs[MOST_ROUNDS];
};

static int by_value(const void *left, const void *right) {
  double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

double median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, by_value);
  return values[count / 2];
}

static void print_row(const char *name, const char *unit, double ours, const char *baseline, double theirs, double cost,
                      enum goal goal, double bound) {
  printf("%s\t%s\t%g\t", name, unit, ours);
  if (baseline)
    printf("%s\t%g\t", baseline, theirs);
  else
    printf("\t\t");
  if (goal != NO_GOAL) printf("%g%s", goal == TIMES_FASTER ? 1 / bound : bound, goal == AT_MOST ? "" : "x");
  if (baseline) printf("\t%g", cost);
  puts("");
}

void report(const char *name, const char *unit, double ours, const char *baseline, double theirs, enum goal goal,
            double bound) {
  print_row(name, unit, ours, baseline, theirs, baseline ? ours / theirs : 0, goal, bound);
}

static void report_rounds(const char *name, const char *baseline, struct rounds *ns, int rounds, enum goal goal,
                          double bound) {
  double ratios[MOST_ROUNDS];
  for (int round = 0; round < rounds; round++) ratios[round] = baseline ? ns->ours[round] / ns->theirs[round] : 0;
  print_row(name, "ns", median(ns->ours, rounds), baseline, median(ns->theirs, rounds), median(ratios, rounds), goal,
            bound);
}

void compare(const char *name, round_fn ours, const char *baseline, round_fn theirs, long size, int rounds,
             enum goal goal, double bound) {
  struct rounds ns;
  REQUIRE(rounds <= MOST_ROUNDS);
  /* Round -1 warms up. */
  for (int round = -1; round < rounds; round++) {
    double our_ns = ours(size), their_ns = theirs ? theirs(size) : 0;
    if (round >= 0) ns.ours[round] = our_ns, ns.theirs[round] = their_ns;
  }
  report_rounds(name, baseline, &ns, rounds, goal, bound);
}

void time_alone(const char *name, round_fn ours, long size, int rounds) {
  compare(name, ours, NULL, NULL, size, rounds, NO_GOAL, 0);
}

static void run_lives(life_fn ours, life_fn theirs, long events, int rounds, struct rounds *steps) {
  REQUIRE(rounds <= MOST_ROUNDS);
  for (int round = -1; round < rounds; round++) {
    double our_ns[MOST_STEPS] = {0}, their_ns[MOST_STEPS] = {0};
    ours(events, our_ns);
    if (theirs) theirs(events, their_ns);
    for (int step = 0; round >= 0 && step < MOST_STEPS; step++)
      steps[step].ours[round] = our_ns[step], steps[step].theirs[round] = their_ns[step];
  }
}

void compare_steps(const struct step *steps, size_t count, life_fn ours, life_fn theirs, enum axis axis, int rounds) {
  static const struct {
    long events, threads;
    const char *suffix;
  } sizes[][SIZES] = {
      {{1, 1, ""}},
      {{1, 1, ", 1 event"}, {4, 1, ", 4 events"}, {MOST_EVENTS, 1, ", 32 events"}},
      {{1, 1, ", 1 thread"}, {1, 100, ", 100 threads"}, {1, 1000, ", 1,000 threads"}},
  };
  static struct rounds ns[SIZES][MOST_STEPS];
  int measured = 0;
  for (; measured < SIZES && sizes[axis][measured].suffix && resize_crowd(sizes[axis][measured].threads); measured++)
    run_lives(ours, theirs, sizes[axis][measured].events, rounds, ns[measured]);
  resize_crowd(1);
  for (const struct step *step = steps; step < steps + count; step++) {
    for (int size = 0; size < measured; size++) {
      char name[100];
      snprintf(name, sizeof name, "%s%s", step->name, sizes[axis][size].suffix);
      report_rounds(name, step->baseline, &ns[size][step->index], rounds, NO_GOAL, 0);
    }
  }
}
