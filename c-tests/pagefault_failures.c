/* Every failure is reported, and only a denial falls back to rusage. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "harness.h"

static void check_failed(struct page_fault_ctx *ctx, int error, const char *cause) {
  CHECK_EQ(errno, error);
  CHECK_EQ(ctx->failed, 1);
  CHECK_EQ(ctx->soft_fd, -1);
  CHECK_EQ(ctx->hard_fd, -1);
  errno = 0;
  CHECK_FAULTS(end_pagefault_counter(ctx), 0, 0);
  CHECK_EQ(errno, error);
  CHECK_ERROR(cause);
  CHECK_EQ(perfcore_pagefault_source(ctx), PERFCORE_SOURCE_NONE);
}

static void check_start_fails(int flags, int error, const char *cause) {
  int before = open_descriptors();
  struct page_fault_ctx ctx = start_pagefault_counter(flags);
  check_failed(&ctx, error, cause);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

TEST(pagefault_flags_need_a_known_bit) {
  check_start_fails(0, EINVAL, "MEASURE_SOFT_FAULTS");
  check_start_fails(4, EINVAL, "MEASURE_SOFT_FAULTS");
  CHECK_EQ(start_pagefault_counter(4 | SOFT).failed, 0);
}

TEST(pagefault_null_zeroed_and_random_contexts_are_harmless) {
  CHECK_FAULTS(get_pagefault_counter(NULL), 0, 0);
  CHECK_FAULTS(end_pagefault_counter(NULL), 0, 0);
  CHECK_EQ(errno, EINVAL);
  CHECK_ERROR("NULL");
  CHECK_EQ(perfcore_pagefault_source(NULL), PERFCORE_SOURCE_NONE);
  struct page_fault_ctx ctx = {0}, live = start_pagefault_counter(BOTH);
  CHECK_FAULTS(end_pagefault_counter(&ctx), 0, 0);
  int before = open_descriptors();
  unsigned seed = 1;
  for (int round = 0; round < 2000; round++) {
    for (size_t byte = 0; byte < sizeof ctx; byte++) ((char *)&ctx)[byte] = (char)(rand_r(&seed) >> 8);
    (round % 2 ? get_pagefault_counter : end_pagefault_counter)(&ctx);
  }
  CHECK_EQ(open_descriptors(), before);
  end_pagefault_counter(&live);
  CHECK_EQ(live.failed, 0);
}

TEST(pagefault_failed_second_open_leaves_nothing) {
  need_perf_events();
  int room_for_one = open_descriptors() + 1;
  set_limit(RLIMIT_NOFILE, room_for_one, room_for_one);
  check_start_fails(BOTH, EMFILE, "RLIMIT_NOFILE");
}

TEST(pagefault_failed_enable_is_noticed) {
  need_perf_events();
  deny_ioctl(PERF_EVENT_IOC_ENABLE, EIO);
  check_start_fails(BOTH, EIO, "start the page-fault counters");
}

TEST(pagefault_failed_reset_is_noticed) {
  need_perf_events();
  deny_ioctl(PERF_EVENT_IOC_RESET, EIO);
  check_start_fails(HARD, EIO, "start the page-fault counters");
}

TEST(pagefault_failed_read_is_noticed) {
  need_perf_events();
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  int hard_fd = ctx.hard_fd;
  close(ctx.soft_fd);
  write_pages(fresh_pages(1), 1);
  CHECK_FAULTS(get_pagefault_counter(&ctx), 0, 0);
  check_failed(&ctx, EBADF, "closed");
  CHECK_EQ(fcntl(hard_fd, F_GETFD), -1);
}

TEST(pagefault_end_does_not_read_a_replaced_descriptor) {
  need_perf_events();
  int ends[2];
  char data[16] = "";
  /* With room above the soft limit, the descriptor would be out of the host's reach. */
  set_limit(RLIMIT_NOFILE, 1024, 1024);
  struct page_fault_ctx ctx = start_pagefault_counter(SOFT);
  int fd = ctx.soft_fd;
  REQUIRE(pipe(ends) == 0 && write(ends[1], data, 8) == 8 && dup2(ends[0], fd) == fd);
  write_pages(fresh_pages(1), 1);
  end_pagefault_counter(&ctx);
  check_failed(&ctx, EBADF, "replaced");
  close(ends[1]);
  CHECK_EQ(read(fd, data, sizeof data), 8);
}

TEST(pagefault_falls_back_only_on_denial) {
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  CHECK_EQ(perfcore_pagefault_source(&ctx),
           perf_events_allowed() ? PERFCORE_SOURCE_PERF_EVENTS : PERFCORE_SOURCE_RUSAGE);
  const int errors[] = {EPERM, EACCES, ENOSYS, ENOMEM, EINVAL};
  for (int index = 0; index < 5; index++) {
    deny_perf_events(errors[index]);
    char *memory = fresh_pages(5);
    ctx = start_pagefault_counter(BOTH);
    write_pages(memory, 5);
    CHECK_EQ(ctx.soft_fd, -1);
    CHECK_EQ(ctx.hard_fd, -1);
    CHECK_FAULTS(end_pagefault_counter(&ctx), index < 3 ? 5 : 0, 0);
    CHECK_EQ(perfcore_pagefault_source(&ctx), index < 3 ? PERFCORE_SOURCE_RUSAGE : PERFCORE_SOURCE_NONE);
  }
}

TEST(pagefault_environment_forbids_the_fallback) {
  deny_perf_events(EPERM);
  for (const char *const *value = (const char *const[]){"1", " Yes ", "TRUE", NULL}; *value; value++) {
    setenv("PERFCORE_NO_FALLBACK", *value, 1);
    check_start_fails(BOTH, EPERM, "seccomp");
  }
  for (const char *const *value = (const char *const[]){"", "0", " False ", "OFF", NULL}; *value; value++) {
    setenv("PERFCORE_NO_FALLBACK", *value, 1);
    CHECK_EQ(start_pagefault_counter(BOTH).failed, 0);
  }
}

TEST(pagefault_denial_names_the_paranoid_level) {
  drop_privileges();
  if (perf_events_allowed() || errno != EACCES || paranoid_level() < 3)
    skip("the paranoid level does not deny perf events");
  setenv("PERFCORE_NO_FALLBACK", "1", 1);
  check_start_fails(BOTH, EACCES, "sysctl kernel.perf_event_paranoid=2");
  CHECK_ERROR("CAP_SYS_ADMIN");
}
