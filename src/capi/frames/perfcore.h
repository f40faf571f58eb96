/* Lets a program measure itself through perf events. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * The page-fault counter is in <measure_pagefault.h>. In this header:
 * - A call that can fail returns 0 or a count, or else a negative errno, and perfcore_last_error()
 *   then gives the cause and the remedy. Out-parameters come last and are written only on success.
 * - Handles are made by _open and freed by _close. _close(NULL) does nothing. In a forked child,
 *   the parent's handles may only be described and closed: other calls fail with -ESTALE.
 * - No call is a cancellation point, and a thread cannot be cancelled inside a callback.
 * - An options struct starts with its own size. A zero field means the default, and NULL means all
 *   defaults. A shorter struct is zero-extended; a longer one must be zero beyond the known fields.
 * - "Like snprintf" means that a call returns the length of the whole text, and writes what fits.
 * - Pointers handed to a callback are valid until it returns.
 *
 * Generated from src/capi by scripts/headers. */
#ifndef PERFCORE_H
#define PERFCORE_H

#include <stddef.h>
#include <stdint.h>

typedef struct perfcore_counters perfcore_counters;
typedef struct perfcore_guard perfcore_guard;
typedef struct perfcore_profile perfcore_profile;
typedef struct perfcore_symbolizer perfcore_symbolizer;
typedef struct perfcore_regions perfcore_regions;
typedef struct perfcore_series perfcore_series;
typedef struct perfcore_session perfcore_session;

/* Where the compiler allows, calls are bound at load time. Binding one inside a block can fault. */
#if defined(__GNUC__) && !defined(__clang__)
#define PERFCORE_API __attribute__((noplt))
#else
#define PERFCORE_API
#endif

/* @declarations@ */

/* Evaluates an expression in a guarded block, and is true if it did not fault. Otherwise
 * perfcore_last_error() says where it did. For any test framework:
 *   EXPECT_TRUE(PERFCORE_NO_FAULTS(guard, render(buffer))) << perfcore_last_error(); */
#define PERFCORE_NO_FAULTS(guard, ...) PERFCORE_ASSERT_(guard, 0, 0, __VA_ARGS__)

/* The same with a budget of faults. */
#define PERFCORE_FAULTS_AT_MOST(guard, most_faults, ...) PERFCORE_ASSERT_(guard, most_faults, 0, __VA_ARGS__)

/* Like PERFCORE_NO_FAULTS, and also false if the block blocked, made a system call that the guard can see, or
 * missed the deadline. Preemption alone is not the code's fault, and does not fail it. The guard must have been
 * opened with PERFCORE_GUARD_REALTIME. */
#define PERFCORE_REALTIME_SAFE(guard, ...) PERFCORE_ASSERT_(guard, 0, PERFCORE_GUARD_REALTIME, __VA_ARGS__)

#if defined(__cplusplus) && __cplusplus >= 201103L
#define PERFCORE_ASSERT_(guard, most_faults, flags, ...) \
  (::perfcore_assertion_{::perfcore_assertion_::block(guard), ((void)(__VA_ARGS__), true)}.leave_within(most_faults, flags))
#elif !defined(__cplusplus) && defined(__EXCEPTIONS)
#define PERFCORE_ASSERT_(guard, most_faults, flags, ...)                                                             \
  __extension__({                                                                                                    \
    __attribute__((cleanup(perfcore_leave_if_open_))) perfcore_guard *perfcore_open_ = (guard);                      \
    perfcore_guard_enter(perfcore_open_);                                                                            \
    (void)(__VA_ARGS__);                                                                                             \
    perfcore_guard_leave_within(__atomic_exchange_n(&perfcore_open_, NULL, __ATOMIC_RELAXED), 0, most_faults, flags) == 0; \
  })
#else
#define PERFCORE_ASSERT_(guard, most_faults, flags, ...) \
  (perfcore_guard_enter(guard), (void)(__VA_ARGS__), perfcore_guard_leave_within(guard, 0, most_faults, flags) == 0)
#endif

/* With these, an exception that leaves an assertion closes its block. */
#if defined(__cplusplus) && __cplusplus >= 201103L
extern "C++" {
/* Braces evaluate a constructor's arguments in order. All is inlined, as a call could fault. */
struct perfcore_assertion_ {
  struct block {
    __attribute__((always_inline)) explicit block(perfcore_guard *given) : handle(given), scope(perfcore_guard_enter_scope(given)) {}
    block(const block &) = delete;
    __attribute__((always_inline)) ~block() {
      if (handle) perfcore_guard_leave_scope(handle, scope);
    }
    perfcore_guard *handle;
    uint64_t scope;
  };
  __attribute__((always_inline)) perfcore_assertion_(block &&entered, bool) : open(entered) {}
  __attribute__((always_inline)) bool leave_within(uint64_t most_faults, uint32_t flags) const {
    perfcore_guard *handle = open.handle;
    open.handle = nullptr;
    return perfcore_guard_leave_within(handle, open.scope, most_faults, flags) == 0;
  }
  block &open;
};
}
#elif !defined(__cplusplus) && defined(__EXCEPTIONS)
static __inline__ __attribute__((always_inline)) void perfcore_leave_if_open_(perfcore_guard **open) {
  if (*open) perfcore_guard_leave(*open);
}
#endif

#endif
