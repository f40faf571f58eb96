/* The clock offset beside Profilo's method, which takes the midpoint around one fault. */
#include <math.h>

#include "api.h"
#include "bare.h"

enum { ROUNDS = 101 };
static const char profilo[] = "Profilo's method";
static char *page;

/* The same fault stamped by two events, one on each clock. Alternating which comes first cancels
 * the time between them. Each has only a time, so this is wrong on kernels that share stamps. */
static double reference_offset(void) {
  double sum = 0;
  for (int perf_first = 0; perf_first < 2; perf_first++) {
    struct bare_ring rings[2];
    double offsets[ROUNDS];
    for (int turn = 0; turn < 2; turn++) {
      struct perf_event_attr attr = bare_sampler(PERF_SAMPLE_TIME);
      attr.use_clockid = turn == perf_first;
      attr.clockid = attr.use_clockid ? CLOCK_MONOTONIC : 0;
      rings[attr.use_clockid] = bare_map(open_event(&attr, 0, -1, -1), page_size);
    }
    for (int round = 0; round < ROUNDS; round++) {
      discard_pages(page, 1), write_pages(page, 1);
      bare_drain(&rings[0], 1, 1, keep_word);
      uint64_t perf_stamp = last_word;
      bare_drain(&rings[1], 1, 1, keep_word);
      offsets[round] = (double)(int64_t)(last_word - perf_stamp);
    }
    sum += median(offsets, ROUNDS);
    bare_close(&rings[0]), bare_close(&rings[1]);
  }
  return sum / 2;
}

static uint64_t bound(void) {
  int64_t offset;
  uint64_t bound_ns;
  REQUIRE(perfcore_clock_offset_bounded(CLOCK_MONOTONIC, &offset, &bound_ns) == 0);
  return bound_ns;
}

static double our_bound(long unused) { return (void)unused, (double)bound(); }
static double our_bounded_time(long repeats) { return TIME_OF(repeats, bound()); }
static double profilo_time(long repeats) { return TIME_OF(repeats, profilo_offset(page)); }

static void our_life(long unused, double *ns) { (void)unused, *ns = TIME_OF(1, clock_offset(CLOCK_MONOTONIC)); }
static void profilo_life(long unused, double *ns) { (void)unused, *ns = profilo_time(1); }

void bench_clock(void) {
  static const struct step offset[] = {{0, "offset", profilo}};
  double errors[ROUNDS], profilo_errors[ROUNDS];
  page = fresh_pages(1);
  keep_hooks_on();
  for (int round = 0; round < ROUNDS; round++) {
    double reference = reference_offset();
    errors[round] = fabs((double)clock_offset(CLOCK_MONOTONIC) - reference);
    profilo_errors[round] = fabs((double)profilo_offset(page) - reference);
  }
  report("the offset's error", "ns", median(errors, ROUNDS), profilo, median(profilo_errors, ROUNDS), AT_MOST, 100);
  time_alone("  its bound", our_bound, 0, ROUNDS);
  compare("offset_bounded", our_bounded_time, profilo, profilo_time, 1, ROUNDS, AT_MOST, 1e6);
  COMPARE_STEPS(offset, our_life, profilo_life, BY_THREADS, 31);
}
