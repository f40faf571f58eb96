/* The rules for a guest in someone else's process, held against every kind of handle. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "counting.h"
#include "exercise.h"
#include "handles.h"
#include "recorder.h"

enum { MOST_DESCRIPTORS = 4096 };
static struct handles handles;

TEST(guest_prints_nothing_when_it_fails) {
  int capture = memfd_create("printed", 0), out = dup(1), failures = 0;
  setenv("PERFCORE_NO_FALLBACK", "1", 1);
  deny_perf_events(EPERM);
  dup2(capture, 1), dup2(capture, 2);
  for (int feature = 0; feature < FEATURES; feature++) failures += exercise(feature);
  fflush(NULL);
  dup2(out, 1), dup2(out, 2);
  CHECK_EQ(lseek(capture, 0, SEEK_END), 0);
  CHECK_EQ(failures, FEATURES);
}

struct settings {
  struct rlimit limits[RLIMIT_NLIMITS];
  void (*handlers[NSIG])(int);
  sigset_t blocked;
  cpu_set_t cpus;
  stack_t signal_stack;
  int policy;
};

static void get_settings(struct settings *settings) {
  struct sigaction action;
  memset(settings, 0, sizeof *settings);
  for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) getrlimit(resource, &settings->limits[resource]);
  for (int number = 1; number < NSIG; number++)
    if (sigaction(number, NULL, &action) == 0) settings->handlers[number] = action.sa_handler;
  pthread_sigmask(SIG_BLOCK, NULL, &settings->blocked);
  sched_getaffinity(0, sizeof settings->cpus, &settings->cpus);
  sigaltstack(NULL, &settings->signal_stack);
  settings->policy = sched_getscheduler(0);
}

TEST(guest_changes_no_handler_mask_limit_or_affinity_while_it_measures) {
  struct settings before, during;
  pin_to_cpu(nth_cpu(0));
  /* So low that the session and the profile have to raise it. */
  set_limit(RLIMIT_NOFILE, 32, 4096);
  get_settings(&before);
  struct page_fault_ctx ctx = start_pagefault_counter(BOTH);
  open_handles(&handles, ALL_HANDLES);
  CHECK(!ctx.failed);
  CHECK_EQ(perfcore_session_start(handles.session), 0);
  CHECK(perfcore_clock_offset(CLOCK_MONOTONIC) != INT64_MIN);
  get_settings(&during);
  CHECK(memcmp(&before, &during, sizeof before) == 0);
}

TEST(guest_starts_no_thread_unless_asked) {
  deny_syscall(SYS_clone, EPERM), deny_syscall(SYS_clone3, EPERM);
  open_handles(&handles, ALL_HANDLES & ~PROFILE);
  CHECK(perfcore_session_drain(handles.session) >= 0);
  CHECK_EQ(perfcore_session_stop(handles.session), 0);
  CHECK(perfcore_diagnose(NULL, 0) > 0);
  CHECK(perfcore_list_events(NULL, 0) > 0);
  for (int feature = 0; feature < FEATURES; feature++) {
    name_case("%s", feature_names[feature]);
    CHECK_EQ(exercise(feature),
             !strcmp(feature_names[feature], "session") || !strcmp(feature_names[feature], "profile"));
  }
}

static const char *status_of(pid_t tid, const char *key) {
  static char text[8192];
  char path[64];
  snprintf(path, sizeof path, "/proc/self/task/%d/status", tid);
  int file = open(path, O_RDONLY);
  ssize_t length = read(file, text, sizeof text - 1);
  REQUIRE(length > 0 && close(file) == 0);
  text[length] = 0;
  CHECK_CONTAINS(text, key);
  return strstr(text, key) + strlen(key);
}

static void become_pinned_and_urgent(void) {
  pin_to_cpu(nth_cpu(0));
  if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) != 0)
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

static void check_other_threads_keep_out_of_the_way(int expected) {
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *entry; (entry = readdir(tasks));) {
    pid_t tid = atoi(entry->d_name);
    if (tid == 0 || tid == gettid()) continue;
    AWAIT(strncmp(status_of(tid, "Name:\t"), "perfcore-", 9) == 0);
    uint64_t blocked = strtoull(status_of(tid, "SigBlk:\t"), NULL, 16);
    /* libc keeps those between 31 and SIGRTMIN for itself. */
    for (int number = 1; number <= SIGRTMAX; number++)
      CHECK(blocked >> (number - 1) & 1 || number == SIGKILL || number == SIGSTOP ||
            (number > 31 && number < SIGRTMIN));
    cpu_set_t cpus;
    CHECK_EQ(sched_getscheduler(tid), SCHED_OTHER);
    CHECK(sched_getaffinity(tid, sizeof cpus, &cpus) == 0);
    CHECK(CPU_COUNT(&cpus) >= cpu_count());
    expected--;
  }
  closedir(tasks);
  CHECK_EQ(expected, 0);
}

TEST(guest_threads_of_sessions_and_profiles_keep_out_of_the_way) {
  become_pinned_and_urgent();
  open_handles(&handles, SESSION | PROFILE);
  CHECK_EQ(perfcore_session_start(handles.session), 0);
  check_other_threads_keep_out_of_the_way(2);
}

TEST(guest_thread_for_powercap_keeps_out_of_the_way) {
  hide_directory("/sys/bus/event_source/devices");
  hide_directory("/sys/class");
  put_file("/sys/bus/event_source/devices/power/type", "1\n");
  put_file("/sys/bus/event_source/devices/power/format/event", "config:0-7\n");
  put_file("/sys/bus/event_source/devices/power/events/energy-pkg", "event=0x00\n");
  put_file("/sys/class/powercap/intel-rapl:0/name", "package-0\n");
  put_file("/sys/class/powercap/intel-rapl:0/max_energy_range_uj", "1000\n");
  put_file("/sys/class/powercap/intel-rapl:0/energy_uj", "0\n");
  deny_perf_events(EPERM);
  become_pinned_and_urgent();
  CHECK_EQ(perfcore_series_open("energy-pkg", 100000000, SCOPE(CPUS), &handles.series), 0);
  check_other_threads_keep_out_of_the_way(1);
  close_handles(&handles);
  AWAIT(thread_count() == 1);
}

TEST(guest_descriptors_are_all_close_on_exec) {
  int found = 0;
  open_handles(&handles, ALL_HANDLES);
  CHECK(!start_pagefault_counter(BOTH).failed);
  CHECK(perfcore_region_enter(handles.regions, "a") == 0);
  CHECK_EQ(perfcore_session_start(handles.session), 0);
  CHECK(perfcore_guard_report(handles.guard, NULL, 0) > 0);
  CHECK(perfcore_profile_write(handles.profile, scratch_path("a.txt")) == 0);
  CHECK(unlink(scratch_path("a.txt")) == 0);
  for (int fd = 3; fd < MOST_DESCRIPTORS; fd++) {
    int flags = fcntl(fd, F_GETFD);
    CHECK(flags != 0);
    found += flags == FD_CLOEXEC;
  }
  CHECK(found > 20);
}

/* An event, or what waits for events. Files are open only for a moment, on a profile's thread. */
static int is_kept(int fd) {
  char path[32], target[16] = "";
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  return fcntl(fd, F_GETFD) >= 0 && readlink(path, target, sizeof target - 1) > 0 && strstr(target, "anon_inode:");
}

/* Gives each of the library's descriptor numbers to `file`, and returns how many that was. */
static int replace_descriptors(int file) {
  int replaced = 0;
  for (int fd = 3; fd < MOST_DESCRIPTORS; fd++)
    if (is_kept(fd)) replaced += dup2(file, fd) == fd;
  CHECK(replaced > 0);
  return replaced;
}

static int host_file(void) {
  int file = memfd_create("the host's", 0);
  REQUIRE(ftruncate(file, 4096) == 0);
  return file;
}

TEST(guest_leaves_alone_descriptors_that_replaced_its_own) {
  for (int kind = 1; kind <= PROFILE; kind <<= 1) {
    name_case("handle %d", kind);
    int file = host_file(), count = open_descriptors();
    open_handles(&handles, kind);
    if (handles.counters) CHECK_EQ(perfcore_counters_start(handles.counters), 0);
    if (handles.regions) CHECK_EQ(perfcore_region_enter(handles.regions, "a"), 0);
    count += replace_descriptors(file);
    close_handles(&handles);
    /* A profile's thread can no longer be joined, and takes a moment to end. */
    AWAIT(open_descriptors() == count);
    /* A read or a write would have moved it. */
    CHECK_EQ(lseek(file, 0, SEEK_CUR), 0);
    for (int fd = 3; fd < MOST_DESCRIPTORS; fd++) close(fd);
  }
}

static void *wait_forever(void *unused) { return pause(), unused; }

TEST(guest_counters_of_a_process_leave_the_host_its_descriptors) {
  need_perf_events();
  for (int index = 0; index < 100; index++) spawn(wait_forever, NULL);
  set_limit(RLIMIT_NOFILE, 64, 1024);
  perfcore_counters *counters = start_counters("minor-faults,task-clock", SCOPE(PROCESS));
  for (int index = 0; index < 32; index++) CHECK_RANGE(dup(1), 3, 63);
  perfcore_counters_close(counters);
  set_limit(RLIMIT_NOFILE, 128, 128);
  check_open_fails("minor-faults,task-clock", SCOPE(PROCESS), EMFILE, "ulimit -Hn");
}

static void check_each_handle_counts(size_t pages) {
  char *memory = fresh_pages(3 * pages);
  struct perfcore_region_stats region = {.size = sizeof region};
  uint64_t time_ns;
  perfcore_guard_enter(handles.guard), perfcore_guard_enter(handles.guard);
  memory = write_pages(memory, pages);
  CHECK_EQ(perfcore_guard_leave(handles.guard), pages);
  CHECK_EQ(perfcore_guard_leave(handles.guard), pages);

  CHECK_EQ(perfcore_region_enter(handles.regions, "later"), 0);
  memory = write_pages(memory, pages);
  CHECK_EQ(perfcore_region_leave(handles.regions), 0);
  CHECK(perfcore_regions_get(handles.regions, "later", 0, &region) == 0);
  CHECK_EQ(region.total, pages);

  CHECK_EQ(perfcore_counters_start(handles.counters), 0);
  write_pages(memory, pages);
  CHECK_EQ(perfcore_counters_stop(handles.counters), 0);
  read_values(handles.counters);
  CHECK_EQ(values[0].raw, pages);

  pages *= 3;
  /* These also see the test's own faults since the fork. */
  read_values(handles.process_counters);
  CHECK(values[0].raw >= pages);
  CHECK(perfcore_session_drain(handles.session) >= (int)pages);
  for (values[0].raw = 0; values[0].raw < pages; spin_ms(1))
    CHECK(perfcore_series_next(handles.series, 0, &time_ns, values, 1) >= 0);
  CHECK_EQ(perfcore_profile_write(handles.profile, scratch_path("a.folded")), 0);
  CHECK_EQ(weight_of(take_file(scratch_path("a.folded")), ";write_pages ", ""), pages);
}

TEST(guest_child_cannot_stop_any_of_the_parents_handles) {
  int before = open_descriptors();
  open_handles(&handles, ALL_HANDLES);
  CHECK_EQ(perfcore_counters_start(handles.counters), 0);
  CHECK_EQ(perfcore_counters_start(handles.process_counters), 0);
  CHECK(perfcore_region_enter(handles.regions, "earlier") == 0);
  CHECK_EQ(perfcore_region_leave(handles.regions), 0);
  pid_t child = fork();
  if (child == 0) {
    perfcore_counters_stop(handles.counters), perfcore_counters_stop(handles.process_counters);
    perfcore_session_detach(handles.session), perfcore_profile_stop(handles.profile);
    close_handles(&handles);
    _exit(0);
  }
  check_child(child);
  prefault_stack();
  check_each_handle_counts(20);
  close_handles(&handles);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static void *exit_in_the_middle(void *memory) {
  open_handles(&handles, ALL_HANDLES);
  CHECK_EQ(perfcore_session_start(handles.session), 0);
  CHECK(perfcore_region_enter(handles.regions, "unfinished") == 0);
  perfcore_guard_enter(handles.guard);
  CHECK_EQ(perfcore_counters_start(handles.counters), 0);
  return write_pages(memory, 500);
}

TEST(guest_handles_outlive_the_thread_that_opened_them) {
  int before = open_descriptors();
  struct perfcore_region_stats region = {.size = sizeof region};
  join(spawn(exit_in_the_middle, fresh_pages(500)));
  read_values(handles.counters);
  /* The exit takes a few faults of its own. */
  CHECK_RANGE(values[0].raw, 500, 550);
  CHECK_EQ(perfcore_regions_get(handles.regions, "unfinished", 0, &region), -ENOENT);
  CHECK_EQ(perfcore_session_stop(handles.session), 0);
  CHECK_EQ(perfcore_profile_stop(handles.profile), 0);
  close_handles(&handles);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
  AWAIT(thread_count() == 1);
  check_no_leak();
}

#define LOADED(name) ((__typeof__(name) *)dlsym(library, #name))

static void *use_regions_and_unload(void *library) {
  perfcore_regions *regions;
  CHECK(LOADED(perfcore_regions_open)("minor-faults", &regions) == 0);
  CHECK(LOADED(perfcore_region_enter)(regions, "a") == 0);
  LOADED(perfcore_regions_close)(regions);
  CHECK_EQ(dlclose(library), 0);
  return NULL;
}

TEST(guest_thread_exit_and_fork_survive_unloading_after_regions) {
  /* Naming dlopen would make the static link warn. */
  void *(*open_library)(const char *, int) = dlsym(RTLD_DEFAULT, "dlopen");
  Dl_info linked;
  if (!open_library || !dladdr(perfcore_version(), &linked)) skip("the library is linked statically");
  /* The linked one is never unloaded, and a copy can be. */
  int original = open(linked.dli_fname, O_RDONLY), copy = open(scratch_path("copy.so"), O_WRONLY | O_CREAT, 0700);
  if (original < 0) skip("this user cannot read the library");
  while (sendfile(copy, original, NULL, 1 << 30) > 0) continue;
  close(original), close(copy);
  void *library = open_library(scratch_path("copy.so"), RTLD_NOW | RTLD_LOCAL);
  unlink(scratch_path("copy.so"));
  if (!library) skip(dlerror());
  int before = open_descriptors();
  join(spawn(use_regions_and_unload, library));
  pid_t child = fork();
  if (child == 0) _exit(0);
  check_child(child);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static _Atomic int interruptions, has_returned;
static _Atomic pid_t waiter_tid;

static void count_interruption(int number) { (void)number, interruptions++; }

static void interrupt_while_it_waits(pthread_t thread) {
  for (int sent = 1; sent <= 5; sent++) {
    AWAIT(has_returned || (waiter_tid && *status_of(waiter_tid, "State:\t") == 'S'));
    CHECK(!has_returned);
    CHECK_EQ(pthread_kill(thread, SIGUSR1), 0);
    AWAIT(interruptions == sent);
  }
  CHECK(!has_returned);
}

static void *run_session(void *session) {
  waiter_tid = gettid();
  CHECK_EQ(perfcore_session_run(session), 0);
  has_returned = 1;
  return NULL;
}

TEST(guest_signal_does_not_end_a_run) {
  struct recorder *recorder = attach_recorder(3, ALL_FAULTS, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_interruption}, NULL);
  pthread_t thread = spawn(run_session, recorder->session);
  interrupt_while_it_waits(thread);
  write_pages(recorder->memory, 3);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  join(thread);
  check_each_once(recorder, 3);
  CHECK_EQ(recorder->stops, 1);
}

static void *wait_for_tick(void *series) {
  uint64_t time_ns;
  waiter_tid = gettid();
  CHECK_EQ(perfcore_series_next(series, -1, &time_ns, values, 1), 1);
  has_returned = 1;
  return NULL;
}

TEST(guest_signal_does_not_end_the_wait_for_a_tick) {
  need_perf_events();
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_interruption}, NULL);
  /* It ticks with this thread's CPU time, far more of it than sending the signals takes. */
  CHECK_EQ(perfcore_series_open("faults", 300000000, NULL, &handles.series), 0);
  pthread_t thread = spawn(wait_for_tick, handles.series);
  interrupt_while_it_waits(thread);
  while (!has_returned) spin_ms(10);
  join(thread);
  CHECK_EQ(values[0].samples, 1);
}

static void *exercise_while_cancelled(void *feature) {
  prefault_stack();
  pthread_cancel(pthread_self());
  int failed = exercise((int)(intptr_t)feature);
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
  CHECK_EQ(failed, 0);
  has_returned = 1;
  return NULL;
}

/* libc cancels a thread by unwinding it, which must not begin inside the library. */
TEST(guest_survives_a_pending_cancellation) {
  need_perf_events();
  int failures = 0, status;
  for (intptr_t feature = 0; feature < FEATURES; feature++) {
    pid_t child = fork();
    if (child == 0) {
      join(spawn(exercise_while_cancelled, (void *)feature));
      _exit(!has_returned);
    }
    REQUIRE(waitpid(child, &status, 0) == child);
    if (status != 0) printf("%s: wait status %#x\n", feature_names[feature], status), failures++;
  }
  CHECK_EQ(failures, 0);
}

TEST(guest_checks_the_descriptors_of_stopped_counters_before_a_start) {
  int file = host_file();
  need_perf_events();
  perfcore_counters *counters = start_counters("alignment-faults", NULL);
  CHECK_EQ(perfcore_counters_stop(counters), 0);
  replace_descriptors(file);
  int result = perfcore_counters_start(counters);
  CHECK_EQ(lseek(file, 0, SEEK_CUR), 0);
  CHECK_EQ(result, -EBADF);
}

TEST(guest_checks_a_fault_counter_that_was_started_quietly_before_reading_it) {
  int file = host_file();
  need_perf_events();
  char *memory = fresh_pages(1);
  /* With room above the soft limit, the descriptor would be out of the host's reach. */
  set_limit(RLIMIT_NOFILE, 1024, 1024);
  perfcore_counters *counters = start_counters("faults", NULL);
  CHECK_EQ(perfcore_counters_stop(counters), 0);
  replace_descriptors(file);
  int started = perfcore_counters_start(counters);
  write_pages(memory, 1);
  CHECK(started == -EBADF || perfcore_counters_stop(counters) == -EBADF);
  CHECK_EQ(lseek(file, 0, SEEK_CUR), 0);
}

TEST(guest_does_not_take_the_threads_of_another_pid_namespace_for_its_own) {
  need_perf_events();
  if (unshare(CLONE_NEWPID) != 0) skip("cannot make a PID namespace");
  pid_t child = fork();
  if (child == 0) {
    perfcore_counters *counters;
    struct perfcore_counters_opts opts = {.size = sizeof opts, .scope = PERFCORE_SCOPE_PROCESS};
    CHECK_EQ(perfcore_counters_open("faults", &opts, &counters), -ESRCH);
    CHECK_ERROR("another PID namespace");
    _exit(0);
  }
  check_child(child);
  /* Nothing can be forked now, as a leak check would. */
  _exit(0);
}
