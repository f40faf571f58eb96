/* The cause and the duration of each kind of fault, in a guard and in a profile. */
#include <fcntl.h>
#include <perfcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/swap.h>
#include <unistd.h>

#include "harness.h"

enum { PAGES = 60, MOST_FAULTS = 4 * PAGES, OTHER_FAULTS = 40, PAGEOUT = 21 };

/* What each case does in turn. `prepare` comes before the measuring. The last step is the one that counts. */
struct fault_case {
  const char *cause;
  long faults;
  char *(*prepare)(void);
  void (*first)(char *memory);
  void (*last)(char *memory);
};

static void write_all(char *memory) { write_pages(memory, PAGES); }
static void read_all(char *memory) { read_pages(memory, PAGES); }
static void write_one(char *memory) { write_pages(memory, 1); }
static void read_one(char *memory) { read_pages(memory, 1); }
static void nothing(char *memory) { (void)memory; }
static char *fresh(void) { return fresh_pages(PAGES); }

static const char *expected_cause(const struct fault_case *test) {
  int is_major = strcmp(test->cause, "disk") == 0 || strcmp(test->cause, "swap") == 0;
  return is_major || page_sizes_are_sampled() ? test->cause : "unknown";
}

static void check_in_guard(const struct fault_case *test) {
  static struct perfcore_fault faults[MOST_FAULTS];
  static struct perfcore_fault_details details[MOST_FAULTS];
  perfcore_guard *guard;
  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  char *memory = test->prepare();
  perfcore_guard_enter(guard);
  test->first(memory);
  perfcore_guard_leave(guard);
  int64_t began = clock_ns(CLOCK_MONOTONIC);
  perfcore_guard_enter(guard);
  test->last(memory);
  perfcore_guard_leave(guard);
  int64_t elapsed = clock_ns(CLOCK_MONOTONIC) - began;
  int taken = perfcore_guard_faults_with_details(guard, faults, MOST_FAULTS, NULL, 0, details);
  long found = 0;
  for (int index = 0; index < taken; index++) {
    if (faults[index].block != 1 || faults[index].addr - (uintptr_t)memory >= PAGES * page_size) continue;
    CHECK_CONTAINS(details[index].cause, expected_cause(test));
    /* The correction is as large as a fault under emulation. */
    CHECK_RANGE(details[index].duration_ns, 1, elapsed + 1000000);
    found++;
  }
  CHECK_EQ(found, test->faults);
  perfcore_guard_close(guard);
}

static void check_in_profile(const struct fault_case *test) {
  perfcore_profile *profile;
  char *memory = test->prepare();
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
  test->first(memory);
  test->last(memory);
  perfcore_profile_stop(profile);
  long faults = faults_of_cause(text_of(profile, "causes.txt"), expected_cause(test));
  CHECK_RANGE(faults, test->faults, page_sizes_are_sampled() ? test->faults + OTHER_FAULTS : MOST_FAULTS);
  perfcore_profile_close(profile);
}

static void check_case(struct fault_case test) {
  need_perf_events();
  if (IS_SANITIZED) skip("the sanitizer's own faults have causes too");
  check_in_guard(&test);
  check_in_profile(&test);
}

TEST(cause_first_touch) { check_case((struct fault_case){"first-touch", PAGES, fresh, nothing, write_all}); }

static void use_and_discard(char *memory) { write_all(memory), discard_pages(memory, PAGES); }

TEST(cause_retouch) { check_case((struct fault_case){"retouch", PAGES, fresh, use_and_discard, write_all}); }

TEST(cause_copy_on_write_after_a_read) {
  check_case((struct fault_case){"copy-on-write", PAGES, fresh, read_all, write_all});
}

static void use_and_fork(char *memory) {
  write_all(memory);
  pid_t child = fork();
  if (child == 0) _exit(0);
  check_child(child);
}

TEST(cause_copy_on_write_after_a_fork) {
  check_case((struct fault_case){"copy-on-write", PAGES, fresh, use_and_fork, write_all});
}

/* Its pages are in memory and clean. */
static char *cached_file(int sharing) {
  int file = open(scratch_path("cached"), O_CREAT | O_RDWR, 0600);
  REQUIRE(file >= 0 && unlink(scratch_path("cached")) == 0);
  for (char *zeros = fresh_pages(1); lseek(file, 0, SEEK_CUR) < (off_t)(PAGES * page_size);)
    REQUIRE(write(file, zeros, page_size) > 0);
  REQUIRE(fsync(file) == 0);
  char *memory = mmap(NULL, PAGES * page_size, PROT_READ | PROT_WRITE, sharing, file, 0);
  REQUIRE(memory != MAP_FAILED && close(file) == 0);
  return memory;
}

static char *private_file(void) { return cached_file(MAP_PRIVATE); }

/* Only a file system with a disk behind it needs to see the first write. */
static char *shared_file(void) { return need_uncached_pages(1), cached_file(MAP_SHARED); }

TEST(cause_copy_on_write_in_a_private_file) {
  check_case((struct fault_case){"copy-on-write", PAGES, private_file, read_all, write_all});
}
TEST(cause_shared_write) { check_case((struct fault_case){"shared-write", 1, shared_file, read_one, write_one}); }
TEST(cause_page_cache) { check_case((struct fault_case){"page-cache", 1, private_file, nothing, read_one}); }

static char *on_disk(void) { return need_uncached_pages(PAGES); }

TEST(cause_disk) { check_case((struct fault_case){"disk", PAGES, on_disk, nothing, read_all}); }

static char *huge(void) {
  char *trial = huge_pages(1), *memory = huge_pages(1);
  unsigned char is_present = 0;
  if (trial) write_one(trial), mincore(trial + huge_page_size() - page_size, page_size, &is_present);
  if (!is_present) skip("needs transparent huge pages");
  return memory;
}

TEST(cause_huge_page) { check_case((struct fault_case){"huge-page", 1, huge, nothing, write_one}); }

static void write_file(const char *path, const char *text) {
  int file = open(path, O_WRONLY);
  REQUIRE(file >= 0 && write(file, text, strlen(text)) > 0 && close(file) == 0);
}

/* A page stays in the swap cache until something else needs the room, as a limit makes it. */
static char *swap_out(char *memory) {
  unsigned char is_present[PAGES] = {1};
  for (int attempt = 0; memchr(is_present, 1, PAGES); attempt++) {
    if (attempt == 50) skip("the pages stayed in memory");
    REQUIRE(madvise(memory, PAGES * page_size, PAGEOUT) == 0);
    sleep_ms(20);
    write_file("/sys/fs/cgroup/swapping/memory.high", "0"), write_file("/sys/fs/cgroup/swapping/memory.high", "max");
    REQUIRE(mincore(memory, PAGES * page_size, is_present) == 0);
  }
  return memory;
}

static void begin_swapping(void) {
  enum { SWAP_PAGES = 1024 };
  need_uncached_pages(1);
  /* The header is its version and its last page at byte 1024, and a signature at the end of the first page. */
  char *content = fresh_pages(SWAP_PAGES);
  memcpy(content + 1024, (uint32_t[]){1, SWAP_PAGES - 1}, 8), memcpy(content + page_size - 10, "SWAPSPACE2", 10);
  int file = open("/var/tmp/swap", O_CREAT | O_WRONLY, 0600);
  REQUIRE(write(file, content, SWAP_PAGES * page_size) > 0 && fsync(file) == 0 && close(file) == 0);
  REQUIRE(swapon("/var/tmp/swap", 0) == 0);
  /* No read-ahead: one major fault for each page. */
  write_file("/proc/sys/vm/page-cluster", "0");
  REQUIRE(mount("none", "/sys/fs/cgroup", "cgroup2", 0, NULL) == 0 && mkdir("/sys/fs/cgroup/swapping", 0700) == 0);
  write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
}

/* Only those pages are the group's, so nothing else is swapped out. */
static char *swapped_out_in_a_group(void) {
  char *memory = fresh();
  write_file("/sys/fs/cgroup/swapping/cgroup.procs", "0");
  write_all(memory);
  write_file("/sys/fs/cgroup/cgroup.procs", "0");
  return swap_out(memory);
}

TEST(cause_swap) {
  if (!getenv("PERFCORE_TEST_EMULATED") || geteuid() != 0) skip("needs root in a guest, as it turns swap on");
  begin_swapping();
  check_case((struct fault_case){"swap", PAGES, swapped_out_in_a_group, nothing, read_all});
  REQUIRE(swapoff("/var/tmp/swap") == 0 && unlink("/var/tmp/swap") == 0);
}

/* From Linux 6.3 until a fix, the samplers of one fault share their ids. */
TEST(cause_and_duration_are_right_in_a_guard_beside_a_profile) {
  need_perf_events();
  if (IS_SANITIZED || !page_sizes_are_sampled()) skip("needs Linux 5.11, and no sanitizer");
  perfcore_profile *profile;
  perfcore_guard *guard;
  for (int guard_is_first = 0; guard_is_first < 2; guard_is_first++) {
    char *memory = fresh();
    if (guard_is_first) CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
    CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
    if (!guard_is_first) CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
    perfcore_guard_enter(guard);
    read_all(memory);
    CHECK_EQ(perfcore_guard_leave(guard), PAGES);
    int is_clean = PERFCORE_NO_FAULTS(guard, (write_all(memory), perfcore_profile_stop(profile)));
    CHECK(!is_clean);
    CHECK_ERROR("60 minor faults in write_pages");
    CHECK_ERROR("anonymous memory (copy-on-write, ");
    CHECK_RANGE(faults_of_cause(text_of(profile, "both.txt"), "copy-on-write"), PAGES, PAGES + OTHER_FAULTS);
    perfcore_guard_close(guard), perfcore_profile_close(profile);
  }
}
