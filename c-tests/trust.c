/* The library as a guest: every feature, in a process that gives it a hard time. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "exercise.h"
#include "recorder.h"

static void *exercise_all(void *unused) {
  prefault_stack();
  for (int feature = 0; feature < FEATURES; feature++) CHECK_EQ(exercise(feature), 0);
  return unused;
}

TEST(trust_leaves_no_trace) {
  need_perf_events();
  struct rlimit limits[2];
  struct stat printed;
  struct sigaction actions[NSIG] = {0}, now = {0};
  for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &actions[number]);
  FILE *capture = fopen(scratch_path("printed"), "w");
  int before = open_descriptors(), out = dup(1);
  getrlimit(RLIMIT_NOFILE, &limits[0]);
  dup2(fileno(capture), 1), dup2(fileno(capture), 2);
  join(spawn(exercise_all, NULL));
  dup2(out, 1), dup2(out, 2), close(out);
  CHECK(stat(scratch_path("printed"), &printed) == 0);
  CHECK_EQ(printed.st_size, 0);
  CHECK(unlink(scratch_path("printed")) == 0);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
  AWAIT(thread_count() == 1);
  getrlimit(RLIMIT_NOFILE, &limits[1]);
  CHECK_EQ(limits[1].rlim_cur, limits[0].rlim_cur);
  for (int number = 1; number < NSIG; number++)
    CHECK(sigaction(number, NULL, &now) != 0 || now.sa_handler == actions[number].sa_handler);
  check_no_leak();
}

static void ignore(int number) { (void)number; }

static void interrupt_often(long interval_ns) {
  timer_t timer;
  REQUIRE(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
  REQUIRE(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer) == 0);
  REQUIRE(timer_settime(timer, 0, &(struct itimerspec){{0, interval_ns}, {0, interval_ns}}, NULL) == 0);
}

TEST(trust_survives_interrupted_calls) {
  need_perf_events();
  interrupt_often(2000000 / repeats(20));
  exercise_all(NULL);
}

TEST(trust_works_under_mlockall) {
  need_perf_events();
  if (geteuid() != 0 || mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0) skip("locking all memory needs root");
  exercise_all(NULL);
}

/* Failing each system call in turn */

static _Atomic int listener = -1, countdown, was_failed;
/* Descriptors that have answered PERF_EVENT_IOC_ID, and one that then did not. */
static char is_identified[1 << 16];
static _Atomic int doubted = -1, was_doubted;
static struct seccomp_data failed_unmap;

/* The calls that the library must be able to do without. libc's own allocator is not ours to test. */
static int may_fail(const struct seccomp_data *call) {
  switch (call->nr) {
    case SYS_mmap:
      return call->args[3] & (MAP_POPULATE | MAP_STACK) || (int)call->args[4] >= 0;
    /* The sanitizer's allocator aborts. */
    case SYS_munmap:
      return !IS_SANITIZED;
    case SYS_madvise:
      return call->args[2] == MADV_WIPEONFORK || (call->args[2] == MADV_DONTNEED && call->args[1] == page_size);
    /* Ringing an eventfd cannot fail. */
    case SYS_write:
      return call->args[2] != 8;
    case SYS_clock_gettime:
      return (int)call->args[0] < 0;
    case SYS_perf_event_open:
    case SYS_read:
    case SYS_openat:
    case SYS_getdents64:
    case SYS_lseek:
    case SYS_fcntl:
    case SYS_prlimit64:
    case SYS_getrusage:
    case SYS_prctl:
    case SYS_epoll_create1:
    case SYS_epoll_ctl:
    case SYS_epoll_pwait:
    case SYS_eventfd2:
    case SYS_timerfd_create:
    case SYS_timerfd_settime:
    case SYS_timerfd_gettime:
    case SYS_clone:
    case SYS_clone3:
    case SYS_sched_setaffinity:
    case SYS_sched_setscheduler:
    case SYS_statx:
    case SYS_fdatasync:
    case SYS_renameat:
    case SYS_clock_getres:
    case SYS_ppoll:
    case SYS_ioctl:
    case SYS_close:
    case SYS_munlock:
    case SYS_newfstatat:
    case SYS_readlinkat:
#ifdef SYS_rename
    case SYS_rename:
    case SYS_readlink:
#endif
      return 1;
    default:
      return 0;
  }
}

/* Checks a call that releases or identifies something, and returns its error if it is to fail. */
static int follow(const struct seccomp_data *call, int fails) {
  int fd = (int)call->args[0];
  if (call->nr == SYS_close && fd != -1) {
    /* Neither a second try, nor one that may be the host's by now. */
    CHECK(fcntl(fd, F_GETFD) >= 0);
    CHECK(fd != doubted);
    is_identified[(uint16_t)fd] = 0;
    /* Linux frees the descriptor even when it reports an error. */
    if (fails) return close(fd), EINTR;
  }
  if (call->nr == SYS_ioctl && (unsigned)call->args[1] == (unsigned)PERF_EVENT_IOC_ID) {
    if (fd == doubted) doubted = -1;
    if (fails && is_identified[(uint16_t)fd]) doubted = fd;
    was_doubted |= doubted >= 0;
    is_identified[(uint16_t)fd] |= !fails && fcntl(fd, F_GETFD) >= 0;
  }
  /* A counter that has been moved above the soft limit gave its id under its old number. */
  if (call->nr == SYS_fcntl && call->args[1] == F_SETSIG) is_identified[(uint16_t)fd] = 1;
  if (call->nr == SYS_munmap && fails) failed_unmap = *call;
  return fails ? ENOMEM : 0;
}

static void *supervise(void *unused) {
  while (listener < 0) sched_yield();
  for (;;) {
    struct seccomp_notif request = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) continue;
    int fails = may_fail(&request.data) && --countdown == 0;
    was_failed |= fails;
    struct seccomp_notif_resp reply = {.id = request.id,
                                       .error = -follow(&request.data, fails),
                                       .flags = fails ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
  }
  return unused;
}

/* Only what could not be released is left: one mapping, or a few descriptors in doubt. */
static void check_leftovers(int descriptors) {
  if (failed_unmap.nr) REQUIRE(munmap((void *)failed_unmap.args[0], failed_unmap.args[1]) == 0);
  CHECK_RANGE(open_descriptors() - descriptors, doubted >= 0, was_doubted ? 4 : 0);
  CHECK_EQ(perf_mappings(), 0);
}

static void *exercise_supervised(void *feature) {
  struct sock_filter code[] = {BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)};
  prefault_stack();
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  int fd = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                        &(struct sock_fprog){1, code});
  if (fd < 0) skip("no seccomp notifications");
  listener = fd;
  CHECK(exercise((int)(intptr_t)feature) == 0 || was_failed);
  countdown = -1;
  return NULL;
}

TEST(trust_survives_the_failure_of_each_system_call) {
  need_perf_events();
  if (repeats(10) < 10) skip("too slow under emulation");
  /* Each leak check takes a while. */
  enum { RAN_OUT = 3, STRIDE = IS_SANITIZED ? 5 : 1 };
  for (int feature = 0; feature < FEATURES; feature++) {
    int point = 0, status = 0;
    while (status == 0) {
      pid_t child = fork();
      countdown = point += STRIDE;
      if (child == 0) {
        int before = open_descriptors();
        spawn(supervise, NULL);
        join(spawn(exercise_supervised, (void *)(intptr_t)feature));
        AWAIT(thread_count() == 2);
        check_leftovers(before + 1);
        if (!was_doubted) check_no_leak();
        _exit(was_failed ? 0 : RAN_OUT);
      }
      REQUIRE(waitpid(child, &status, 0) == child);
    }
    if (status == 77 << 8) _exit(77);
    if (status != RAN_OUT << 8) printf("%s, with system call number %d failing\n", feature_names[feature], point);
    CHECK(status == RAN_OUT << 8);
    CHECK(point > 5);
  }
}

/* Everything at once, for PERFCORE_SOAK_SECONDS */

static _Atomic int is_over;
static _Atomic long rounds, refusals;

static void *exercise_one(void *feature) {
  prefault_stack();
  if (exercise((int)(intptr_t)feature) != 0) {
    CHECK_ERROR("again");
    refusals++;
  }
  return NULL;
}

static void count_details(void *samples, const struct perfcore_sample *sample) {
  *(long *)samples += sample->details->registers && sample->details->group_values_len == 2;
}

/* The calls that `exercise` leaves out, as failing each of their system calls would take too long. */
static void *exercise_further_calls(void *unused) {
  enum { PAGES = 16 };
  char *memory = fresh_pages(PAGES), text[4096], path[64];
  perfcore_guard *guard;
  perfcore_regions *regions;
  struct perfcore_guard_opts opts = {.size = sizeof opts, .flags = PERFCORE_GUARD_REALTIME | PERFCORE_GUARD_CALLCHAINS};
  CHECK_EQ(perfcore_guard_open(&opts, &guard), 0);
  CHECK_EQ(perfcore_regions_open("task-clock,minor-faults,cs", &regions), 0);
  CHECK_EQ(perfcore_regions_add_metric(regions, "each", "task-clock / calls"), 0);
  /* Often enough to get the descriptors for nesting. */
  for (int round = 0; round < 40; round++) {
    struct page_fault_ctx outer = start_pagefault_counter(BOTH), inner = start_pagefault_counter(BOTH);
    discard_pages(memory, PAGES);
    perfcore_region_enter(regions, "block"), perfcore_guard_enter(guard);
    write_pages(memory, PAGES);
    if (round == 0) sleep_ms(1);
    CHECK(perfcore_guard_leave(guard) >= (uint64_t)(PAGES - kernel_slack));
    CHECK_EQ(perfcore_region_leave(regions), 0);
    CHECK(end_pagefault_counter(&inner).soft_fault_count >= (size_t)(PAGES - kernel_slack));
    end_pagefault_counter(&outer);
  }
  CHECK(perfcore_guard_report(guard, text, sizeof text) > 0);
  CHECK(perfcore_regions_report(regions, PERFCORE_FORMAT_PROMETHEUS, text, sizeof text) > 0);
  perfcore_guard_close(guard), perfcore_regions_close(regions);

  long samples = 0;
  perfcore_session *session;
  struct perfcore_listener counter = {.size = sizeof counter, .user = &samples, .on_sample = count_details};
  uint32_t details = PERFCORE_SESSION_REGISTERS | PERFCORE_SESSION_GROUP_VALUES;
  CHECK_EQ(perfcore_session_open(SPEC("minor-faults,task-clock"), 1, OPTS(.flags = details), &counter, &session), 0);
  CHECK_EQ(perfcore_session_attach(session), 0);
  discard_pages(memory, PAGES), write_pages(memory, PAGES);
  perfcore_session_close(session);
  CHECK(samples >= PAGES - kernel_slack);

  perfcore_profile *profile;
  snprintf(path, sizeof path, "/var/tmp/perfcore-%d.pb.gz", gettid());
  if (perfcore_profile_open(NULL, NULL, &profile) == 0) {
    discard_pages(memory, PAGES);
    CHECK_EQ(perfcore_prefault(memory, PAGES * page_size, 0), 0);
    CHECK_EQ(perfcore_profile_write(profile, path), 0);
    perfcore_profile_close(profile);
    CHECK_EQ(unlink(path), 0);
  } else {
    CHECK_ERROR("again");
  }
  munmap(memory, PAGES * page_size);
  return unused;
}

static void *churn(void *first) {
  for (intptr_t turn = (intptr_t)first; !is_over; turn++, rounds++) {
    join(spawn(exercise_one, (void *)(turn % FEATURES)));
    if (turn % FEATURES == 0) join(spawn(exercise_further_calls, NULL));
    if (turn % 5 != 0) continue;
    pid_t child = fork();
    if (child == 0) _exit(exercise(turn % 2 ? 0 : 7) || exercise(5));
    int status;
    while (waitpid(child, &status, 0) != child) continue;
    CHECK_EQ(status, 0);
  }
  return NULL;
}

/* A second copy of the library comes and goes. */
static void *load_and_unload(void *path) {
  void *(*open_library)(const char *, int) = dlsym(RTLD_DEFAULT, "dlopen");
  while (path && !is_over) {
    void *library = open_library(path, RTLD_NOW | RTLD_LOCAL);
    int64_t (*offset)(int) = dlsym(library, "perfcore_clock_offset");
    CHECK(library);
    CHECK(offset(CLOCK_MONOTONIC) != INT64_MIN);
    CHECK_EQ(dlclose(library), 0);
    sleep_ms(20);
  }
  return NULL;
}

TEST(trust_soak) {
  need_perf_events();
  if (!getenv("PERFCORE_SOAK_SECONDS")) skip("scripts/soak runs it");
  int seconds = atoi(getenv("PERFCORE_SOAK_SECONDS")), descriptors = open_descriptors();
  size_t heap[2];
  kernel_slack = 2;
  alarm(2 * seconds + 120);
  interrupt_often(500000);
  sigset_t storm;
  sigemptyset(&storm), sigaddset(&storm, SIGUSR1);
  for (int half = 0; half < 2; half++) {
    is_over = 0;
    pthread_sigmask(SIG_UNBLOCK, &storm, NULL);
    pthread_t threads[] = {spawn(churn, (void *)0), spawn(churn, (void *)3), spawn(churn, (void *)6),
                           spawn(load_and_unload, getenv("PERFCORE_SOAK_LIBRARY"))};
    pthread_sigmask(SIG_BLOCK, &storm, NULL);
    sleep_ms(seconds * 500);
    is_over = 1;
    for (int index = 0; index < 4; index++) join(threads[index]);
    AWAIT(thread_count() == 1);
    heap[half] = anonymous_bytes();
    printf("%ld rounds, %ld refused with EAGAIN, %zu KiB of anonymous memory\n", (long)rounds, (long)refusals,
           heap[half] / 1024);
    CHECK_EQ(open_descriptors(), descriptors);
    CHECK_EQ(perf_mappings(), 0);
  }
  CHECK(heap[1] < heap[0] + (1 << 20));
}
