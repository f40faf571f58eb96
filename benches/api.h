/* perfcore under one set of names: its functions in C, the classes of perfcore.hpp in C++, or the Rust API.
 * A failure ends the program. Calls that only C has are made directly, on C_HANDLE(handle), and have no figure for
 * Rust. */
#ifndef API_H
#define API_H

#include <measure_pagefault.h>
#include <perfcore.h>
#include <string.h>

#include "bench.h"

#define DEFAULT_OPTIONS(type, name) \
  struct type name;                 \
  memset(&name, 0, sizeof name), name.size = sizeof name

static inline struct perfcore_counters_opts scope_options(uint32_t scope) {
  DEFAULT_OPTIONS(perfcore_counters_opts, opts);
  opts.scope = scope;
  return opts;
}

static inline struct perfcore_guard_opts guard_options(uint32_t flags) {
  DEFAULT_OPTIONS(perfcore_guard_opts, opts);
  opts.flags = flags;
  return opts;
}

static inline struct perfcore_session_opts session_options(uint32_t flags) {
  DEFAULT_OPTIONS(perfcore_session_opts, opts);
  opts.flags = flags;
  return opts;
}

#define SESSION_DETAILS (PERFCORE_SESSION_REGISTERS | PERFCORE_SESSION_PAGE_SIZES | PERFCORE_SESSION_GROUP_VALUES)
enum { DEEPEST_CHAIN = 32 };

/* Lists of events are filled up with one that never happens. */
#define FILLER_EVENT "alignment-faults"

/* The next call overwrites it. */
static inline const char *event_list(const char *first, long count) {
  static char list[MOST_EVENTS * sizeof "," FILLER_EVENT];
  for (strcpy(list, first); --count;) strcat(list, "," FILLER_EVENT);
  return list;
}

/* Minor faults first, on all threads. */
static inline const struct perfcore_event_spec *fault_specs(long count) {
  static struct perfcore_event_spec specs[MOST_EVENTS];
  while (count--) specs[count].event = count ? FILLER_EVENT : "minor-faults", specs[count].tid = PERFCORE_ALL_THREADS;
  return specs;
}

#if !IS_RUST
typedef struct page_fault_ctx fault_counter_t;
#define fault_counter_start() start_pagefault_counter(MEASURE_SOFT_FAULTS | MEASURE_HARD_FAULTS)
#define fault_counter_read get_pagefault_counter
#define fault_counter_source perfcore_pagefault_source
#define fault_counter_end end_pagefault_counter
#define guard_clean_block(guard) (void)PERFCORE_NO_FAULTS(C_HANDLE(guard), 0)
#define guard_safe_block(guard) (void)PERFCORE_REALTIME_SAFE(C_HANDLE(guard), 0)
#define guard_unclean_block(guard, page) REQUIRE(!PERFCORE_NO_FAULTS(C_HANDLE(guard), write_pages(page, 1)))
#endif

#ifdef __cplusplus
#include "api_cpp.h"
#elif IS_RUST
#include "api_rust.h"
#else
#include "api_c.h"
#endif

#endif
