/* The time that a profile and a guard give faults, beside what they add to a block that nothing samples. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api.h"

enum { ROUNDS = 15, SMALL_PAGES = 2000, HUGE_PAGES = 32, FILE_PAGES = 1000 };

struct kind {
  const char *name;
  size_t faults, stride;
  char *(*map)(void);
  char *(*touch)(char *memory, size_t pages);
  double tolerance;
};

static char *small_memory(void) { return fresh_pages(SMALL_PAGES); }
static char *huge_memory(void) { return huge_pages(HUGE_PAGES); }
static char *file_on_disk(void) { return uncached_pages(FILE_PAGES); }

static void touch(const struct kind *kind, char *memory) {
  for (size_t fault = 0; fault < kind->faults; fault++) kind->touch(memory + fault * kind->stride, 1);
}

/* The second pass finds it prefaulted. */
static double by_the_clock(const struct kind *kind, char *memory) {
  double with_faults = TIME_OF(1, touch(kind, memory));
  return with_faults - TIME_OF(1, touch(kind, memory));
}

static double by_a_profile(const struct kind *kind, char *memory) {
  static char text[1 << 14];
  const char *path = "/tmp/perfcore-fault-time.txt";
  perfcore_profile *profile;
  REQUIRE(perfcore_profile_open(NULL, NULL, &profile) == 0);
  touch(kind, memory);
  REQUIRE(perfcore_profile_stop(profile) == 0 && perfcore_profile_write(profile, path) == 0);
  perfcore_profile_close(profile);
  FILE *file = fopen(path, "r");
  REQUIRE(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0 && unlink(path) == 0);
  double milliseconds;
  REQUIRE(sscanf(strstr(text, "  function\n"), " function %*d %*d %lf", &milliseconds) == 1);
  return 1e6 * milliseconds;
}

static double by_a_guard(const struct kind *kind, char *memory) {
  static struct perfcore_fault faults[SMALL_PAGES];
  static struct perfcore_fault_details details[SMALL_PAGES];
  perfcore_guard *guard;
  REQUIRE(perfcore_guard_open(NULL, &guard) == 0);
  perfcore_guard_enter(guard);
  touch(kind, memory);
  perfcore_guard_leave(guard);
  double sum = 0;
  for (int left = perfcore_guard_faults_with_details(guard, faults, SMALL_PAGES, NULL, 0, details); left > 0; left--)
    sum += (double)details[left - 1].duration_ns;
  perfcore_guard_close(guard);
  return sum;
}

static void compare_kind(struct kind kind) {
  double (*const methods[])(const struct kind *, char *) = {by_the_clock, by_a_profile, by_a_guard};
  double times[LENGTH(methods)][ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    for (size_t method = 0; method < LENGTH(methods); method++) {
      char *memory = kind.map();
      if (!memory) return (void)fprintf(stderr, "skip %s: this machine cannot make them\n", kind.name);
      times[method][round] = methods[method](&kind, memory) / (double)kind.faults;
      munmap(memory, kind.faults * kind.stride);
    }
  }
  for (size_t method = 1; method < LENGTH(methods); method++) {
    char name[64];
    snprintf(name, sizeof name, "%s, by a %s", kind.name, method == 1 ? "profile" : "guard");
    double ours = median(times[method], ROUNDS), wall = median(times[0], ROUNDS);
    report(name, "ns", ours, "wall time", wall, NO_GOAL, 0);
    snprintf(name, sizeof name, "  error, %% (%s, %s)", kind.name, method == 1 ? "profile" : "guard");
    report(name, "", 100 * (ours > wall ? ours - wall : wall - ours) / wall, NULL, 0, AT_MOST, kind.tolerance);
  }
}

void bench_fault_time(void) {
  if (IS_RUST) return;
  struct kind kinds[] = {{"small faults", SMALL_PAGES, page_size, small_memory, write_pages, 25},
                         {"huge pages", HUGE_PAGES, huge_page_size(), huge_memory, write_pages, 10},
                         {"disk faults", FILE_PAGES, page_size, file_on_disk, read_pages, 10}};
  for (size_t kind = 0; kind < LENGTH(kinds); kind++) compare_kind(kinds[kind]);
}
