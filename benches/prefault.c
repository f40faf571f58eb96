/* Prefaulting, beside the one system call that it needs. */
#include <sys/mman.h>

#include "api.h"

enum { POPULATE_WRITE = 23 };

static void bare(char *memory, size_t bytes) { REQUIRE(madvise(memory, bytes, POPULATE_WRITE) == 0); }

static double time_on_fresh_memory(void (*fill)(char *, size_t), long bytes) {
  char *memory = fresh_pages((size_t)bytes / page_size);
  double ns = TIME_OF(1, fill(memory, (size_t)bytes));
  munmap(memory, (size_t)bytes);
  return ns;
}

static double our_range(long bytes) { return time_on_fresh_memory(prefault_range, bytes); }
static double bare_range(long bytes) { return time_on_fresh_memory(bare, bytes); }
static double our_stack(long bytes) { return TIME_OF(1, prefault_own_stack((size_t)bytes)); }
static double our_heap(long bytes) { return TIME_OF(1, prefault_own_heap((size_t)bytes)); }
static double our_program(long repeats) { return TIME_OF(repeats, prefault_own_program()); }

void bench_prefault(void) {
  compare("prefault 64 MiB", our_range, "MADV_POPULATE_WRITE", bare_range, 64 << 20, 31, COST_AT_MOST, 1.05);
  compare("prefault 64 KiB", our_range, "MADV_POPULATE_WRITE", bare_range, 64 << 10, 301, COST_AT_MOST, 1.15);
  time_alone("prefault_stack, 1 MiB again", our_stack, 1 << 20, 11);
  time_alone("prefault_heap, 64 MiB again", our_heap, 64 << 20, 11);
  time_alone("prefault_program again", our_program, 1, 11);
}
