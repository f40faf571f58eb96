/* Taking faults in advance. The counts are from rusage, so these need no perf events. */
#include <fcntl.h>
#include <perfcore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"

enum { WRITE = PERFCORE_PREFAULT_WRITE, LOCK = PERFCORE_PREFAULT_LOCK };

#define FAULTS_OF(...)                 \
  ({                                   \
    long before_ = faults_by_rusage(); \
    __VA_ARGS__;                       \
    faults_by_rusage() - before_;      \
  })

static void need_no_sanitizer(void) {
  if (IS_SANITIZED) skip("the sanitizer's own memory faults too");
}

static void check_ranges(char *memory) {
  CHECK_EQ(perfcore_prefault(memory + page_size + 1, 9 * page_size, 0), 0);
  CHECK_EQ(FAULTS_OF(read_pages(memory, 12)), 2);
  CHECK_EQ(perfcore_prefault(memory + 2 * page_size - 1, 2, WRITE), 0);
  CHECK_EQ(FAULTS_OF(write_pages(memory, 12)), 10);
  REQUIRE(mprotect(memory, page_size, PROT_READ) == 0);
  CHECK_EQ(perfcore_prefault(memory, 1, WRITE), -EFAULT);
  CHECK_ERROR("not writable");
}

TEST(prefault_covers_just_the_pages_of_a_range) { check_ranges(fresh_pages(12)); }

TEST(prefault_works_as_before_linux_5_14) {
  char *memory = fresh_pages(12);
  deny_syscall(SYS_madvise, EINVAL);
  check_ranges(memory);
}

TEST(prefault_reads_a_file_from_disk) {
  char *file = need_uncached_pages(20);
  CHECK_EQ(perfcore_prefault(file, 20 * page_size, 0), 0);
  CHECK_EQ(FAULTS_OF(read_pages(file, 20)), 0);
}

enum { SHARED_PAGES = 64, ROUNDS = 2000 };
static atomic_int has_counted;

static void *count_in_each_page(void *memory) {
  for (int round = 0; round < ROUNDS; round++)
    for (size_t page = 0; page < SHARED_PAGES; page++) ++*(volatile int *)((char *)memory + page * page_size);
  has_counted = 1;
  return NULL;
}

TEST(prefault_loses_no_write_of_another_thread) {
  char *memories[] = {fresh_pages(SHARED_PAGES), fresh_pages(SHARED_PAGES)};
  for (int is_old_kernel = 0; is_old_kernel < 2; is_old_kernel++) {
    char *memory = memories[is_old_kernel];
    has_counted = 0;
    pthread_t counter = spawn(count_in_each_page, memory);
    if (is_old_kernel) deny_syscall(SYS_madvise, EINVAL);
    do CHECK_EQ(perfcore_prefault(memory, SHARED_PAGES * page_size, WRITE), 0);
    while (!has_counted);
    join(counter);
    for (size_t page = 0; page < SHARED_PAGES; page++) CHECK_EQ(*(int *)(memory + page * page_size), ROUNDS);
  }
}

TEST(prefault_refuses_a_hole_before_it_does_anything) {
  char *memory = fresh_pages(3);
  munmap(memory + page_size, page_size);
  CHECK_EQ(perfcore_prefault(memory, 3 * page_size, WRITE), -ENOMEM);
  CHECK_ERROR("hole");
  CHECK_EQ(FAULTS_OF(write_pages(memory, 1)), 1);
  CHECK_EQ(perfcore_prefault(memory, SIZE_MAX, 0), -ENOMEM);
  CHECK_EQ(perfcore_prefault(NULL, 1, 0), -ENOMEM);
  CHECK_EQ(perfcore_prefault(NULL, 0, 0), 0);
  CHECK_EQ(perfcore_prefault(memory, 1, 4), -EINVAL);
}

TEST(prefault_locks_within_the_limit_and_names_it) {
  need_no_sanitizer();
  set_limit(RLIMIT_MEMLOCK, 16 * page_size, 16 * page_size);
  drop_privileges();
  char *memory = fresh_pages(32);
  CHECK_EQ(perfcore_prefault(memory, 8 * page_size, WRITE | LOCK), 0);
  CHECK(madvise(memory, page_size, MADV_DONTNEED) != 0);
  CHECK_EQ(perfcore_prefault(memory, 32 * page_size, LOCK), -ENOMEM);
  CHECK_ERROR("RLIMIT_MEMLOCK");
  CHECK_EQ(perfcore_prefault_heap(1 << 20, LOCK), -ENOMEM);
  CHECK_ERROR("RLIMIT_MEMLOCK");
}

enum { DEPTH = 200 << 10 };

__attribute__((noipa)) static void use_stack(void) {
  volatile char area[DEPTH];
  for (size_t offset = 0; offset < sizeof area; offset += 1024) area[offset] = 1;
}

static void *check_stack(void *unused) {
  CHECK_EQ(perfcore_prefault_stack(DEPTH + 256, 0), 0);
  CHECK_EQ(FAULTS_OF(use_stack()), 0);
  CHECK_EQ(perfcore_prefault_stack(SIZE_MAX, 0), -ERANGE);
  CHECK_ERROR("too small");
  return unused;
}

TEST(prefault_stack_works_on_the_main_thread_and_on_others) {
  need_no_sanitizer();
  check_stack(NULL);
  join(spawn(check_stack, NULL));
}

static void use_heap(size_t blocks, size_t bytes) {
  char *all[blocks];
  for (size_t block = 0; block < blocks; block++) write_pages(all[block] = malloc(bytes), bytes / page_size);
  for (size_t block = 0; block < blocks; block++) free(all[block]);
}

/* That is more than one of a thread's heaps holds. */
static void *check_heap(void *unused) {
  prefault_stack();
  CHECK_EQ(perfcore_prefault_heap(70 << 20, 0), 0);
  for (int round = 0; round < 2; round++) {
    CHECK_EQ(FAULTS_OF(use_heap(270, 256 << 10)), 0);
    CHECK_EQ(FAULTS_OF(use_heap(1, 40 << 20)), 0);
  }
  return unused;
}

TEST(prefault_heap_stays_with_malloc_on_the_main_thread_and_on_others) {
  need_no_sanitizer();
  /* The kernel would unmap pages for a moment to make a huge one of them. */
  REQUIRE(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
  check_heap(NULL);
  join(spawn(check_heap, NULL));
  CHECK_EQ(perfcore_prefault_heap(SIZE_MAX, 0), -ENOMEM);
}

TEST(prefault_heap_covers_the_blocks_that_were_free_already) {
  need_no_sanitizer();
  char *volatile blocks[80];
  for (int block = 0; block < 80; block++) blocks[block] = malloc(100 << 10);
  for (int block = 0; block < 80; block += 2) free(blocks[block]);
  CHECK_EQ(perfcore_prefault_heap(1 << 20, 0), 0);
  CHECK_EQ(FAULTS_OF(use_heap(40, 100 << 10)), 0);
}

TEST(prefault_heap_refuses_another_malloc) {
  if (!IS_SANITIZED) skip("only the sanitizer brings another malloc");
  CHECK_EQ(perfcore_prefault_heap(1 << 20, 0), -ENOTSUP);
  CHECK_ERROR("not glibc's");
}

static char zeros[256 << 10], ones[256 << 10] = {1};
static const char constants[256 << 10] = {1};

static void use_program(void) {
  write_pages(zeros, sizeof zeros / page_size);
  write_pages(ones, sizeof ones / page_size);
  read_pages((char *)constants, sizeof constants / page_size);
  clock_ns(CLOCK_MONOTONIC);
}

/* A forked child has no code mapped, and all its data is copy-on-write. */
TEST(prefault_program_leaves_no_fault_in_code_or_static_data) {
  need_no_sanitizer();
  for (int is_prefaulted = 0; is_prefaulted < 2; is_prefaulted++) {
    pid_t child = fork();
    if (child == 0) {
      prefault_stack();
      if (is_prefaulted) CHECK_EQ(perfcore_prefault_program(0), 0);
      CHECK_EQ(ones[0] + zeros[0], 1);
      CHECK_EQ(FAULTS_OF(use_program()) == 0, is_prefaulted);
      _exit(0);
    }
    check_child(child);
  }
}
