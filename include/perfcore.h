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

/**
 * One thread; by default the caller.
 */
#define PERFCORE_SCOPE_THREAD 0

/**
 * Every thread of a process, present and future.
 */
#define PERFCORE_SCOPE_PROCESS 1

/**
 * Everything that runs on some CPUs.
 */
#define PERFCORE_SCOPE_CPUS 2

/**
 * It never ran, or had no samples: `value` is NaN.
 */
#define PERFCORE_VALUE_NOT_COUNTED 1

/**
 * It shared a counter and was scaled up, or some of its samples were lost.
 */
#define PERFCORE_VALUE_ESTIMATED 2

/**
 * Kernel mode was not permitted, and is left out.
 */
#define PERFCORE_VALUE_USER_ONLY 4

/**
 * Perf events or descriptors were not to be had, so it is from the kernel's other accounts: rusage, or powercap.
 */
#define PERFCORE_VALUE_FROM_RUSAGE 8

/**
 * Forked children are counted too, as the kernel is older than 5.13.
 */
#define PERFCORE_VALUE_WITH_CHILDREN 16

/**
 * Some calls of the region ended out of order and are left out, or overlapped one that did.
 */
#define PERFCORE_VALUE_OUT_OF_ORDER 32

/**
 * The kernel counts this event as if one of its modifiers were not there, as for task-clock:k.
 */
#define PERFCORE_VALUE_MODIFIER_IGNORED 64

/**
 * Only one kind of core has this event, so some of the chosen CPUs are left out.
 */
#define PERFCORE_VALUE_SOME_CPUS 128

/**
 * How the samples of an event with the R modifier become its value.
 */
#define PERFCORE_LATENCY_MEAN 0

#define PERFCORE_LATENCY_MIN 1

#define PERFCORE_LATENCY_MAX 2

#define PERFCORE_LATENCY_LAST 3

/**
 * Each read of a retirement latency covers the samples since the one before, not since the start.
 */
#define PERFCORE_COUNTERS_LATENCY_SINCE_READ 1

#define PERFCORE_FORMAT_TABLE 0

#define PERFCORE_FORMAT_CSV 1

#define PERFCORE_FORMAT_JSON 2

#define PERFCORE_FORMAT_PROMETHEUS 3

/**
 * A branch has one of these two, or neither if the CPU does not say.
 */
#define PERFCORE_BRANCH_PREDICTED 1

#define PERFCORE_BRANCH_MISPREDICTED 2

/**
 * What the instruction did.
 */
#define PERFCORE_MEMORY_LOAD 1

#define PERFCORE_MEMORY_STORE 2

#define PERFCORE_MEMORY_PREFETCH 4

#define PERFCORE_MEMORY_EXECUTE 8

/**
 * It missed its level, and the CPU does not say which one served it.
 */
#define PERFCORE_MEMORY_MISS 16

/**
 * The level belongs to another node or another cluster of cores.
 */
#define PERFCORE_MEMORY_REMOTE 32

/**
 * Another core had modified the line, as in false sharing.
 */
#define PERFCORE_MEMORY_MODIFIED_ELSEWHERE 64

#define PERFCORE_MEMORY_TLB_MISS 128

/**
 * The instruction was atomic.
 */
#define PERFCORE_MEMORY_LOCKED 256

/**
 * The CPU does not say where the access was served.
 */
#define PERFCORE_LEVEL_UNKNOWN 0

#define PERFCORE_LEVEL_L1 1

/**
 * A line that was already on its way, after an earlier miss.
 */
#define PERFCORE_LEVEL_FILL_BUFFER 2

#define PERFCORE_LEVEL_L2 3

#define PERFCORE_LEVEL_L3 4

/**
 * A further cache, or one that the CPU does not name.
 */
#define PERFCORE_LEVEL_OTHER_CACHE 5

#define PERFCORE_LEVEL_RAM 6

/**
 * Persistent memory, or memory behind CXL.
 */
#define PERFCORE_LEVEL_FAR_MEMORY 7

/**
 * A device, or memory that is not cached.
 */
#define PERFCORE_LEVEL_UNCACHED 8

/**
 * As a spec's `tid`: every thread of the process, present and future.
 */
#define PERFCORE_ALL_THREADS -1

/**
 * When descriptors run short, put them between the soft and the hard RLIMIT_NOFILE. The default.
 */
#define PERFCORE_FALLBACK_RAISE_RLIMIT 1

/**
 * Fail instead.
 */
#define PERFCORE_FALLBACK_NONE 2147483648

/**
 * Record call chains, by the unwind tables.
 */
#define PERFCORE_SESSION_CALLCHAINS 1

/**
 * Stamp with the kernel's perf clock, not CLOCK_MONOTONIC.
 */
#define PERFCORE_SESSION_PERF_CLOCK 2

/**
 * Stamp with CLOCK_REALTIME, whose number is 0 and so cannot go in `clock`.
 */
#define PERFCORE_SESSION_REALTIME_CLOCK 4

/**
 * Deliver in time order across CPUs, not CPU by CPU.
 */
#define PERFCORE_SESSION_TIME_ORDERED 8

/**
 * Let PERFCORE_ALL_THREADS follow the processes that are forked after the attach.
 */
#define PERFCORE_SESSION_CHILDREN 16

/**
 * Record weights. An event with the p, P or R modifier turns this on.
 */
#define PERFCORE_SESSION_WEIGHTS 32

/**
 * Record call chains by frame pointers alone. That takes less time and locked memory, and marks no gaps.
 */
#define PERFCORE_SESSION_FRAME_POINTERS 64

/**
 * Record the registers of user mode. This and the next four fill a sample's `details`. The attach fails with
 * EOPNOTSUPP if an event cannot give one.
 */
#define PERFCORE_SESSION_REGISTERS 128

/**
 * Record the sizes of the pages of the data and of the code.
 */
#define PERFCORE_SESSION_PAGE_SIZES 256

/**
 * Sample only the first event of each spec, and read all of its events with each sample.
 */
#define PERFCORE_SESSION_GROUP_VALUES 512

/**
 * Record the CPU's last branches.
 */
#define PERFCORE_SESSION_BRANCHES 1024

/**
 * Record where each access was served, and its weights.
 */
#define PERFCORE_SESSION_MEMORY_SOURCE 2048

/**
 * A call chain ends before its thread's first function.
 */
#define PERFCORE_CHAIN_CUT 1

/**
 * Some or all of its callers are those of another sample of the thread, whose stack looked the same.
 */
#define PERFCORE_CHAIN_BORROWED 2

/**
 * The rings are smaller than asked for, because locked memory ran short.
 */
#define PERFCORE_STATS_RINGS_SHRUNK 1

/**
 * Kernel mode was not permitted, and is left out.
 */
#define PERFCORE_STATS_USER_ONLY 2

/**
 * `lost` is not an exact count of what was missed.
 */
#define PERFCORE_STATS_LOST_INEXACT 4

/**
 * One kind of core lacks an event, which is sampled only on the other.
 */
#define PERFCORE_STATS_SOME_CPUS 8

/**
 * Record each fault's call chain, up to 32 deep.
 */
#define PERFCORE_GUARD_CALLCHAINS 1

/**
 * Also time each block, and watch for blocking, preemption and system calls.
 */
#define PERFCORE_GUARD_REALTIME 2

/**
 * It records where each fault happened.
 */
#define PERFCORE_GUARD_HAS_LOCATIONS 1

/**
 * It includes the faults that the kernel takes for the thread, as in a read() into fresh memory.
 */
#define PERFCORE_GUARD_SEES_KERNEL 2

/**
 * Entering and leaving make no system call, unless its ring has filled up or its thread has
 * itself mapped memory.
 */
#define PERFCORE_GUARD_NO_SYSCALLS 4

/**
 * It is a real-time guard that knows for how long a block was off the CPU, and not only how often.
 */
#define PERFCORE_GUARD_TIMES_SWITCHES 8

/**
 * It also knows where a block waited.
 */
#define PERFCORE_GUARD_HAS_BLOCKING_STACKS 16

/**
 * It counts and names a block's system calls.
 */
#define PERFCORE_GUARD_SEES_SYSCALLS 32

/**
 * Follow forks and execs, into the same profile. For another process, that includes the descendants
 * that it has already.
 */
#define PERFCORE_PROFILE_CHILDREN 1

/**
 * For perfcore_prefault: so that writes do not fault either. The other three always do that.
 */
#define PERFCORE_PREFAULT_WRITE 1

/**
 * Also keep it in memory.
 */
#define PERFCORE_PREFAULT_LOCK 2

/**
 * A set of counters. Any thread may use it, one call at a time.
 */
struct perfcore_counters;

/**
 * Watches blocks of one thread for page faults. That thread enters and leaves; any thread may make
 * the other calls meanwhile.
 */
struct perfcore_guard;

/**
 * Who faults, on what, and when. Any thread may use it.
 */
struct perfcore_profile;

/**
 * Totals for named blocks of code. Any number of threads may use it at once.
 */
struct perfcore_regions;

/**
 * Counters that a kernel timer reads. Any thread may use it, one call at a time.
 */
struct perfcore_series;

/**
 * A stream of samples from the threads of a process.
 */
struct perfcore_session;

/**
 * Names the addresses of one process, as a profile does. Any thread may use it, also in a callback.
 */
struct perfcore_symbolizer;

struct perfcore_counters_opts {
  size_t size;
  /**
   * PERFCORE_SCOPE_*.
   */
  uint32_t scope;
  /**
   * A tid or a pid; 0 is the caller's.
   */
  int32_t id;
  /**
   * For PERFCORE_SCOPE_CPUS, such as "0-3,8". NULL is every online CPU that the PMU covers.
   */
  const char *cpus;
  /**
   * PERFCORE_COUNTERS_*.
   */
  uint32_t flags;
  /**
   * PERFCORE_LATENCY_*.
   */
  uint32_t latency_mode;
};

struct perfcore_value {
  uint64_t raw;
  /**
   * Scaled for multiplexing, in the event's unit.
   */
  double value;
  /**
   * The share of the enabled time that it was counting, 0 to 1.
   */
  double running;
  /**
   * PERFCORE_VALUE_*.
   */
  uint32_t flags;
  uint32_t reserved;
  /**
   * The samples behind a retirement latency, or the ticks that a series has delivered.
   */
  uint64_t samples;
  /**
   * How many more were lost.
   */
  uint64_t lost;
};

/**
 * Names one call of a region. Its fields are the library's.
 */
struct perfcore_region_scope {
  uint64_t region;
  uint64_t call;
};

/**
 * One event in one region, over all threads.
 */
struct perfcore_region_stats {
  /**
   * Set this before the call.
   */
  size_t size;
  uint64_t calls;
  double total;
  double mean;
  double min;
  double max;
  /**
   * PERFCORE_VALUE_*.
   */
  uint32_t flags;
  uint32_t reserved;
};

struct perfcore_event_spec {
  /**
   * As for `perf record -e`. If it names several events, their samples share the index.
   */
  const char *event;
  /**
   * A thread, 0 for the one that opens the session, or PERFCORE_ALL_THREADS.
   */
  int32_t tid;
  /**
   * In Hz.
   */
  uint32_t frequency;
  /**
   * If both are zero: every fault, switch or migration, and 1000 Hz for the rest.
   */
  uint64_t period;
  uint64_t reserved;
};

struct perfcore_session_opts {
  size_t size;
  /**
   * PERFCORE_SESSION_*.
   */
  uint32_t flags;
  /**
   * PERFCORE_FALLBACK_*.
   */
  uint32_t fallbacks;
  /**
   * How many times new threads may turn up during the attach. Default 100.
   */
  uint32_t max_attach_iterations;
  /**
   * The share of RLIMIT_NOFILE that may be in use after the attach. Default 0.5.
   */
  float max_attached_fds_ratio;
  /**
   * For each CPU, rounded up to a power of two. Default 1 MiB, at most 1 GiB.
   */
  size_t ring_bytes;
  /**
   * The process to follow. Default: the caller's.
   */
  int32_t pid;
  /**
   * The clockid_t to stamp with. Default CLOCK_MONOTONIC.
   */
  int32_t clock;
  /**
   * Such as "0-3,8". Default: every CPU.
   */
  const char *cpus;
  /**
   * The longest that a record waits to be delivered. Default 100.
   */
  uint32_t latency_ms;
  uint32_t reserved;
};

/**
 * A branch that was taken.
 */
struct perfcore_branch {
  uint64_t from;
  uint64_t to;
  /**
   * Since the branch before it, or 0 if the CPU does not say.
   */
  uint32_t cycles;
  /**
   * PERFCORE_BRANCH_*.
   */
  uint32_t flags;
};

/**
 * Where a sampled access was served. Its address and its latency are in the sample.
 */
struct perfcore_memory_access {
  /**
   * PERFCORE_LEVEL_*.
   */
  uint32_t level;
  /**
   * PERFCORE_MEMORY_*.
   */
  uint32_t flags;
  /**
   * The kernel's `perf_mem_data_src`.
   */
  uint64_t raw;
};

/**
 * What was not asked for is NULL or 0.
 */
struct perfcore_sample_details {
  /**
   * Those of user mode, by the numbers in <asm/perf_regs.h>. On x86-64, ds to gs read 0.
   */
  const uint64_t *registers;
  size_t registers_len;
  /**
   * Of the pages at the sample's `addr` and `ip`, or 0 if none is mapped there.
   */
  uint64_t data_page_bytes;
  uint64_t code_page_bytes;
  /**
   * For each event of the spec, what it has counted since the thread's previous sample on this CPU.
   */
  const uint64_t *group_values;
  size_t group_values_len;
  /**
   * The latest first.
   */
  const struct perfcore_branch *branches;
  size_t branches_len;
  /**
   * NULL if the sample is not of an access.
   */
  const struct perfcore_memory_access *memory;
};

struct perfcore_sample {
  /**
   * An index into the specs.
   */
  uint32_t event;
  uint32_t cpu;
  int32_t pid;
  int32_t tid;
  uint64_t time_ns;
  uint64_t ip;
  /**
   * For a fault, the address that was touched.
   */
  uint64_t addr;
  /**
   * Addresses only, innermost first.
   */
  const uint64_t *callchain;
  size_t callchain_len;
  uint32_t in_kernel;
  /**
   * The three weights, in cycles. Zero where the event or the CPU does not report one.
   */
  uint32_t memory_latency;
  uint32_t instruction_latency;
  uint32_t retirement_latency;
  /**
   * How many events it stands for: for a clock, nanoseconds. It is 0, for unknown, only if one session
   * samples a software event both by frequency and with a period above 1.
   */
  uint64_t period;
  /**
   * PERFCORE_CHAIN_*.
   */
  uint32_t callchain_flags;
  uint32_t reserved;
  /**
   * NULL unless the session's flags ask for some. Valid during the callback.
   */
  const struct perfcore_sample_details *details;
};

struct perfcore_mapping {
  int32_t pid;
  int32_t tid;
  /**
   * 0 if it existed before the attach.
   */
  uint64_t time_ns;
  uint64_t addr;
  uint64_t len;
  uint64_t file_offset;
  /**
   * NULL for anonymous memory.
   */
  const char *path;
  /**
   * The kernel's name for anonymous memory, such as "[heap]", or else NULL.
   */
  const char *name;
  /**
   * PROT_READ, PROT_WRITE and PROT_EXEC.
   */
  uint32_t prot;
  uint32_t reserved;
};

struct perfcore_task {
  int32_t pid;
  int32_t parent_pid;
  int32_t tid;
  int32_t parent_tid;
  uint64_t time_ns;
};

/**
 * Any callback may be NULL. They are called on one thread at a time.
 */
struct perfcore_listener {
  size_t size;
  void *user;
  void (*on_sample)(void *user, const struct perfcore_sample *sample);
  void (*on_mmap)(void *user, const struct perfcore_mapping *mapping);
  void (*on_fork)(void *user, const struct perfcore_task *task);
  void (*on_exit)(void *user, const struct perfcore_task *task);
  void (*on_lost)(void *user, uint64_t records);
  /**
   * The last callback of each run.
   */
  void (*on_stop)(void *user);
};

/**
 * Totals since the last attach.
 */
struct perfcore_session_stats {
  /**
   * Set this before the call.
   */
  size_t size;
  /**
   * Delivered.
   */
  uint64_t samples;
  /**
   * Records that did not fit in a ring.
   */
  uint64_t lost;
  /**
   * How often the kernel paused an event for sampling too fast.
   */
  uint64_t throttles;
  /**
   * Records that were malformed or unknown.
   */
  uint64_t skipped;
  /**
   * Second reports that were dropped, from threads born during the attach.
   */
  uint64_t duplicates;
  /**
   * The size that each ring got.
   */
  size_t ring_bytes;
  size_t descriptors;
  uint32_t rings;
  /**
   * PERFCORE_STATS_*.
   */
  uint32_t flags;
};

struct perfcore_guard_opts {
  size_t size;
  /**
   * The thread to guard, so that another can do the opening; 0 is the caller.
   */
  int32_t tid;
  /**
   * PERFCORE_GUARD_CALLCHAINS and PERFCORE_GUARD_REALTIME.
   */
  uint32_t flags;
  /**
   * How many faults can wait to be taken or reported. Default 4096, at most 2^20.
   */
  size_t capacity;
  /**
   * How long a block may take, with PERFCORE_GUARD_REALTIME; 0 is any time.
   */
  uint64_t deadline_ns;
};

/**
 * One block. What is unknown is UINT64_MAX, as all but the faults are without PERFCORE_GUARD_REALTIME.
 */
struct perfcore_block {
  /**
   * Set this before the call.
   */
  size_t size;
  uint64_t faults;
  /**
   * How often the thread gave up its CPU to wait.
   */
  uint64_t blocked;
  /**
   * How often it lost its CPU though it could have run on.
   */
  uint64_t preempted;
  uint64_t syscalls;
  uint64_t wall_ns;
  /**
   * Until it ran again.
   */
  uint64_t blocked_ns;
  uint64_t preempted_ns;
  uint32_t missed_deadline;
  uint32_t reserved;
};

struct perfcore_fault {
  /**
   * CLOCK_MONOTONIC.
   */
  uint64_t time_ns;
  /**
   * In user mode. For a fault in the kernel, that of the system call.
   */
  uint64_t ip;
  uint64_t addr;
  /**
   * Which outermost enter and leave, counted from 0.
   */
  uint64_t block;
  uint32_t major;
  uint32_t in_kernel;
};

struct perfcore_fault_details {
  /**
   * UINT64_MAX if it is unknown.
   */
  uint64_t duration_ns;
  /**
   * Such as "first-touch", as in a report. The string is never freed.
   */
  const char *cause;
  /**
   * PERFCORE_CHAIN_*
   */
  uint32_t callchain_flags;
  uint32_t reserved;
};

struct perfcore_profile_opts {
  size_t size;
  /**
   * PERFCORE_PROFILE_*
   */
  uint32_t flags;
  /**
   * As in perfcore_event_spec, for every event.
   */
  uint32_t frequency;
  uint64_t period;
  /**
   * For each CPU. Default 1 or 2 MiB. Copies of the stack get a second ring, four times as large.
   */
  size_t ring_bytes;
  /**
   * The process to record. 0 is the caller's.
   */
  int32_t pid;
  /**
   * Must be 0.
   */
  uint32_t reserved;
};

/**
 * One function of an address. The strings are never NULL, and last until the symbolizer is closed.
 */
struct perfcore_frame {
  /**
   * For stripped code the module and an offset, and "[unknown]" where there is no code.
   */
  const char *function;
  /**
   * Empty without debug information.
   */
  const char *file;
  /**
   * The path of the program or library, or a name such as "[vdso]". Empty for other code.
   */
  const char *module;
  /**
   * In that file.
   */
  uint64_t offset;
  /**
   * 0 without debug information.
   */
  uint32_t line;
  /**
   * The address's place in the chain.
   */
  uint32_t index;
};

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, such as "0.2.0".
 */
PERFCORE_API const char *perfcore_version(void);

/**
 * The cause of this thread's last failure in perfcore, and the remedy. Never NULL, and empty
 * before the first failure. The next failure on this thread overwrites it.
 */
PERFCORE_API const char *perfcore_last_error(void);

/**
 * What this process may measure here, why not more, and what to change. Like snprintf.
 */
PERFCORE_API int perfcore_diagnose(char *text, size_t capacity);

/**
 * The names of this machine's events, one on each line. Like snprintf.
 */
PERFCORE_API int perfcore_list_events(char *text, size_t capacity);

/**
 * `events` is written as for `perf stat -e`. The counters open stopped.
 */
PERFCORE_API
int perfcore_counters_open(const char *events,
                           const struct perfcore_counters_opts *opts,
                           struct perfcore_counters **out);

/**
 * Counts from zero, whether or not they were running.
 */
PERFCORE_API int perfcore_counters_start(struct perfcore_counters *counters);

PERFCORE_API int perfcore_counters_stop(struct perfcore_counters *counters);

/**
 * Fills one value for each event, in the order written, and returns how many. They may be running
 * or stopped. Fails with -ERANGE if `capacity` is too small.
 */
PERFCORE_API
int perfcore_counters_read(struct perfcore_counters *counters,
                           struct perfcore_value *values,
                           size_t capacity);

/**
 * Gives the name and the unit ("" for a plain count) of one event, and returns how many events
 * there are. Either pointer may be NULL. The strings last until the close.
 */
PERFCORE_API
int perfcore_counters_describe(struct perfcore_counters *counters,
                               size_t index,
                               const char **name,
                               const char **unit);

PERFCORE_API void perfcore_counters_close(struct perfcore_counters *counters);

/**
 * `events` is written as for `perf stat -e`. Each thread opens them at its first region.
 */
PERFCORE_API int perfcore_regions_open(const char *events, struct perfcore_regions **out);

/**
 * Begins a region on this thread. Regions nest, and an outer one includes those inside it.
 */
PERFCORE_API int perfcore_region_enter(struct perfcore_regions *regions, const char *name);

/**
 * Ends this thread's innermost region.
 */
PERFCORE_API int perfcore_region_leave(struct perfcore_regions *regions);

/**
 * As perfcore_region_enter, for a region that might not end in order, as on a fiber.
 */
PERFCORE_API
int perfcore_region_enter_scope(struct perfcore_regions *regions,
                                const char *name,
                                struct perfcore_region_scope *scope);

/**
 * Ends that call. Unless it is this thread's innermost, this fails with -EINVAL: the call is left
 * out, and its region gets PERFCORE_VALUE_OUT_OF_ORDER.
 */
PERFCORE_API
int perfcore_region_leave_scope(struct perfcore_regions *regions,
                                const struct perfcore_region_scope *scope);

/**
 * The totals of the event at `index` in one region. -ENOENT if no call of it has ended in order.
 */
PERFCORE_API
int perfcore_regions_get(struct perfcore_regions *regions,
                         const char *name,
                         size_t index,
                         struct perfcore_region_stats *stats);

/**
 * The value of the event at `index` that a share `q` of the region's calls, from 0 to 1, does not exceed. It is
 * right within 2%. For the wall time, have duration_time among the events.
 */
PERFCORE_API
int perfcore_regions_quantile(struct perfcore_regions *regions,
                              const char *name,
                              size_t index,
                              double q,
                              double *value);

/**
 * Forgets the calls that have ended. One that is open will count, whole, when it ends.
 */
PERFCORE_API int perfcore_regions_reset(struct perfcore_regions *regions);

/**
 * Adds a figure to the reports, such as "instructions / cycles", or replaces the one of that name. A formula has
 * numbers, the four operators and brackets, and the totals of the events, of duration_time and of calls.
 */
PERFCORE_API
int perfcore_regions_add_metric(struct perfcore_regions *regions,
                                const char *name,
                                const char *formula);

/**
 * Every region so far, in one of PERFCORE_FORMAT_*. Like snprintf.
 */
PERFCORE_API
int perfcore_regions_report(struct perfcore_regions *regions,
                            uint32_t format,
                            char *text,
                            size_t capacity);

/**
 * Releases every thread's events. No thread may be in a call on it.
 */
PERFCORE_API void perfcore_regions_close(struct perfcore_regions *regions);

/**
 * Opens running. For a thread, the interval is of its CPU time; for CPUs, of real time.
 */
PERFCORE_API
int perfcore_series_open(const char *events,
                         uint64_t interval_ns,
                         const struct perfcore_counters_opts *opts,
                         struct perfcore_series **out);

/**
 * The next tick: its CLOCK_MONOTONIC time and the totals since the open. Returns the number of
 * values, or 0 when `timeout_ms` passed without a tick. A negative timeout has no limit.
 */
PERFCORE_API
int perfcore_series_next(struct perfcore_series *series,
                         int timeout_ms,
                         uint64_t *time_ns,
                         struct perfcore_value *values,
                         size_t capacity);

/**
 * As perfcore_counters_describe.
 */
PERFCORE_API
int perfcore_series_describe(struct perfcore_series *series,
                             size_t index,
                             const char **name,
                             const char **unit);

PERFCORE_API void perfcore_series_close(struct perfcore_series *series);

/**
 * Checks and copies the arguments. Nothing is recorded until the attach.
 */
PERFCORE_API
int perfcore_session_open(const struct perfcore_event_spec *specs,
                          size_t count,
                          const struct perfcore_session_opts *opts,
                          const struct perfcore_listener *listener,
                          struct perfcore_session **out);

/**
 * Opens the events, all or nothing. They record from now until the detach.
 */
PERFCORE_API int perfcore_session_attach(struct perfcore_session *session);

/**
 * Delivers on this thread until the session is stopped.
 */
PERFCORE_API int perfcore_session_run(struct perfcore_session *session);

/**
 * Delivers on a thread of its own until the session is stopped.
 */
PERFCORE_API int perfcore_session_start(struct perfcore_session *session);

/**
 * For an event loop: a descriptor that is readable when perfcore_session_drain is due. It is valid
 * until the detach. Do not read or close it.
 */
PERFCORE_API int perfcore_session_fd(struct perfcore_session *session);

/**
 * Delivers what is waiting, without blocking. Returns the number of samples.
 */
PERFCORE_API int perfcore_session_drain(struct perfcore_session *session);

/**
 * Returns once everything so far is delivered. From a callback it returns at once, and the rest is
 * delivered afterwards. Safe at any time and from any thread, but not in a signal handler.
 */
PERFCORE_API int perfcore_session_stop(struct perfcore_session *session);

/**
 * The totals as of the last batch of callbacks. They remain after the detach.
 */
PERFCORE_API
int perfcore_session_get_stats(struct perfcore_session *session,
                               struct perfcore_session_stats *stats);

/**
 * Stops the session and closes its events. It can be attached again.
 */
PERFCORE_API int perfcore_session_detach(struct perfcore_session *session);

/**
 * Detaches and frees the session. From a callback, that happens after the run's last callback.
 */
PERFCORE_API void perfcore_session_close(struct perfcore_session *session);

/**
 * `clock` minus the kernel's perf clock in nanoseconds, or INT64_MIN on failure. `clock` is
 * CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_REALTIME or CLOCK_TAI.
 */
PERFCORE_API int64_t perfcore_clock_offset(int clock);

/**
 * The same, with a bound that the true offset lies within when the call returns.
 */
PERFCORE_API int perfcore_clock_offset_bounded(int clock, int64_t *offset_ns, uint64_t *bound_ns);

PERFCORE_API
int perfcore_guard_open(const struct perfcore_guard_opts *opts,
                        struct perfcore_guard **out);

/**
 * Begins a block. Takes no lock and allocates nothing. Blocks nest up to 32 deep, and a signal
 * handler may have blocks of its own.
 */
PERFCORE_API void perfcore_guard_enter(struct perfcore_guard *guard);

/**
 * The faults since the matching enter, or UINT64_MAX if that is unknown, as it is on any other
 * thread than the guard's.
 */
PERFCORE_API uint64_t perfcore_guard_leave(struct perfcore_guard *guard);

/**
 * Leaves, and fails with -EFAULT if the block faulted, or with -EINVAL if that is unknown.
 * perfcore_last_error() then says where or why, which is not safe in a signal handler.
 */
PERFCORE_API int perfcore_guard_leave_clean(struct perfcore_guard *guard);

/**
 * As perfcore_guard_enter, for a block that might not end in order, as on a fiber. Returns a number
 * for one of the next two calls.
 */
PERFCORE_API uint64_t perfcore_guard_enter_scope(struct perfcore_guard *guard);

/**
 * As perfcore_guard_leave. If a later block is still open, it ends this one, as unknown.
 */
PERFCORE_API uint64_t perfcore_guard_leave_scope(struct perfcore_guard *guard, uint64_t scope);

/**
 * As perfcore_guard_leave_clean, for a scope or with 0 the innermost block, and with a budget of faults. With PERFCORE_GUARD_REALTIME in `flags`
 * it also fails, with -EWOULDBLOCK, if the block blocked, made a system call that the guard can see, or missed the
 * deadline.
 */
PERFCORE_API
int perfcore_guard_leave_within(struct perfcore_guard *guard,
                                uint64_t scope,
                                uint64_t most_faults,
                                uint32_t flags);

/**
 * As perfcore_guard_leave, with all that is known of the block. -EINVAL if even its faults are unknown.
 */
PERFCORE_API
int perfcore_guard_leave_block(struct perfcore_guard *guard,
                               struct perfcore_block *block);

/**
 * Takes the guarded faults not yet taken, earliest first. Returns how many were written.
 */
PERFCORE_API
int perfcore_guard_faults(struct perfcore_guard *guard,
                          struct perfcore_fault *faults,
                          size_t capacity);

/**
 * The same, and fills `depth` addresses of `callchains` for each: innermost first, then zeros.
 */
PERFCORE_API
int perfcore_guard_faults_with_callchains(struct perfcore_guard *guard,
                                          struct perfcore_fault *faults,
                                          size_t capacity,
                                          uint64_t *callchains,
                                          size_t depth);

/**
 * The same, and fills `details` for each, unless it is NULL.
 */
PERFCORE_API
int perfcore_guard_faults_with_details(struct perfcore_guard *guard,
                                       struct perfcore_fault *faults,
                                       size_t capacity,
                                       uint64_t *callchains,
                                       size_t depth,
                                       struct perfcore_fault_details *details);

/**
 * All guarded faults since the open, by function, source line and what was touched. Like snprintf.
 */
PERFCORE_API int perfcore_guard_report(struct perfcore_guard *guard, char *text, size_t capacity);

/**
 * Which of PERFCORE_GUARD_HAS_LOCATIONS and the five flags after it hold for it.
 */
PERFCORE_API int perfcore_guard_capabilities(struct perfcore_guard *guard);

PERFCORE_API void perfcore_guard_close(struct perfcore_guard *guard);

/**
 * Opens recording every thread, with a reader thread of its own. NULL `events` is minor and major
 * faults.
 */
PERFCORE_API
int perfcore_profile_open(const char *events,
                          const struct perfcore_profile_opts *opts,
                          struct perfcore_profile **out);

/**
 * Ends the recording and releases its events. It can still be written.
 */
PERFCORE_API int perfcore_profile_stop(struct perfcore_profile *profile);

/**
 * Writes everything so far, whole or not at all, stopped or not. The format follows the name:
 * .txt, .html, .folded, .pb.gz (pprof) or .json (Perfetto).
 */
PERFCORE_API int perfcore_profile_write(struct perfcore_profile *profile, const char *path);

PERFCORE_API void perfcore_profile_close(struct perfcore_profile *profile);

/**
 * Takes now the faults that using a range would. It may have any alignment. Like the next three, this never
 * changes what memory holds. -ENOMEM for a range with a hole, or at the limit on locked memory.
 */
PERFCORE_API
int perfcore_prefault(void *addr,
                      size_t len,
                      uint32_t flags);

/**
 * The same for that much of this thread's stack, below the caller. -ERANGE if it has less left.
 */
PERFCORE_API int perfcore_prefault_stack(size_t bytes, uint32_t flags);

/**
 * The same for this thread's heap, with room for that much more. malloc keeps all its memory from then on, but
 * for a block of 64 MiB or more outside the main thread.
 * -ENOTSUP if malloc is not glibc's.
 */
PERFCORE_API
int perfcore_prefault_heap(size_t bytes,
                           uint32_t flags);

/**
 * The same for all loaded code, and for writing all static data and this thread's thread-local data.
 */
PERFCORE_API
int perfcore_prefault_program(uint32_t flags);

/**
 * A `pid` of 0 is the caller's. It keeps the files that it has seen, so it still works after they are
 * removed or the process exits.
 */
PERFCORE_API
int perfcore_symbolizer_open(int32_t pid,
                             struct perfcore_symbolizer **out);

/**
 * Names one address or a call chain, innermost first. Entries after the first are return addresses, and
 * get the line of their call. An address has several frames where calls were inlined. Returns how many
 * frames there are, and writes as many as fit.
 */
PERFCORE_API
int perfcore_symbolize(struct perfcore_symbolizer *symbolizer,
                       const uint64_t *chain,
                       size_t length,
                       struct perfcore_frame *frames,
                       size_t capacity);

PERFCORE_API void perfcore_symbolizer_close(struct perfcore_symbolizer *symbolizer);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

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
