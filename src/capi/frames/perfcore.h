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
#define PERFCORE_NO_FAULTS(guard, ...) \
  (perfcore_guard_enter(guard), (void)(__VA_ARGS__), perfcore_guard_leave_clean(guard) == 0)

#endif
