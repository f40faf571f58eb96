/* Named regions and their reports. */
#include <stdio.h>
#include <unistd.h>

#include "counting.h"

static perfcore_regions *regions;
static char text[1 << 16];

static void open_regions(const char *events) { CHECK_EQ(perfcore_regions_open(events, &regions), 0); }

static const char *single_spaced(const char *table) {
  char *end = text;
  for (; *table; table++)
    if (table[0] != ' ' || table[1] != ' ') *end++ = *table;
  *end = 0;
  return text;
}

static char *fault_in(const char *name, char *memory, size_t pages) {
  CHECK_EQ(perfcore_region_enter(regions, name), 0);
  memory = write_pages(memory, pages);
  CHECK_EQ(perfcore_region_leave(regions), 0);
  return memory;
}

static void check_region(const char *name, int calls, int total, int min, int max) {
  struct perfcore_region_stats stats = {.size = sizeof stats};
  CHECK_EQ(perfcore_regions_get(regions, name, 0, &stats), 0);
  CHECK_EQ(stats.calls, calls);
  CHECK_EQ(stats.total, total);
  CHECK(stats.min == min);
  CHECK(stats.max == max);
  CHECK(stats.mean == (double)total / calls);
}

TEST(regions_nest_and_leave_their_own_work_out) {
  char *memory = fresh_pages(100), name[16];
  open_regions("minor-faults,major-faults");
  snprintf(name, sizeof name, "%d", 0);
  perfcore_region_enter(regions, "outer");
  for (size_t pages = 1; pages <= 4; pages++) memory = fault_in("inner", memory, pages);
  for (int index = 0; index < 2000; index++) snprintf(name, sizeof name, "%d", index), fault_in(name, memory, 0);
  for (int depth = 0; depth < 500; depth++) perfcore_region_enter(regions, "recursive");
  write_pages(memory, 1);
  for (int depth = 0; depth <= 500; depth++) CHECK_EQ(perfcore_region_leave(regions), 0);
  check_region("inner", 4, 10, 1, 4);
  check_region("1999", 1, 0, 0, 0);
  check_region("recursive", 500, 500, 1, 1);
  check_region("outer", 1, 11, 11, 11);
}

static pthread_barrier_t barrier;

static void *use_regions(void *wait) {
  prefault_stack();
  fault_in("shared", fault_in("shared", fresh_pages(5), 2), 3);
  if (wait) pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
  return NULL;
}

TEST(regions_add_up_threads_and_release_their_events) {
  int before = open_descriptors();
  open_regions("minor-faults,task-clock");
  for (int index = 0; index < 9; index++) join(spawn(use_regions, NULL));
  CHECK_EQ(open_descriptors(), before);
  pthread_barrier_init(&barrier, NULL, 2);
  pthread_t thread = spawn(use_regions, &barrier);
  pthread_barrier_wait(&barrier);
  check_region("shared", 20, 50, 2, 3);
  perfcore_regions_close(regions);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
  pthread_barrier_wait(&barrier);
  join(thread);
}

TEST(regions_take_no_memory_for_more_calls) {
  open_regions("minor-faults");
  fault_in("a", NULL, 0), fault_in("b", NULL, 0);
  long before = allocation_count();
  for (int call = 0; call < 5000; call++) fault_in(call % 3 ? "a" : "b", NULL, 0);
  CHECK_EQ(allocation_count(), before);
}

static const char *report(uint32_t format) {
  int length = perfcore_regions_report(regions, format, text, sizeof text);
  CHECK_EQ(length, strlen(text));
  return text;
}

TEST(regions_print_as_a_table_csv_and_json) {
  need_perf_events();
  open_regions("minor-faults:u");
  fault_in("=1+\"x\",\n\xc3\xa9", fault_in("load", fault_in("load", fresh_pages(9), 2), 5), 1);
  CHECK_CONTAINS(single_spaced(report(PERFCORE_FORMAT_TABLE)),
                 "region calls event total mean min p50 p99 p99.9 max unit notes\n"
                 "load 2 minor-faults:u 7 3.500 2 2 5 5 5\n"
                 "load 2 wall time ");
  CHECK_CONTAINS(text, " ns\nload 2 faults per call 3.500\n=1+\"x\",\\n\xc3\xa9 1 minor-faults:u 1 1 1 1 1 1 1\n");
  CHECK_CONTAINS(report(PERFCORE_FORMAT_CSV), "\nload,2,minor-faults:u,7,3.5,2,5,,,2,5,5\n");
  CHECK_CONTAINS(text, "\n\"'=1+\"\"x\"\",\n\xc3\xa9\",1,");
  CHECK_CONTAINS(report(PERFCORE_FORMAT_JSON), "\"name\": \"=1+\\\"x\\\",\\n\xc3\xa9\"");
  CHECK_CONTAINS(text, "\"mean\": 3.5");
}

TEST(regions_say_when_they_use_the_fallback) {
  deny_perf_events(EPERM);
  open_regions("faults");
  fault_in("a", NULL, 0);
  CHECK_CONTAINS(report(PERFCORE_FORMAT_TABLE), "from rusage");
}

TEST(regions_refuse_misuse) {
  struct perfcore_region_stats stats = {.size = sizeof stats};
  CHECK_EQ(perfcore_regions_open("faults:R", &regions), -EINVAL);
  open_regions("faults");
  CHECK_EQ(perfcore_region_leave(regions), -EINVAL);
  CHECK_ERROR("no open region");
  CHECK(perfcore_region_enter(regions, NULL) == -EINVAL);
  CHECK(perfcore_region_enter(NULL, "a") == -EINVAL);
  CHECK_EQ(perfcore_region_enter(regions, memset(text, 'a', 2000)), -E2BIG);
  CHECK_EQ(perfcore_regions_get(regions, "a", 0, &stats), -ENOENT);
  fault_in("a", NULL, 0);
  CHECK(perfcore_regions_get(regions, "a", 1, &stats) == -ERANGE);
  CHECK(perfcore_regions_report(regions, 9, NULL, 0) == -EINVAL);
  pid_t child = fork();
  if (child == 0) {
    CHECK_EQ(perfcore_region_enter(regions, "a"), -ESTALE);
    perfcore_regions_close(regions);
    _exit(0);
  }
  check_child(child);
  perfcore_regions_close(NULL);
}

TEST(regions_leave_their_own_work_out_after_a_fork) {
  enum { NAMES = 500 };
  static char names[NAMES][16];
  open_regions("minor-faults");
  for (int index = 0; index < NAMES; index++) snprintf(names[index], sizeof *names, "%d", index);
  for (int is_forked = 0; is_forked < 2; is_forked++) {
    if (is_forked) {
      pid_t child = fork();
      if (child == 0) _exit(0);
      check_child(child);
      prefault_stack();
    }
    CHECK_EQ(perfcore_region_enter(regions, "outer"), 0);
    for (int index = 0; index < NAMES; index++) fault_in(names[index], NULL, 0);
    CHECK_EQ(perfcore_region_leave(regions), 0);
    check_region("outer", 1 + is_forked, 0, 0, 0);
  }
}

static _Atomic int has_forked_enough;

static void *add_names(void *unused) {
  char name[32];
  for (int index = 0; !has_forked_enough && index < 200000; index++) {
    snprintf(name, sizeof name, "%d", index);
    CHECK_EQ(perfcore_region_enter(regions, name), 0);
    CHECK_EQ(perfcore_region_leave(regions), 0);
  }
  return unused;
}

TEST(regions_can_be_closed_by_a_child_that_was_forked_while_they_grew) {
  if (IS_SANITIZED) skip("the sanitizer's allocator may stay locked in the child");
  open_regions("minor-faults");
  pthread_t thread = spawn(add_names, NULL);
  for (int turn = 0; turn < repeats(100); turn++) {
    pid_t child = fork();
    if (child == 0) perfcore_regions_close(regions), _exit(0);
    check_child(child);
  }
  has_forked_enough = 1;
  join(thread);
}
