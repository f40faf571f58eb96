/* Each TEST runs in a process of its own. Name tests on the command line to run only those whose
 * names start so. */
#ifndef HARNESS_H
#define HARNESS_H

#include <errno.h>
#include <measure_pagefault.h>
#include <perfcore.h>
#include <string.h>

#include "support/support.h"

#define TEST(name)                                                                                      \
  static void test_##name(void);                                                                        \
  __attribute__((constructor)) static void register_##name(void) { register_test(#name, test_##name); } \
  static void test_##name(void)

#define CHECK_RANGE(value, low, high) \
  check_range(__FILE__, __LINE__, #value, (long long)(value), (long long)(low), (long long)(high))
#define CHECK_EQ(value, expected)                \
  do {                                           \
    long long expected_ = (long long)(expected); \
    CHECK_RANGE(value, expected_, expected_);    \
  } while (0)
#define CHECK(condition) CHECK_RANGE(!!(condition), 1, 1)
#define CHECK_CONTAINS(text, part) check_contains(__FILE__, __LINE__, text, part)
#define CHECK_ERROR(part) CHECK_CONTAINS(perfcore_last_error(), part)
#define CHECK_FAULTS(call, soft, hard)         \
  do {                                         \
    struct page_fault_result result_ = (call); \
    CHECK_EQ(result_.soft_fault_count, soft);  \
    CHECK_EQ(result_.hard_fault_count, hard);  \
  } while (0)

#define SOFT MEASURE_SOFT_FAULTS
#define HARD MEASURE_HARD_FAULTS
#define BOTH (SOFT | HARD)

void register_test(const char *name, void (*body)(void));
void check_range(const char *file, int line, const char *what, long long value, long long low, long long high);
void check_contains(const char *file, int line, const char *text, const char *part);
__attribute__((noreturn)) void skip(const char *reason);
/* Says which row of a table is being tried, should a check fail. */
__attribute__((format(printf, 1, 2))) void name_case(const char *format, ...);

/* Each skips the test where its subject is absent. */
void need_perf_events(void);
char *need_uncached_pages(size_t pages);

/* A tenth as many under emulation, which PERFCORE_TEST_EMULATED announces. */
int repeats(int count);

/* A path for this test alone, valid until the next call. `take_file` reads a file and removes it. */
const char *scratch_path(const char *name);
char *take_file(const char *path);
/* The weight of the folded stacks that have both of these parts. */
long weight_of(const char *folded, const char *part, const char *other_part);

/* A profile in the format of that name. It skips the test if samples were lost, as under emulation they can be. */
char *text_of(perfcore_profile *profile, const char *name);
/* The minor and major ones in a text report's table of causes. */
long faults_of_cause(const char *text, const char *cause);
/* A copy of the first line that has `part`. It must exist. */
char *line_with(const char *text, const char *part);

/* Does something only under LeakSanitizer. */
void check_no_leak(void);
/* The allocations so far. It skips the test unless the library uses the sanitizer's allocator. */
long allocation_count(void);

/* Waits for a forked child, which must exit with 0. */
void check_child(pid_t child);
/* Runs a program that was built beside the tests and linked the same way. */
void run_sibling(const char *name, const char *argument);

#endif
