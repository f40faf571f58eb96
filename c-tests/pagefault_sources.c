/* What each source counts: the rows of the table in docs/page-faults.md. */
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"

static void check_row(void (*block)(char *memory), size_t by_events, size_t by_rusage) {
  for (int denied = 0; denied < 2; denied++) {
    if (denied) deny_perf_events(EPERM);
    block(fresh_pages(8));
    char *memory = fresh_pages(8);
    /* Other flags than before, so that it has to open counters instead of reusing idle ones. */
    struct page_fault_ctx ctx = start_pagefault_counter(denied ? BOTH : SOFT);
    block(memory);
    CHECK_FAULTS(end_pagefault_counter(&ctx),
                 perfcore_pagefault_source(&ctx) == PERFCORE_SOURCE_RUSAGE ? by_rusage : by_events, 0);
    CHECK(!denied || perfcore_pagefault_source(&ctx) == PERFCORE_SOURCE_RUSAGE);
  }
}

static void read_then_write(char *memory) { write_pages(read_pages(memory, 8) - 8 * page_size, 8); }

static void populate(char *memory) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE;
  REQUIRE(mmap(memory, 8 * page_size, PROT_READ | PROT_WRITE, flags, -1, 0) == memory);
  write_pages(memory, 8);
}

static void read_into(char *memory) {
  for (int page = 0; page < 8; page++) REQUIRE(syscall(SYS_getrandom, memory + page * page_size, 8, 4) == 8);
}

static sigjmp_buf recovery;
static void recover(int number) { siglongjmp(recovery, number); }

static void violate(char *memory) {
  signal(SIGSEGV, recover);
  REQUIRE(mprotect(memory, page_size, PROT_NONE) == 0);
  if (!sigsetjmp(recovery, 1)) write_pages(memory, 1);
}

TEST(pagefault_sources_on_a_read_then_a_write) { check_row(read_then_write, 16, 16); }
TEST(pagefault_sources_on_map_populate) { check_row(populate, 0, 8); }
TEST(pagefault_sources_on_a_kernel_write) { check_row(read_into, 0, 8); }
TEST(pagefault_sources_on_a_segmentation_fault) { check_row(violate, 0, 0); }

TEST(pagefault_sources_on_a_huge_page) {
  size_t huge = page_size * page_size / 8;
  char *memory = fresh_pages(2 * huge / page_size);
  memory += -(uintptr_t)memory % huge;
  unsigned char resident;
  if (madvise(memory, huge, MADV_HUGEPAGE) != 0) skip("no transparent huge pages");
  struct page_fault_ctx ctx = start_pagefault_counter(SOFT);
  write_pages(memory, 1);
  REQUIRE(mincore(memory + huge - page_size, page_size, &resident) == 0);
  if (!resident) skip("no huge page was free");
  write_pages(memory, huge / page_size);
  CHECK_FAULTS(end_pagefault_counter(&ctx), 1, 0);
}

TEST(pagefault_sources_on_a_cached_file) {
  char *memory = need_uncached_pages(64);
  read_pages(memory, 64);
  discard_pages(memory, 64);
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  read_pages(memory, 64);
  struct page_fault_result result = end_pagefault_counter(&ctx);
  CHECK_RANGE(result.soft_fault_count, 1, 32);
  CHECK_EQ(result.hard_fault_count, 0);
}
