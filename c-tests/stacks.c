/* Whole stacks, from code that has no frame pointers. */
#include <alloca.h>
#include <dirent.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "recorder.h"

#define FUNCTION __attribute__((noipa)) static

static perfcore_profile *profile;
static char *next_page;

/* The smallest ring holds 31 copies of the stack, and the reader may get no CPU for a while. */
static void wait_for_reader(void) {
  for (int awake = 1; awake > 0; sleep_ms(1)) {
    DIR *threads = opendir("/proc/self/task");
    awake = -1;
    for (struct dirent *entry; (entry = readdir(threads));) {
      char text[300] = "";
      snprintf(text, sizeof text, "%s/stat", entry->d_name);
      int fd = entry->d_name[0] == '.' ? -1 : openat(dirfd(threads), text, O_RDONLY);
      if (fd < 0) continue;
      awake += read(fd, text, sizeof text - 1) > 0 && !strstr(text, ") S ");
      close(fd);
    }
    closedir(threads);
  }
}

static void open_profile(const char *events, size_t pages, size_t ring_bytes) {
  need_perf_events();
  if (IS_SANITIZED) skip("the sanitizer has frames and faults of its own");
  next_page = fresh_pages(pages);
  struct perfcore_profile_opts opts = {.size = sizeof opts, .ring_bytes = ring_bytes};
  CHECK_EQ(perfcore_profile_open(events, &opts, &profile), 0);
  wait_for_reader();
}

static char *written(const char *name) {
  CHECK_EQ(perfcore_profile_write(profile, scratch_path(name)), 0);
  return take_file(scratch_path(name));
}

static void check_whole(const char *folded, const char *part, long low, long high) {
  name_case("%s in\n%s", part, folded);
  CHECK_RANGE(weight_of(folded, part, ";_start;"), low, high);
  CHECK_EQ(weight_of(folded, part, "[cut off]"), 0);
}

FUNCTION void leaf(int pages) {
  for (int page = 0; page < pages; page++, next_page += page_size) *(volatile char *)next_page = 1;
}

FUNCTION void grow_heap(int pages) {
  for (int page = 0; page < pages; page++) {
    void *volatile block = malloc(page_size);
    (void)block;
  }
}

FUNCTION void clear_in_libc(size_t pages) {
  memset(next_page, 1, pages * page_size);
  next_page += pages * page_size;
}

FUNCTION int compare(const void *left, const void *right) {
  leaf(3);
  return left < right;
}

FUNCTION void sort(void) { qsort((int[]){1, 2}, 2, sizeof(int), compare); }

FUNCTION void with_alloca(size_t bytes) {
  memset(alloca(bytes), 0, bytes);
  __asm__ volatile("" : : : "memory");
  leaf(4);
}

FUNCTION void with_aligned_stack(size_t bytes) {
  _Alignas(128) char aligned[128];
  __asm__ volatile("" : : "r"(aligned), "r"(alloca(bytes)) : "memory");
  leaf(6);
}

TEST(stacks_pass_through_libc_leaves_callbacks_and_alloca) {
  open_profile("minor-faults", 100, 0);
  leaf(2), clear_in_libc(5), wait_for_reader(), sort(), wait_for_reader(), with_alloca(300), with_aligned_stack(100);
  char *folded = written("a.folded");
  check_whole(folded, "_and_alloca;leaf ", 2, 2);
  check_whole(folded, "_and_alloca;clear_in_libc;", 5, 6);
  check_whole(folded, ";compare;leaf ", 3, 3);
  CHECK_EQ(weight_of(folded, "_and_alloca;sort;", ";compare;leaf "), 3);
  check_whole(folded, "_and_alloca;with_alloca;leaf ", 4, 4);
  check_whole(folded, "_and_alloca;with_aligned_stack;leaf ", 6, 6);
  CHECK_EQ(weight_of(folded, "[borrowed]", ";leaf "), 0);
}

TEST(stacks_lead_out_of_malloc) {
  open_profile("minor-faults", 1, 0);
  grow_heap(2000);
  check_whole(written("b.folded"), "_of_malloc;grow_heap;", 1800, 2100);
}

static volatile sig_atomic_t was_handled;

FUNCTION void handle(int number) {
  leaf(7);
  was_handled = number;
}

FUNCTION void spin_until_handled(void) {
  while (!was_handled) continue;
}

TEST(stacks_pass_through_a_signal_handler) {
  open_profile("minor-faults", 7, 0);
  signal(SIGVTALRM, handle);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL);
  spin_until_handled();
  char *folded = written("c.folded");
  check_whole(folded, ";handle;leaf ", 7, 7);
  CHECK_EQ(weight_of(folded, "_signal_handler;spin_until_handled;", ";handle;leaf "), 7);
}

FUNCTION void *work_on_thread(void *unused) {
  leaf(8);
  return unused;
}

TEST(stacks_of_a_thread_end_at_its_root) {
  open_profile("minor-faults", 8, 0);
  join(spawn(work_on_thread, NULL));
  char *folded = written("d.folded");
  CHECK_EQ(weight_of(folded, ";work_on_thread;leaf ", ""), 8);
  CHECK_EQ(weight_of(folded, ";work_on_thread;leaf ", "[cut off]"), 0);
}

FUNCTION void read_the_clock(void) { spin_ms(200); }

TEST(stacks_of_a_clock_pass_through_the_vdso) {
  open_profile("cpu-clock", 1, 0);
  read_the_clock();
  char *folded = written("e.folded");
  name_case("%s", folded);
  long whole = weight_of(folded, ";_start;", "_vdso;read_the_clock;spin_ms");
  /* Under emulation, opening the profile can take much of the time too, so that is left out. */
  long spinning = weight_of(folded, "cpu-clock;", "spin_ms") + weight_of(folded, "[cut off]", "");
  CHECK(whole > 0 && whole >= spinning * 8 / 10);
}

/* Each `every` calls it touches a page. */
FUNCTION void descend(int depth, int every) {
  volatile char local[200];
  local[0] = 1;
  if (depth == 0) return clear_in_libc(9);
  if (depth % every == 0) leaf(1);
  descend(depth - 1, every);
  (void)local[0];
}

/* Few enough faults for the smallest ring of copies, as the reader may get no CPU. */
TEST(stacks_deeper_than_a_copy_are_joined_or_marked_as_cut) {
  enum { DEPTH = 120 };
  /* This puts the stack in memory. */
  next_page = fresh_pages(9);
  descend(DEPTH, 1000);

  open_profile("minor-faults", 100, 0);
  descend(DEPTH, 15);
  char *folded = written("f.folded");
  check_whole(folded, ";descend;clear_in_libc;", 9, 10);
  CHECK_RANGE(weight_of(folded, "minor-faults;[borrowed];_start;", ";descend;clear_in_libc;"), 9, 10);
  perfcore_profile_close(profile);

  /* No fault shows the way down. */
  open_profile("minor-faults", 100, 0);
  descend(DEPTH, 1000);
  CHECK_EQ(weight_of(written("f.folded"), "minor-faults;[cut off];descend;", ";clear_in_libc;"), 9);
  CHECK_CONTAINS(written("f.txt"), "starts at [cut off]");
}

/* `alloca` makes the compiler keep a frame pointer. */
FUNCTION void with_large_frame(size_t bytes) {
  __asm__ volatile("" : : "r"(memset(alloca(bytes), 0, bytes)) : "memory");
  leaf(5);
}

TEST(stacks_go_on_by_frame_pointers_beyond_the_copy) {
  open_profile("minor-faults", 5, 0);
  with_large_frame(64 << 10);
  CHECK_EQ(weight_of(written("g.folded"), "_beyond_the_copy;with_large_frame;leaf ", ""), 5);
}

FUNCTION void first_caller(void) { leaf(1); }
FUNCTION void second_caller(void) { leaf(1); }

/* Three faults for the first caller to one for the second. */
static void alternate(int rounds) {
  for (int round = 0; round < rounds; round++) first_caller(), first_caller(), first_caller(), second_caller();
}

static long borrowed_chains, cut_chains, chains_like_the_first;

static void tally_chain(struct recorder *recorder, const struct perfcore_sample *sample) {
  static uint64_t first;
  if ((sample->addr - (uintptr_t)recorder->memory) / page_size >= recorder->pages) return;
  if (!first) first = sample->callchain[1];
  chains_like_the_first += sample->callchain[1] == first;
  borrowed_chains += sample->callchain_flags == PERFCORE_CHAIN_BORROWED;
  cut_chains += sample->callchain_flags & PERFCORE_CHAIN_CUT;
}

TEST(stacks_that_are_borrowed_keep_their_callers_in_proportion) {
  enum { ROUNDS = 150, PAGES = 4 * ROUNDS };
  if (IS_SANITIZED) skip("the sanitizer has faults of its own");
  pin_to_cpu(nth_cpu(0));
  struct recorder *recorder = attach_recorder(PAGES, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_CALLCHAINS));
  recorder->on_sample = tally_chain;
  next_page = recorder->memory;
  /* Nothing reads meanwhile, so most copies do not fit. */
  alternate(ROUNDS);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, PAGES);
  CHECK_RANGE(borrowed_chains, 1, PAGES - 16);
  CHECK_EQ(cut_chains, 0);
  CHECK_RANGE(chains_like_the_first, PAGES * 72 / 100, PAGES * 78 / 100);
}

TEST(stacks_add_up_to_the_kernels_count_when_samples_are_lost) {
  enum { ROUNDS = 2500 };
  open_profile("minor-faults,major-faults", 4 * ROUNDS, 1);
  alternate(ROUNDS);
  CHECK_EQ(perfcore_profile_stop(profile), 0);
  char *folded = written("h.folded");
  if (!strstr(folded, "[lost]")) skip("the reader kept up with a ring of one page");
  /* The reader thread's own faults may be among the lost. */
  CHECK_RANGE(weight_of(folded, "minor-faults;", ""), 4 * ROUNDS, 4 * ROUNDS + 500);
  CHECK_RANGE(weight_of(folded, ";leaf ", ""), 4 * ROUNDS * 9 / 10, 4 * ROUNDS + 500);
  CHECK_EQ(weight_of(folded, "major-faults;", ""), 0);
}

TEST(stacks_of_a_clock_gain_no_time_from_lost_mappings) {
  int64_t began = clock_ns(CLOCK_MONOTONIC);
  open_profile("cpu-clock", 1, 1);
  for (int turn = 0; turn < 5000; turn++) munmap(fresh_pages(1), page_size);
  CHECK_EQ(perfcore_profile_stop(profile), 0);
  /* The reader thread's own samples may be among the lost. */
  int64_t of_both_threads = 2 * (clock_ns(CLOCK_MONOTONIC) - began);
  CHECK_RANGE(weight_of(written("i.folded"), "cpu-clock;", ""), 0, of_both_threads);
}

enum { DEEPEST = 64 };
static void *expected[DEEPEST];
static int expected_len;
static uint64_t chain[DEEPEST];
static size_t chain_len;

FUNCTION void fault_and_backtrace(void) {
  leaf(1);
  expected_len = backtrace(expected, DEEPEST);
}

/* The chain has `leaf` and then another line of the caller, where the backtrace has only that caller. */
static void check_against_backtrace(void) {
  CHECK(expected_len > 3);
  CHECK_EQ(chain_len, expected_len + 1);
  for (int frame = 1; frame < expected_len; frame++) CHECK_EQ(chain[frame + 1], (uintptr_t)expected[frame]);
}

static void keep_chain(struct recorder *recorder, const struct perfcore_sample *sample) {
  if (sample->addr != (uintptr_t)recorder->memory) return;
  CHECK_EQ(sample->callchain_flags, 0);
  CHECK_RANGE(chain_len = sample->callchain_len, 1, DEEPEST);
  memcpy(chain, sample->callchain, chain_len * sizeof *chain);
}

TEST(stacks_of_a_session_are_those_of_backtrace) {
  if (IS_SANITIZED) skip("the sanitizer intercepts backtrace");
  struct recorder *recorder = attach_recorder(1, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_CALLCHAINS));
  recorder->on_sample = keep_chain;
  next_page = recorder->memory;
  fault_and_backtrace();
  perfcore_session_stop(recorder->session);
  check_against_backtrace();
}

TEST(stacks_by_frame_pointers_alone_need_one_ring_for_each_cpu) {
  struct recorder *plain = attach_recorder(0, ALL_FAULTS, NULL);
  struct recorder *recorder = attach_recorder(1, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_FRAME_POINTERS));
  recorder->on_sample = keep_chain;
  next_page = recorder->memory;
  leaf(1);
  perfcore_session_stop(recorder->session);
  CHECK_EQ(chain[0], recorder->last_in_range.ip);
  CHECK_EQ(stats_of(recorder).descriptors, stats_of(plain).descriptors);
}

static perfcore_guard *open_guard(uint32_t flags) {
  need_perf_events();
  if (IS_SANITIZED) skip("the sanitizer has frames and faults of its own");
  perfcore_guard *guard;
  struct perfcore_guard_opts opts = {.size = sizeof opts, .flags = flags};
  CHECK_EQ(perfcore_guard_open(&opts, &guard), 0);
  return guard;
}

TEST(stacks_of_a_guard_are_those_of_backtrace) {
  next_page = fresh_pages(3);
  fault_and_backtrace();
  perfcore_guard *guard = open_guard(PERFCORE_GUARD_CALLCHAINS);
  for (size_t depth = 2; depth <= DEEPEST; depth += DEEPEST - 2) {
    perfcore_guard_enter(guard);
    fault_and_backtrace();
    CHECK_EQ(perfcore_guard_leave(guard), 1);
    struct perfcore_fault fault;
    struct perfcore_fault_details details;
    CHECK_EQ(perfcore_guard_faults_with_details(guard, &fault, 1, chain, depth, &details), 1);
    CHECK_EQ(details.callchain_flags, depth == 2 ? PERFCORE_CHAIN_CUT : 0);
  }
  while (chain[chain_len]) chain_len++;
  check_against_backtrace();
}

TEST(stacks_let_a_guard_name_the_line_that_called_malloc) {
  static char report[4096];
  perfcore_guard *guard = open_guard(0);
  /* These fill the ring of copies. */
  grow_heap(1000);
  perfcore_guard_enter(guard);
  grow_heap(1000);
  long faults = (long)perfcore_guard_leave(guard);
  CHECK(faults >= 990);
  CHECK(perfcore_guard_report(guard, report, sizeof report) > 0);
  name_case("%s", report);
  long named = 0;
  for (char *rest = report, *line; (line = strsep(&rest, "\n"));)
    if (strstr(line, ", called from grow_heap (stacks.c:")) named += atol(line);
  CHECK_EQ(named, faults);
}

TEST(stacks_of_a_guard_include_the_latest_block_after_many_that_nobody_collected) {
  enum { BLOCKS = 1000 };
  next_page = fresh_pages(BLOCKS + 2);
  second_caller();
  perfcore_guard *guard = open_guard(PERFCORE_GUARD_CALLCHAINS);
  for (int block = 0; block <= BLOCKS; block++) {
    perfcore_guard_enter(guard);
    (block < BLOCKS ? first_caller : second_caller)();
    CHECK_EQ(perfcore_guard_leave(guard), 1);
  }
  struct perfcore_fault fault;
  struct perfcore_fault_details details;
  for (int block = 0; block <= BLOCKS; block++)
    CHECK_EQ(perfcore_guard_faults_with_details(guard, &fault, 1, chain, DEEPEST, &details), 1);
  CHECK_EQ(details.callchain_flags, 0);
  CHECK_RANGE(chain[1] - (uintptr_t)second_caller, 1, 40);
}
