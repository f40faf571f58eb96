/* Contexts across threads, and what threads keep. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"

static struct page_fault_ctx shared;
static pthread_barrier_t barrier;

static void meet(void) { pthread_barrier_wait(&barrier); }

static void *fault_a_lot(void *unused) {
  write_pages(fresh_pages(5000), 5000);
  return unused;
}

TEST(pagefault_other_threads_are_not_counted) {
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  join(spawn(fault_a_lot, NULL));
  CHECK_RANGE(end_pagefault_counter(&ctx).soft_fault_count, 0, 20);
}

static void *start_and_fault_twice(void *unused) {
  char *memory = fresh_pages(30);
  prefault_stack();
  shared = start_pagefault_counter(BOTH);
  memory = write_pages(memory, 10);
  meet();
  meet();
  write_pages(memory, 20);
  meet();
  meet();
  return unused;
}

TEST(pagefault_another_thread_reads_and_ends) {
  pthread_barrier_init(&barrier, NULL, 2);
  int before = open_descriptors();
  pthread_t thread = spawn(start_and_fault_twice, NULL);
  meet();
  CHECK_FAULTS(get_pagefault_counter(&shared), 10, 0);
  meet();
  meet();
  CHECK_FAULTS(end_pagefault_counter(&shared), 30, 0);
  meet();
  join(thread);
  CHECK_EQ(open_descriptors(), before);
}

static void *start_and_exit(void *unused) {
  char *memory = fresh_pages(12);
  prefault_stack();
  shared = start_pagefault_counter(BOTH);
  write_pages(memory, 12);
  return unused;
}

/* The sanitizer takes faults of its own as a thread exits. */
static void check_exited_count(struct page_fault_result result) {
  CHECK_RANGE(result.soft_fault_count, 12, IS_SANITIZED ? 50 : 12);
  CHECK_EQ(result.hard_fault_count, 0);
}

/* libc gives this thread the exited one's stack, and so its identity. */
static void *read_as_successor(void *unused) {
  struct page_fault_ctx own = start_pagefault_counter(BOTH);
  fault_a_lot(NULL);
  check_exited_count(get_pagefault_counter(&shared));
  end_pagefault_counter(&own);
  return unused;
}

TEST(pagefault_context_outlives_its_thread) {
  int before = open_descriptors();
  join(spawn(fault_a_lot, NULL));
  join(spawn(start_and_exit, NULL));
  join(spawn(read_as_successor, NULL));
  check_exited_count(end_pagefault_counter(&shared));
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static void *measure_twice(void *wait) {
  char *memory = fresh_pages(6);
  prefault_stack();
  for (int round = 0; round < 2; round++) {
    struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
    memory = write_pages(memory, 3);
    /* Under the sanitizer, another thread's start can unmap a page of shadow memory that this one uses. */
    CHECK_RANGE(end_pagefault_counter(&ctx).soft_fault_count, 3, IS_SANITIZED ? 9 : 3);
  }
  if (wait) meet(), meet();
  return NULL;
}

TEST(pagefault_idle_descriptors_are_bounded_and_released) {
  enum { THREADS = 100 };
  int before = open_descriptors();
  for (int wave = 0; wave < 2; wave++) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int index = 0; index < THREADS; index++) threads[index] = spawn(measure_twice, &barrier);
    meet();
    CHECK_RANGE(open_descriptors() - before, perf_events_allowed() ? 32 : 0, 64);
    meet();
    for (int index = 0; index < THREADS; index++) join(threads[index]);
    CHECK_EQ(open_descriptors(), before);
    CHECK_EQ(perf_mappings(), 0);
  }
}

static void *measure_before_and_after_a_wait(void *unused) {
  measure_twice(&barrier);
  return measure_twice(unused);
}

static void *measure_until_kept(void *unused) {
  for (int round = 0; round < 20; round++) measure_twice(NULL);
  deny_syscall(SYS_perf_event_open, EMFILE);
  return measure_twice(unused);
}

TEST(pagefault_busy_thread_takes_the_descriptors_of_a_dormant_one) {
  need_perf_events();
  enum { THREADS = 16 };
  int before = open_descriptors();
  pthread_t threads[THREADS];
  pthread_barrier_init(&barrier, NULL, THREADS + 1);
  for (int index = 0; index < THREADS; index++) threads[index] = spawn(measure_before_and_after_a_wait, NULL);
  meet();
  CHECK_EQ(open_descriptors() - before, 64);
  join(spawn(measure_until_kept, NULL));
  CHECK_EQ(open_descriptors() - before, 60);
  meet();
  for (int index = 0; index < THREADS; index++) join(threads[index]);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static void *measure_in_bursts(void *number) {
  for (int burst = 0; burst < repeats(20); burst++) {
    for (intptr_t round = 0; round < (intptr_t)number % 3 * 10 + 1; round++) measure_twice(NULL);
    sleep_ms(1);
  }
  return NULL;
}

TEST(pagefault_counts_stay_exact_while_threads_take_each_others_descriptors) {
  enum { THREADS = 24 };
  int before = open_descriptors();
  pthread_t threads[THREADS];
  for (intptr_t index = 0; index < THREADS; index++) threads[index] = spawn(measure_in_bursts, (void *)index);
  for (int index = 0; index < THREADS; index++) join(threads[index]);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static pthread_key_t late_key;

static void measure_in_destructor(void *ctx) {
  char *memory = fresh_pages(4);
  size_t so_far = get_pagefault_counter(ctx).soft_fault_count;
  write_pages(memory, 4);
  CHECK_FAULTS(end_pagefault_counter(ctx), so_far + 4, 0);
  measure_twice(NULL);
}

static void *exit_while_measuring(void *unused) {
  start_and_exit(NULL);
  REQUIRE(pthread_key_create(&late_key, measure_in_destructor) == 0);
  pthread_setspecific(late_key, &shared);
  return unused;
}

TEST(pagefault_works_in_thread_destructors) {
  int before = open_descriptors();
  join(spawn(exit_while_measuring, NULL));
  CHECK_EQ(open_descriptors(), before);
}

static void measure_at_exit(void) {
  measure_in_destructor(&shared);
  _exit(0);
}

TEST(pagefault_works_in_atexit_handlers) {
  start_and_exit(NULL);
  atexit(measure_at_exit);
  exit(1);
}

static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int finished;

static void *race_on_copies(void *ends) {
  while (!finished) {
    pthread_mutex_lock(&shared_lock);
    struct page_fault_ctx copy = shared;
    pthread_mutex_unlock(&shared_lock);
    CHECK_RANGE((ends ? end_pagefault_counter : get_pagefault_counter)(&copy).soft_fault_count, 0, 1);
    CHECK(!copy.failed || errno == ESTALE);
  }
  return NULL;
}

static void *start_repeatedly(void *unused) {
  char *memory = fresh_pages(1);
  prefault_stack();
  for (int round = repeats(2000); round > 0; round--) {
    struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
    CHECK_EQ(ctx.failed, 0);
    pthread_mutex_lock(&shared_lock);
    shared = ctx;
    pthread_mutex_unlock(&shared_lock);
    write_pages(memory, 1);
    CHECK_RANGE(get_pagefault_counter(&ctx).soft_fault_count, 0, 1);
    end_pagefault_counter(&ctx);
    discard_pages(memory, 1);
  }
  finished = 1;
  return unused;
}

TEST(pagefault_racing_ends_release_everything_once) {
  int before = open_descriptors();
  pthread_t threads[] = {spawn(race_on_copies, NULL), spawn(race_on_copies, &shared), spawn(start_repeatedly, NULL)};
  for (int index = 0; index < 3; index++) join(threads[index]);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static struct page_fault_ctx *_Atomic watched;

static void *monitor(void *unused) {
  while (!finished) get_pagefault_counter(watched);
  return unused;
}

TEST(pagefault_a_slow_reader_cannot_spoil_an_ended_context) {
  const int count = repeats(repeats(30000));
  struct page_fault_ctx *contexts = calloc(count + 1, sizeof *contexts);
  pin_to_cpu(nth_cpu(0));
  watched = &contexts[count];
  pthread_t thread = spawn(monitor, NULL);
  for (int index = 0; index < count; index++) {
    contexts[index] = start_pagefault_counter(BOTH);
    watched = &contexts[index];
    if (index % 1000 == 0) sched_yield();
    end_pagefault_counter(&contexts[index]);
  }
  finished = 1;
  join(thread);
  for (int index = 0; index < count; index++) CHECK_EQ(contexts[index].failed, 0);
}
