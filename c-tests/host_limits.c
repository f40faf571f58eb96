/* Hosts that leave the library little: a small stack, little locked memory, much thread-local data. */
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "counting.h"
#include "exercise.h"

static char text[1 << 16];
static const char *const profile_names[] = {"a.txt", "a.html", "a.folded", "a.json", "a.pb.gz"};

static void write_every_format(perfcore_profile *profile, const char *const *paths) {
  for (int format = 0; format < 5; format++) {
    CHECK_EQ(perfcore_profile_write(profile, paths[format]), 0);
    CHECK_EQ(unlink(paths[format]), 0);
  }
}

static const char *const *profile_paths(void) {
  static const char *paths[5];
  for (int format = 0; format < 5; format++) paths[format] = strdup(scratch_path(profile_names[format]));
  return paths;
}

static void *make_every_report(void *paths) {
  perfcore_guard *guard;
  perfcore_regions *regions;
  perfcore_counters *counters;
  perfcore_profile *profile;
  char *memory = fresh_pages(4);
  CHECK(perfcore_diagnose(text, sizeof text) > 0);
  CHECK(perfcore_list_events(text, sizeof text) > 0);
  /* This loads libpfm4, and compares the name with all others. */
  CHECK_EQ(perfcore_counters_open("no_such:event", NULL, &counters), -ENOENT);

  CHECK_EQ(perfcore_regions_open("faults", &regions), 0);
  CHECK_EQ(perfcore_region_enter(regions, "a"), 0);
  CHECK_EQ(perfcore_region_leave(regions), 0);
  for (uint32_t format = 0; format < 4; format++)
    CHECK(perfcore_regions_report(regions, format, text, sizeof text) > 0);

  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  CHECK(!PERFCORE_NO_FAULTS(guard, write_pages(memory, 2)));
  CHECK_ERROR("2 minor faults in write_pages");
  CHECK(perfcore_guard_report(guard, text, sizeof text) > 0);

  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
  write_pages(memory, 4);
  write_every_format(profile, paths);
  perfcore_profile_close(profile);
  return NULL;
}

static void *exercise_feature(void *feature) {
  CHECK_EQ(exercise((int)(intptr_t)feature), 0);
  return NULL;
}

/* libc takes its own part from the stack too, and refuses a smaller one than PTHREAD_STACK_MIN. */
static void run_on_16_kib(void *(*body)(void *), void *argument) {
  size_t bytes = PTHREAD_STACK_MIN, unusable = (bytes - (16 << 10)) & -page_size;
  char *stack = fresh_pages(1 + bytes / page_size);
  REQUIRE(mprotect(stack, page_size + unusable, PROT_NONE) == 0);
  pthread_attr_t attr;
  pthread_t thread;
  REQUIRE(pthread_attr_init(&attr) == 0 && pthread_attr_setstack(&attr, stack + page_size, bytes) == 0);
  REQUIRE(pthread_create(&thread, &attr, body, argument) == 0);
  join(thread);
}

TEST(host_with_a_stack_of_16_kib_can_make_every_call) {
  need_perf_events();
  if (IS_SANITIZED) skip("the sanitizer itself needs more stack");
  run_on_16_kib(make_every_report, (void *)profile_paths());
  for (intptr_t feature = 0; feature < FEATURES; feature++) {
    name_case("%s", feature_names[feature]);
    run_on_16_kib(exercise_feature, (void *)feature);
  }
}

static void lock_future_memory(uint64_t limit) {
  drop_privileges();
  need_perf_events();
  if (IS_SANITIZED) skip("the sanitizer ignores mlockall");
  if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}) != 0) skip("the limit on locked memory is lower");
  REQUIRE(mlockall(MCL_FUTURE) == 0);
}

TEST(host_under_mlockall_gets_whole_reports_and_keeps_its_locked_memory) {
  const char *const *paths = profile_paths();
  char *memory = fresh_pages(200);
  perfcore_guard *guard;
  perfcore_profile *profile;
  lock_future_memory(8 << 20);
  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  /* A fault in libc has its debug information read, where that is installed. */
  CHECK(!PERFCORE_NO_FAULTS(guard, memset(memory, 1, 100 * page_size)));
  CHECK_ERROR("minor faults in ");
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
  memset(memory, 1, 200 * page_size);
  write_every_format(profile, paths);
  CHECK(mmap(NULL, 4 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

TEST(host_that_has_used_up_its_locked_memory_survives) {
  const char *const *paths = profile_paths();
  char *memory = fresh_pages(3);
  perfcore_guard *guard;
  perfcore_profile *profile;
  perfcore_regions *regions;
  lock_future_memory(8 << 20);
  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
  for (size_t bytes = 4 << 20; bytes >= page_size; bytes /= 2)
    while (mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) continue;
  CHECK(!PERFCORE_NO_FAULTS(guard, write_pages(memory, 3)));
  CHECK_ERROR("3 minor faults in ");
  write_every_format(profile, paths);
  CHECK_EQ(perfcore_regions_open("faults", &regions), 0);
}

TEST(host_finds_its_heap_as_it_left_it) {
  need_perf_events();
  if (IS_SANITIZED) skip("the library then uses the sanitizer's allocator");
  char *memory = fresh_pages(2);
  perfcore_guard *guard;
  struct mallinfo2 before = mallinfo2();
  CHECK_EQ(perfcore_guard_open(NULL, &guard), 0);
  CHECK(!PERFCORE_NO_FAULTS(guard, memset(memory, 1, 2 * page_size)));
  /* libc allocates a little itself, as in opendir. */
  CHECK_RANGE(mallinfo2().arena - before.arena, 0, 256 << 10);
}

static _Atomic int has_forked_enough;

static void *keep_allocating(void *unused) {
  perfcore_session *session;
  while (!has_forked_enough)
    perfcore_session_open(&(struct perfcore_event_spec){.event = "{cs,cs,cs,cs"}, 1, NULL, NULL, &session);
  return unused;
}

TEST(host_may_fork_while_another_thread_allocates) {
  if (IS_SANITIZED) skip("the sanitizer's allocator may stay locked in the child");
  perfcore_counters *counters = open_counters("faults", NULL);
  pthread_t thread = spawn(keep_allocating, NULL);
  for (int turn = 0; turn < repeats(200); turn++) {
    pid_t child = fork();
    if (child == 0) {
      perfcore_counters_close(counters);
      perfcore_counters_close(open_counters("faults,task-clock", NULL));
      _exit(0);
    }
    check_child(child);
  }
  has_forked_enough = 1;
  join(thread);
}
