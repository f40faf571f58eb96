/* A hardware counter beside a hand-written register read. In instructions, which an emulator counts exactly. */
#include <stdio.h>
#include <sys/mman.h>

#include "api.h"

enum { REPEATS = 3000 };
/* Not static, or the compiler could drop the stores to it. */
struct perfcore_value register_value;

/* The loop from the kernel's header, for one event that is known to be on the CPU. */
__attribute__((noinline)) static void read_register(volatile struct perf_event_mmap_page *page,
                                                    struct perfcore_value *value) {
  uint32_t sequence;
  uint64_t enabled, running;
  int64_t count;
  do {
    sequence = page->lock;
    enabled = page->time_enabled, running = page->time_running;
    uint32_t index = page->index, unused = 64 - page->pmc_width;
    if (!page->cap_user_rdpmc || !index) return;
#ifdef __x86_64__
    count = (int64_t)__builtin_ia32_rdpmc((int)index - 1);
#else
    if (index == 32)
      __asm__ volatile("mrs %0, pmccntr_el0" : "=r"(count));
    else
      __asm__ volatile("msr pmselr_el0, %1; isb; mrs %0, pmxevcntr_el0" : "=r"(count) : "r"((uint64_t)index - 1));
#endif
    count = ((int64_t)((uint64_t)count << unused) >> unused) + page->offset;
  } while (page->lock != sequence);
  value->raw = (uint64_t)count;
  value->running = enabled == running ? 1 : (double)running / (double)enabled;
  value->value = (double)count / value->running;
}

void bench_hardware(void) {
  perfcore_counters *probe;
  struct perf_event_attr attr = software_attr(PERF_COUNT_HW_INSTRUCTIONS);
  attr.type = PERF_TYPE_HARDWARE;
#ifdef __aarch64__
  attr.config1 = 2;
#endif
  if (perfcore_counters_open("instructions:u", NULL, &probe) < 0)
    return (void)puts("a hardware read: no PMU here. Try scripts/test-guests --bench");
  perfcore_counters_close(probe);
  counters_t meter = counters_open("instructions:u", PERFCORE_SCOPE_THREAD),
             counters = counters_open("instructions:u", PERFCORE_SCOPE_THREAD);
  counters_start(counters);
  struct perf_event_mmap_page *page =
      (struct perf_event_mmap_page *)mmap(NULL, page_size, PROT_READ, MAP_SHARED, open_event(&attr, 0, -1, -1), 0);
  REQUIRE(page != MAP_FAILED);
  double instructions[2];
  for (int ours = 0; ours < 2; ours++) {
    counters_start(meter);
    if (ours)
      for (int turn = 0; turn < REPEATS; turn++) counters_read(counters);
    else
      for (int turn = 0; turn < REPEATS; turn++) read_register(page, &register_value);
    instructions[ours] = counters_read(meter) / REPEATS;
  }
  report("a hardware read, in instructions", "", instructions[1], "hand-written loop", instructions[0], COST_AT_MOST,
         2);
}
