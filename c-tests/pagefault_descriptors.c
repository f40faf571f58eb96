/* Whose descriptors are whose, and what is left open. */
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"

static void check_measures(size_t pages) {
  char *memory = fresh_pages(pages);
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  write_pages(memory, pages);
  CHECK_FAULTS(get_pagefault_counter(&ctx), pages, 0);
  CHECK_FAULTS(end_pagefault_counter(&ctx), pages, 0);
}

static uint64_t read_directly(int fd) {
  uint64_t count;
  CHECK_EQ(read(fd, &count, sizeof count), sizeof count);
  return count;
}

static uint64_t event_id(int fd) {
  uint64_t id;
  CHECK_EQ(ioctl(fd, PERF_EVENT_IOC_ID, &id), 0);
  return id;
}

TEST(pagefault_context_has_its_own_descriptors_while_it_runs) {
  need_perf_events();
  check_measures(9);
  char *memory = fresh_pages(5);
  struct page_fault_ctx outer = start_pagefault_counter(BOTH);
  memory = write_pages(memory, 2);
  struct page_fault_ctx inner = start_pagefault_counter(SOFT);
  write_pages(memory, 3);
  CHECK_EQ(read_directly(outer.soft_fd), 5);
  CHECK_EQ(read_directly(outer.hard_fd), 0);
  CHECK_EQ(read_directly(inner.soft_fd), 3);
  CHECK_EQ(inner.hard_fd, -1);
  end_pagefault_counter(&outer);
  CHECK_EQ(outer.soft_fd, -1);
  CHECK_EQ(outer.hard_fd, -1);
}

TEST(pagefault_context_holds_usable_attributes) {
  need_perf_events();
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  CHECK_EQ(ctx.flags, BOTH);
  CHECK_EQ(ctx.soft_attr.config, PERF_COUNT_SW_PAGE_FAULTS_MIN);
  CHECK_EQ(ctx.hard_attr.config, PERF_COUNT_SW_PAGE_FAULTS_MAJ);
  CHECK_EQ(ctx.hard_attr.size, sizeof ctx.hard_attr);
  CHECK_EQ(ctx.soft_attr.type, PERF_TYPE_SOFTWARE);
  CHECK(ctx.hard_attr.exclude_kernel);
  CHECK(open_event(&ctx.soft_attr, 0, -1, -1) >= 0);
  CHECK(open_event(&ctx.hard_attr, 0, -1, -1) >= 0);
}

TEST(pagefault_hard_only_leaves_descriptor_0_alone) {
  need_perf_events();
  struct perf_event_attr attr = software_attr(PERF_COUNT_SW_PAGE_FAULTS_MIN);
  REQUIRE(dup2(open_event(&attr, 0, -1, -1), 0) == 0);
  write_pages(fresh_pages(500), 500);
  struct page_fault_ctx ctx = start_pagefault_counter(HARD);
  CHECK_EQ(ctx.soft_fd, -1);
  end_pagefault_counter(&ctx);
  CHECK(read_directly(0) >= 500);
}

TEST(pagefault_descriptors_do_not_leak_or_survive_exec) {
  int first = dup(1), before = open_descriptors();
  for (int round = repeats(500); round > 0; round--) {
    struct page_fault_ctx outer = start_pagefault_counter(1 + round % 3), inner = start_pagefault_counter();
    end_pagefault_counter(round % 2 ? &inner : &outer);
    end_pagefault_counter(round % 2 ? &outer : &inner);
    CHECK_EQ(outer.failed | inner.failed, 0);
  }
  CHECK_RANGE(open_descriptors() - before, 0, 16);
  CHECK_RANGE(perf_mappings(), 0, 2);
  start_pagefault_counter(BOTH);
  for (int fd = first + 1; fd < first + 20; fd++) CHECK(fcntl(fd, F_GETFD) != 0);
}

static void check_nests(int depth) {
  char *memory = fresh_pages(1);
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  write_pages(memory, 1);
  if (depth > 1) check_nests(depth - 1);
  CHECK_EQ(read_directly(ctx.soft_fd), depth);
  /* The next measurement must undo this. */
  CHECK_EQ(ioctl(ctx.soft_fd, PERF_EVENT_IOC_DISABLE, 0), 0);
  CHECK_FAULTS(end_pagefault_counter(&ctx), depth, 0);
}

TEST(pagefault_thread_that_does_not_nest_keeps_four_descriptors) {
  need_perf_events();
  int before = open_descriptors();
  for (int round = 0; round < 50; round++) check_nests(1);
  CHECK_EQ(open_descriptors() - before, 4);
}

TEST(pagefault_counters_that_often_nest_are_kept_too) {
  need_perf_events();
  int before = open_descriptors();
  for (int round = 0; round < 50; round++) check_nests(3);
  CHECK_EQ(open_descriptors() - before, 8);
  pid_t child = fork();
  if (child == 0) _exit(open_descriptors() != before);
  check_child(child);
  prefault_program();
  deny_syscall(SYS_perf_event_open, EMFILE);
  REQUIRE(prctl(PR_TASK_PERF_EVENTS_DISABLE) == 0);
  check_nests(3);
}

TEST(pagefault_deep_nesting_keeps_sixteen_descriptors) {
  need_perf_events();
  int before = open_descriptors();
  for (int round = 0; round < 30; round++) check_nests(12);
  CHECK_EQ(open_descriptors() - before, 16);
}

TEST(pagefault_host_may_close_those_above_the_soft_limit_between_measurements) {
  need_perf_events();
  set_limit(RLIMIT_NOFILE, 100, 200);
  for (int round = 0; round < 50; round++) {
    check_nests(1), check_nests(1);
    for (int fd = 100; fd < 110; fd++) close(fd);
  }
}

TEST(pagefault_host_may_close_everything_between_measurements) {
  need_perf_events();
  for (int round = 0; round < 6; round++) {
    check_measures(100);
    /* The host's own events take over the numbers. They must stay open, disabled and at zero. */
    struct perf_event_attr attr = software_attr(PERF_COUNT_SW_PAGE_FAULTS_MIN);
    attr.disabled = 1;
    uint64_t ids[32];
    for (int fd = 3; fd < 64; fd++) close(fd);
    for (int fd = 3; fd < 3 + round * 2; fd++) ids[fd] = event_id(open_event(&attr, 0, -1, -1));
    check_measures(3);
    for (int fd = 3; fd < 3 + round * 2; fd++) {
      CHECK_EQ(event_id(fd), ids[fd]);
      CHECK_EQ(read_directly(fd), 0);
    }
    CHECK_EQ(perf_mappings(), 2);
  }
}

TEST(pagefault_stale_copy_touches_no_descriptor) {
  char *memory = fresh_pages(9);
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH), copy = ctx, late_copy = ctx;
  memory = write_pages(memory, 4);
  end_pagefault_counter(&ctx);
  struct page_fault_ctx next = start_pagefault_counter(BOTH);
  CHECK_FAULTS(end_pagefault_counter(&copy), 4, 0);
  CHECK_EQ(copy.soft_fd, -1);
  write_pages(memory, 5);
  CHECK_FAULTS(end_pagefault_counter(&next), 5, 0);
  CHECK_FAULTS(get_pagefault_counter(&late_copy), 0, 0);
  CHECK_EQ(late_copy.failed, 1);
  CHECK_EQ(errno, ESTALE);
  CHECK_ERROR("copy of one that has ended");
}

TEST(pagefault_pausing_one_context_affects_no_other) {
  need_perf_events();
  char *memory = fresh_pages(7);
  struct page_fault_ctx outer = start_pagefault_counter(BOTH), inner = start_pagefault_counter(BOTH);
  memory = write_pages(memory, 3);
  CHECK_EQ(ioctl(inner.soft_fd, PERF_EVENT_IOC_DISABLE, 0), 0);
  CHECK_EQ(ioctl(inner.hard_fd, PERF_EVENT_IOC_DISABLE, 0), 0);
  write_pages(memory, 4);
  CHECK_FAULTS(end_pagefault_counter(&inner), 3, 0);
  CHECK_FAULTS(get_pagefault_counter(&outer), 7, 0);
  check_measures(5);
}

TEST(pagefault_counts_after_the_host_disabled_all_events) {
  for (int round = 0; round < 3; round++) {
    check_measures(2);
    REQUIRE(prctl(PR_TASK_PERF_EVENTS_DISABLE) == 0);
  }
  start_pagefault_counter(BOTH);
  REQUIRE(prctl(PR_TASK_PERF_EVENTS_DISABLE) == 0);
  check_measures(2);
}

TEST(pagefault_samplers_leave_a_tight_descriptor_limit_to_the_counters) {
  need_perf_events();
  int used = open_descriptors();
  set_limit(RLIMIT_NOFILE, used + 4, used + 4);
  struct page_fault_ctx outer = start_pagefault_counter(BOTH);
  CHECK_EQ(outer.failed, 0);
  check_measures(5);
}

TEST(pagefault_recovers_from_a_shortage_of_descriptors) {
  need_perf_events();
  set_limit(RLIMIT_NOFILE, open_descriptors() + 2, 1024);
  errno = 0;
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  CHECK(!ctx.failed);
  CHECK_EQ(errno, 0);
  CHECK(!*perfcore_last_error());
  for (int read = 0; read < 100; read++) get_pagefault_counter(&ctx);
  end_pagefault_counter(&ctx);
  set_limit(RLIMIT_NOFILE, 1024, 1024);
  check_measures(5);
  CHECK_EQ(perf_mappings(), 2);
}

static void check_child_is_separate(pid_t (*make_child)(void), int idle_are_closed) {
  int before = open_descriptors();
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  check_measures(1);
  pid_t child = make_child();
  if (child == 0) {
    prefault_program();
    struct page_fault_ctx copy = ctx;
    CHECK_FAULTS(end_pagefault_counter(&ctx), 0, 0);
    CHECK_EQ(ctx.failed, 1);
    CHECK_EQ(errno, ESTALE);
    CHECK_EQ(ctx.soft_fd, -1);
    CHECK_ERROR("fork");
    if (idle_are_closed) CHECK_EQ(open_descriptors(), before);
    struct page_fault_ctx own = start_pagefault_counter(BOTH);
    get_pagefault_counter(&copy);
    CHECK_EQ(copy.failed, 1);
    check_measures(6);
    end_pagefault_counter(&own);
    _exit(own.failed);
  }
  check_child(child);
  prefault_program();
  char *memory = fresh_pages(11);
  size_t so_far = get_pagefault_counter(&ctx).soft_fault_count;
  write_pages(memory, 11);
  CHECK_FAULTS(end_pagefault_counter(&ctx), so_far + 11, 0);
}

static pid_t fork_without_handlers(void) { return (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }

TEST(pagefault_forked_child_cannot_stop_the_parent) { check_child_is_separate(fork, 1); }
TEST(pagefault_cloned_child_cannot_stop_the_parent) { check_child_is_separate(fork_without_handlers, 0); }
