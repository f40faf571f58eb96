/* The perfcore program, so that it runs on every kernel too. c-tests/program/run has the rest. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

enum { FAULTS = 200 };

static char program[PATH_MAX + 16], faulter[PATH_MAX + 16];

static void find_programs(void) {
  char directory[PATH_MAX] = "";
  REQUIRE(readlink("/proc/self/exe", directory, sizeof directory - 1) > 0);
  *strrchr(directory, '/') = 0;
  snprintf(program, sizeof program, "%s/perfcore", directory);
  snprintf(faulter, sizeof faulter, "%s/faulter", directory);
  if (access(program, X_OK) != 0 || access(faulter, X_OK) != 0) skip("needs the program beside the tests");
}

/* Runs it on a command that faults, and forks a child that faults 77 times. Returns what it wrote. */
static char *run(const char *action, const char *events, const char *option, const char *name) {
  char faults[16], *path = strdup(scratch_path(name));
  snprintf(faults, sizeof faults, "%d", FAULTS);
  pid_t child = fork();
  if (child == 0) {
    REQUIRE(freopen("/dev/null", "w", stdout));
    _exit(execl(program, program, action, "-e", events, option, "-o", path, faulter, faults, "fork", (char *)NULL));
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK_EQ(status, 7 << 8);
  return take_file(path);
}

TEST(program_records_a_command_and_its_child) {
  need_perf_events();
  find_programs();
  char *folded = run("record", "minor-faults", "--quiet", "tree.folded");
  if (strstr(folded, "[lost]")) skip("the reader fell behind, and lost samples");
  CHECK_RANGE(weight_of(folded, ";touch_pages ", ""), FAULTS + 77, FAULTS + 78);
  CHECK(!strstr(folded, "perfcore"));
}

TEST(program_counts_a_command_and_its_child_with_or_without_perf_events) {
  find_programs();
  CHECK_RANGE(atol(run("stat", "page-faults", "-x,", "faults.csv")), FAULTS + 77, FAULTS + 377);
}

TEST(program_counts_hardware_events_from_the_exec) {
  if (!getenv("PERFCORE_TEST_EXACT_PMU")) skip("needs a PMU that counts exactly");
  need_perf_events();
  find_programs();
  char *counts = run("stat", "{instructions:u,cycles:u}", "-x,", "hardware.csv");
  CHECK_RANGE(atol(counts), 10000, 1000000);
  CHECK_CONTAINS(counts, "instructions per cycle");
}

TEST(program_selftest_passes_what_this_machine_has) {
  int is_exact = getenv("PERFCORE_TEST_EXACT_PMU") && perf_events_allowed();
  if (getenv("PERFCORE_TEST_EMULATED") && !is_exact) skip("this emulated PMU does not count instructions");
  find_programs();
  char *path = strdup(scratch_path("selftest.txt"));
  pid_t child = fork();
  if (child == 0) {
    REQUIRE(freopen(path, "w", stdout));
    _exit(execl(program, program, "selftest", (char *)NULL));
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child);
  char *table = take_file(path);
  if (status != 0 || is_exact) fputs(table, stdout);
  CHECK_EQ(status, 0);
  CHECK_CONTAINS(table, "| passed  | 100 faults for 100 pages");
  if (is_exact) CHECK_CONTAINS(table, "| passed  | 2000000 for a loop of 2000000");
}
