/* Regions at every stage of a thread's and a process's life, and in many threads. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "counting.h"
#include "recorder.h"

static perfcore_regions *regions;

static struct perfcore_region_stats stats_for(const char *name) {
  struct perfcore_region_stats stats = {.size = sizeof stats};
  CHECK_EQ(perfcore_regions_get(regions, name, 0, &stats), 0);
  return stats;
}

static void fault_once_in(const char *name) {
  char *memory = fresh_pages(1);
  CHECK_EQ(perfcore_region_enter(regions, name), 0);
  write_pages(memory, 1);
  CHECK_EQ(perfcore_region_leave(regions), 0);
}

static void check_at_exit(void) {
  prefault_stack();
  fault_once_in("main");
  CHECK_EQ(stats_for("main").calls, 2);
  CHECK_EQ(stats_for("main").total, 2);
  _exit(0);
}

/* C++ runs static destructors the same way, after the thread-local ones. */
TEST(regions_work_while_the_process_exits) {
  CHECK_EQ(perfcore_regions_open("minor-faults", &regions), 0);
  REQUIRE(atexit(check_at_exit) == 0);
  fault_once_in("main");
  exit(1);
}

/* The sanitizer has ended its record of the thread by libc's last round. */
enum { ROUNDS = PTHREAD_DESTRUCTOR_ITERATIONS - IS_SANITIZED };
static pthread_key_t key;
static intptr_t first_round_with_a_region;

static void use_regions_in_each_round(void *argument) {
  intptr_t round = (intptr_t)argument;
  if (round >= first_round_with_a_region) fault_once_in("destructor");
  if (round == 2 && first_round_with_a_region == 0) CHECK_EQ(perfcore_region_leave(regions), 0);
  if (round < ROUNDS) pthread_setspecific(key, (void *)(round + 1));
}

static void *exit_through_destructors(void *unused) {
  prefault_stack();
  if (first_round_with_a_region == 0) CHECK_EQ(perfcore_region_enter(regions, "whole life"), 0);
  pthread_setspecific(key, (void *)1);
  return unused;
}

TEST(regions_work_in_every_round_of_thread_destructors) {
  CHECK_EQ(perfcore_regions_open("minor-faults,task-clock", &regions), 0);
  REQUIRE(pthread_key_create(&key, use_regions_in_each_round) == 0);
  int before = open_descriptors(), calls = 0;
  for (first_round_with_a_region = 0; first_round_with_a_region <= ROUNDS; first_round_with_a_region++) {
    name_case("a first region in round %d", (int)first_round_with_a_region);
    join(spawn(exit_through_destructors, NULL));
    if (first_round_with_a_region < ROUNDS) CHECK_EQ(open_descriptors(), before);
    AWAIT(thread_count() == 1);
    calls += first_round_with_a_region ? ROUNDS + 1 - first_round_with_a_region : ROUNDS;
    CHECK_EQ(stats_for("destructor").calls, calls);
    CHECK_EQ(stats_for("destructor").total, calls);
    CHECK_EQ(open_descriptors(), before);
    CHECK_EQ(perf_mappings(), 0);
  }
  CHECK_EQ(stats_for("whole life").calls, 1);
}

static pthread_barrier_t barrier;
static _Atomic int refused;

static void *idle_after_one_region(void *unused) {
  char *memory = fresh_pages(1);
  prefault_stack();
  int result = perfcore_region_enter(regions, "task");
  write_pages(memory, 1);
  if (result == 0) {
    CHECK_EQ(perfcore_region_leave(regions), 0);
  } else {
    CHECK_EQ(result, -EMFILE);
    CHECK_ERROR("ulimit -Hn");
    refused++;
  }
  pthread_barrier_wait(&barrier);
  pause();
  return unused;
}

static struct perfcore_region_stats run_pool(const char *events, int threads, int soft_limit, int hard_limit) {
  need_perf_events();
  set_limit(RLIMIT_NOFILE, soft_limit, hard_limit);
  CHECK_EQ(perfcore_regions_open(events, &regions), 0);
  pthread_barrier_init(&barrier, NULL, 2);
  for (int thread = 0; thread < threads; thread++) {
    spawn(idle_after_one_region, NULL);
    pthread_barrier_wait(&barrier);
  }
  for (int file = 0; file < soft_limit * 3 / 4 - 8; file++) CHECK(dup(1) >= 0);
  struct perfcore_region_stats stats = stats_for("task");
  CHECK_EQ(stats.calls, threads - refused);
  CHECK_EQ(stats.total, threads - refused);
  return stats;
}

TEST(regions_in_many_threads_go_above_the_soft_limit) {
  struct perfcore_region_stats stats = run_pool("page-faults,task-clock", repeats(600), repeats(1024), 4096);
  CHECK_EQ(refused, 0);
  CHECK_EQ(stats.flags & PERFCORE_VALUE_FROM_RUSAGE, 0);
}

TEST(regions_in_many_threads_use_rusage_if_there_is_no_room_there) {
  struct perfcore_region_stats stats = run_pool("page-faults,task-clock", repeats(600), repeats(1024), repeats(1024));
  CHECK_EQ(refused, 0);
  CHECK(stats.flags & PERFCORE_VALUE_FROM_RUSAGE);
}

TEST(regions_in_many_threads_are_refused_what_rusage_lacks) {
  run_pool("page-faults,alignment-faults", 60, 128, 128);
  CHECK_EQ(refused, 50);
}
