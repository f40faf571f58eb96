/* Each piece of advice: it is given, following it removes those faults, and it is not given without need. */
#include <errno.h>
#include <malloc.h>
#include <perfcore.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"
#include "recorder.h"

/* Enough for a huge page. */
#define PAGES ((3 << 20) / page_size + 100)

struct rule {
  const char *evidence, *remedy, *cause;
  void (*problem)(void), (*followed)(void), (*harmless)(void);
};

static char *report_on(void (*work)(void)) {
  perfcore_profile *profile;
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
  work();
  perfcore_profile_stop(profile);
  char *text = text_of(profile, "advice.txt");
  perfcore_profile_close(profile);
  return text;
}

static void need_causes(void) {
  need_perf_events();
  if (IS_SANITIZED || !page_sizes_are_sampled()) skip("needs Linux 5.11, and no sanitizer");
}

static void check_rule(struct rule rule) {
  need_causes();
  char *before = report_on(rule.problem);
  CHECK_CONTAINS(before, rule.evidence);
  CHECK_CONTAINS(strstr(before, rule.evidence), "_pages (memory.c:");
  CHECK_CONTAINS(strstr(before, rule.evidence), rule.remedy);
  CHECK(!strstr(report_on(rule.harmless), rule.evidence));
  char *after = report_on(rule.followed);
  CHECK(!strstr(after, rule.evidence));
  CHECK_RANGE(faults_of_cause(after, rule.cause), 0, faults_of_cause(before, rule.cause) / 5);
}

static void allocate_again_and_again(void) {
  for (int round = 0; round < 10; round++) {
    char *blocks[40];
    for (int block = 0; block < 40; block++) write_pages(blocks[block] = malloc(3 * page_size), 3);
    for (int block = 0; block < 40; block++) free(blocks[block]);
  }
}

static void allocate_and_keep(void) {
  mallopt(M_TRIM_THRESHOLD, -1), mallopt(M_MMAP_MAX, 0);
  allocate_again_and_again();
}

static void fill(void) { write_pages(fresh_pages(PAGES), PAGES); }

TEST(advice_for_memory_that_is_freed_and_touched_again) {
  check_rule((struct rule){"freed and touched again", "MALLOC_TRIM_THRESHOLD_", "retouch", allocate_again_and_again,
                           allocate_and_keep, fill});
}

static void prefault_and_fill(void) {
  char *memory = fresh_pages(PAGES);
  CHECK_EQ(perfcore_prefault(memory, PAGES * page_size, PERFCORE_PREFAULT_WRITE), 0);
  write_pages(memory, PAGES);
}

static void touch_sparsely(void) {
  char *memory = fresh_pages(16 * PAGES);
  for (size_t page = 0; page < PAGES; page++) write_pages(memory + 16 * page * page_size, 1);
}

TEST(advice_for_a_range_that_is_filled_in_order) {
  check_rule(
      (struct rule){"filled in order", "perfcore_prefault(", "first-touch", fill, prefault_and_fill, touch_sparsely});
}

static void read_then_write(void) {
  char *memory = fresh_pages(PAGES);
  read_pages(memory, PAGES), write_pages(memory, PAGES);
}

static void write_then_read(void) {
  char *memory = fresh_pages(PAGES);
  explicit_bzero(memory, PAGES * page_size);
  read_pages(memory, PAGES), write_pages(memory, PAGES);
}

static void write_across_a_fork(int advice) {
  char *memory = fresh_pages(PAGES);
  REQUIRE(madvise(memory, PAGES * page_size, advice) == 0);
  write_pages(memory, PAGES);
  pid_t child = fork();
  if (child == 0) _exit(0);
  write_pages(memory, PAGES);
  check_child(child);
}

static void fork_and_write(void) { write_across_a_fork(MADV_NORMAL); }
static void fork_without_the_memory(void) { write_across_a_fork(MADV_DONTFORK); }

TEST(advice_for_a_read_before_the_first_write) {
  check_rule((struct rule){"read before their first write", "explicit_bzero", "copy-on-write", read_then_write,
                           write_then_read, fork_and_write});
}

TEST(advice_for_copies_after_a_fork) {
  check_rule((struct rule){"after a fork", "MADV_DONTFORK", "copy-on-write", fork_and_write, fork_without_the_memory,
                           read_then_write});
}

static void read_spawn_and_write(void) {
  char *memory = fresh_pages(PAGES);
  pid_t child;
  read_pages(memory, PAGES);
  /* There is a child even so. */
  CHECK_EQ(posix_spawn(&child, "/nothing", NULL, NULL, (char *[]){"nothing", NULL}, NULL), ENOENT);
  write_pages(memory, PAGES);
}

TEST(advice_does_not_take_posix_spawn_for_a_fork) {
  need_causes();
  char *text = report_on(read_spawn_and_write);
  CHECK_CONTAINS(text, "read before their first write");
  CHECK(!strstr(text, "after a fork"));
}

static void *write_shared_range(void *memory) {
  static atomic_int ready;
  for (ready++; ready < 2;) continue;
  return write_pages(memory, 4 * PAGES);
}

static void fill_from_two_threads(void) {
  char *memory = fresh_pages(4 * PAGES);
  pthread_t other = spawn(write_shared_range, memory);
  write_shared_range(memory);
  join(other);
}

TEST(advice_does_not_take_a_race_for_freed_memory) {
  need_causes();
  if (getenv("PERFCORE_TEST_EMULATED")) skip("a trap takes too long under emulation");
  CHECK_RANGE(faults_of_cause(report_on(fill_from_two_threads), "retouch"), 0, 40);
}

enum { FILE_PAGES = 200 };
static char *files[2];

static void read_from_disk(void) { read_pages(files[0], FILE_PAGES); }

static void read_from_the_cache(void) {
  discard_pages(files[0], FILE_PAGES);
  read_pages(files[0], FILE_PAGES);
}

static void read_ahead(void) {
  CHECK_EQ(perfcore_prefault(files[1], FILE_PAGES * page_size, 0), 0);
  read_pages(files[1], FILE_PAGES);
}

TEST(advice_for_a_file_that_is_read_page_by_page) {
  files[0] = need_uncached_pages(FILE_PAGES), files[1] = need_uncached_pages(FILE_PAGES);
  check_rule((struct rule){"read from disk", "MADV_WILLNEED", "disk", read_from_disk, read_ahead, read_from_the_cache});
}

/* The reads go on in the background. */
static void ask_for_each_step(void) {
  size_t bytes = FILE_PAGES * page_size, step = 128 << 10;
  for (size_t offset = 0; offset < bytes; offset += step)
    REQUIRE(madvise(files[1] + offset, bytes - offset < step ? bytes - offset : step, MADV_WILLNEED) == 0);
  unsigned char is_present[FILE_PAGES];
  AWAIT(mincore(files[1], bytes, is_present) == 0 && !memchr(is_present, 0, FILE_PAGES));
  read_pages(files[1], FILE_PAGES);
}

TEST(advice_to_read_ahead_in_the_background) {
  files[0] = need_uncached_pages(FILE_PAGES), files[1] = need_uncached_pages(FILE_PAGES);
  check_rule(
      (struct rule){"read from disk", "each 128 KiB", "disk", read_from_disk, ask_for_each_step, read_from_the_cache});
}
