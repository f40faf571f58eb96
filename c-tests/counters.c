/* Counters of software events. Most of these hold for the fallback too. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "counting.h"

static unsigned fault_flags(void) {
  return !perf_events_allowed() ? PERFCORE_VALUE_FROM_RUSAGE : kernel_events_allowed() ? 0 : PERFCORE_VALUE_USER_ONLY;
}

TEST(counters_count_from_zero_between_start_and_stop) {
  char *memory = fresh_pages(1000);
  unsigned flags = fault_flags();
  perfcore_counters *counters = open_counters(" Minor-Faults , {major-faults, FAULTS}, task-clock", NULL);
  read_values(counters);
  CHECK(isnan(values[0].value));
  CHECK(values[0].flags & PERFCORE_VALUE_NOT_COUNTED);
  for (size_t pages = 0; pages < 400; pages = 3 * pages + 1) {
    CHECK_EQ(perfcore_counters_start(counters), 0);
    memory = write_pages(memory, pages);
    for (int stopped = 0; stopped < 2; stopped++) {
      CHECK_EQ(perfcore_counters_read(counters, values, 4), 4);
      CHECK_EQ(values[0].raw, pages);
      CHECK(values[0].value == (double)pages);
      CHECK(values[0].running == 1);
      CHECK_EQ(values[1].raw, 0);
      CHECK_EQ(values[2].raw, pages);
      CHECK(values[3].value > 0);
      CHECK_EQ(values[0].flags, flags);
      CHECK_EQ(perfcore_counters_stop(counters), 0);
      memory = write_pages(memory, 1);
    }
  }
}

TEST(counters_read_quiet_faults_without_a_system_call) {
  need_perf_events();
  char *memory = fresh_pages(3);
  perfcore_counters *counters = start_counters("minor-faults,major-faults,page-faults", NULL);
  write_pages(memory, 3);
  read_values(counters);
  deny_syscall(SYS_read, EPERM);
  deny_syscall(SYS_ioctl, EPERM);
  read_values(counters);
  CHECK_EQ(values[0].raw, 3);
  CHECK_EQ(values[2].raw, 3);
  CHECK_EQ(perfcore_counters_stop(counters), 0);
  CHECK_EQ(perfcore_counters_start(counters), 0);
  write_pages(fresh_pages(1), 1);
  /* Now it needs the kernel, first to check the descriptor. */
  CHECK_EQ(perfcore_counters_read(counters, values, 3), -EBADF);
}

TEST(counters_include_kernel_mode_where_permitted) {
  need_perf_events();
  char *memory = fresh_pages(1);
  perfcore_counters *counters = start_counters("minor-faults,minor-faults:u", NULL);
  REQUIRE(syscall(SYS_getrandom, memory, 8, 4) == 8);
  read_values(counters);
  CHECK_EQ(values[0].raw, (uint64_t)kernel_events_allowed());
  CHECK_EQ(values[1].raw, 0);
  CHECK_EQ(values[1].flags, 0);
  if (!kernel_events_allowed()) check_open_fails("faults:k", NULL, EACCES, "perf_event_paranoid=1");
}

TEST(counters_never_give_a_false_zero_for_kernel_events) {
  perfcore_counters *counters = start_counters("context-switches,cs:u", NULL);
  for (int nap = 0; nap < 10; nap++) sleep_ms(5);
  read_values(counters);
  CHECK(values[0].raw >= 8);
  CHECK(values[1].raw >= 8);
  CHECK_EQ(values[0].flags, kernel_events_allowed() ? 0 : PERFCORE_VALUE_FROM_RUSAGE);
  if (perf_events_allowed() && !kernel_events_allowed())
    check_open_fails("cpu-migrations", SCOPE(PROCESS), EACCES, "only in the kernel");
  if (perf_events_allowed()) check_open_fails("cpu-migrations:u", NULL, EINVAL, "zero");
}

TEST(counters_measure_cpu_time_in_nanoseconds) {
  perfcore_counters *counters = open_counters("task-clock,cs/name='my switches'/", NULL);
  int64_t elapsed = -clock_ns(CLOCK_MONOTONIC);
  perfcore_counters_start(counters);
  spin_ms(20);
  sleep_ms(200);
  read_values(counters);
  CHECK_RANGE(values[0].value, 15e6, elapsed + clock_ns(CLOCK_MONOTONIC) - 150e6);
  const char *name, *unit;
  CHECK(perfcore_counters_describe(counters, 0, &name, &unit) == 2);
  CHECK(!strcmp(name, "task-clock"));
  CHECK(!strcmp(unit, "ns"));
  CHECK(perfcore_counters_describe(counters, 1, &name, NULL) == 2);
  CHECK(!strcmp(name, "my switches"));
  CHECK_EQ(perfcore_counters_describe(counters, 2, &name, &unit), -ERANGE);
}

TEST(counters_give_the_times_of_perf_stat) {
  for (uint32_t scope = PERFCORE_SCOPE_THREAD; scope <= PERFCORE_SCOPE_CPUS; scope++) {
    name_case("scope %u", scope);
    struct perfcore_counters_opts opts = {.size = sizeof opts, .scope = scope};
    perfcore_counters *counters = open_counters("duration_time, User_Time, system_time", &opts);
    int64_t began = clock_ns(CLOCK_MONOTONIC), cpu_began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    CHECK_EQ(perfcore_counters_start(counters), 0);
    spin_ms(100);
    sleep_ms(30);
    read_values(counters);
    CHECK_RANGE(values[0].value, 130e6, clock_ns(CLOCK_MONOTONIC) - began);
    CHECK(values[1].value > values[2].value || scope == PERFCORE_SCOPE_CPUS);
    if (scope == PERFCORE_SCOPE_CPUS)
      CHECK(values[1].value + values[2].value >= 50e6);
    else
      CHECK_RANGE(values[1].value + values[2].value, 99e6, clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_began + 10000);
    CHECK_EQ(values[0].flags | values[1].flags | values[2].flags, 0);
  }
}

TEST(counters_flag_a_modifier_that_the_kernel_ignores) {
  read_values(start_counters(
      "task-clock:u,cpu-clock:k,cs:u,duration_time:u,faults:uG,task-clock,task-clock:uk,user_time:u", NULL));
  for (int index = 0; index < 8; index++) {
    name_case("event %d", index);
    CHECK_EQ(values[index].flags & PERFCORE_VALUE_MODIFIER_IGNORED, index < 5 ? PERFCORE_VALUE_MODIFIER_IGNORED : 0);
  }
}

static pthread_barrier_t barrier;
static _Atomic pid_t worker_tid;

static void *fault_when_told(void *memory) {
  prefault_stack();
  worker_tid = gettid();
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  write_pages(memory, 1000);
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return NULL;
}

static void meet(void) { pthread_barrier_wait(&barrier); }

TEST(counters_follow_another_thread) {
  pthread_barrier_init(&barrier, NULL, 2);
  spawn(fault_when_told, fresh_pages(1000));
  meet();
  perfcore_counters *counters = start_counters("minor-faults,task-clock", SCOPE(THREAD, .id = worker_tid));
  meet(), meet();
  read_values(counters);
  CHECK_EQ(values[0].raw, 1000);
  CHECK(values[1].raw > 0);
}

static void *read_elsewhere(void *counters) { return read_values(counters), NULL; }
static void *close_elsewhere(void *counters) { return perfcore_counters_close(counters), NULL; }

TEST(counters_of_times_can_be_read_from_another_thread) {
  spin_ms(3);
  join(spawn(read_elsewhere, start_counters("user_time,system_time", NULL)));
  CHECK_RANGE(values[0].value, 0, 1e9);
  CHECK_RANGE(values[1].value, 0, 1e9);
}

TEST(counters_are_read_and_closed_from_another_thread) {
  int before = open_descriptors();
  perfcore_counters *counters = start_counters("minor-faults", NULL);
  write_pages(fresh_pages(500), 500);
  join(spawn(read_elsewhere, counters));
  CHECK_RANGE(values[0].raw, 500, 520);
  join(spawn(close_elsewhere, counters));
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static void *fault_and_exit(void *unused) { return write_pages(fresh_pages(1000), 1000), unused; }

TEST(counters_count_each_thread_of_a_process_once) {
  pthread_barrier_init(&barrier, NULL, 5);
  for (int index = 0; index < 4; index++) spawn(fault_when_told, fresh_pages(1000));
  meet();
  perfcore_counters *counters = start_counters("minor-faults,page-faults,task-clock", SCOPE(PROCESS));
  meet(), meet();
  for (int index = 0; index < 3; index++) join(spawn(fault_and_exit, NULL));
  pid_t child = fork();
  if (child == 0) _exit(!!fault_and_exit(NULL));
  check_child(child);
  read_values(counters);
  int expected = values[0].flags & PERFCORE_VALUE_WITH_CHILDREN ? 8000 : 7000;
  CHECK_RANGE(values[0].raw, expected, expected + 200);
  perfcore_counters_start(counters);
  read_values(counters);
  CHECK_RANGE(values[0].raw, 0, 20);
}

TEST(counters_of_a_process_all_count_from_the_start) {
  for (int order = 0; order < 2; order++) {
    char *memory = fresh_pages(256);
    perfcore_counters *counters = start_counters(order ? "task-clock,faults" : "faults,task-clock", SCOPE(PROCESS));
    write_pages(memory, 256);
    read_values(counters);
    CHECK_EQ(values[order].raw, 256);
    CHECK(values[!order].raw > 0);
  }
}

static _Atomic int opened;
static void *do_nothing(void *unused) { return unused; }

static void *churn_then_fault(void *unused) {
  while (!opened) join(spawn(do_nothing, NULL));
  for (int index = 0; index < 3; index++) join(spawn(fault_and_exit, NULL));
  return unused;
}

TEST(counters_of_a_churning_process_are_exact_or_refused) {
  for (int round = repeats(10); round > 0; round--) {
    opened = 0;
    pthread_t thread = spawn(churn_then_fault, NULL);
    perfcore_counters *counters = NULL;
    int result = perfcore_counters_open("minor-faults,task-clock", SCOPE(PROCESS), &counters);
    CHECK(result == -EAGAIN || (result == 0 && perfcore_counters_start(counters) == 0));
    for (int read = 0; counters && read < 200; read++) read_values(counters);
    opened = 1;
    join(thread);
    if (!counters) continue;
    read_values(counters);
    /* The sanitizer gives each short-lived thread fresh memory. */
    CHECK_RANGE(values[0].raw, 3000, IS_SANITIZED ? INT32_MAX : 3500);
    perfcore_counters_close(counters);
  }
}

static void *idle(void *period_us) {
  for (;;) period_us ? usleep((uintptr_t)period_us) : pause();
  return NULL;
}

static _Atomic int workers, workers_done;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void *fault_after_the_gate(void *unused) {
  pthread_rwlock_rdlock(&gate);
  fault_and_exit(NULL);
  workers_done++;
  return unused;
}

static void *start_a_worker_every_20_ms(void *unused) {
  for (; !opened; usleep(20000)) spawn(fault_after_the_gate, NULL), workers++;
  return unused;
}

static void check_a_server_is_counted_exactly(uintptr_t idle_period_us) {
  need_perf_events();
  if (IS_SANITIZED) skip("the sanitizer faults in each thread");
  if (repeats(10) < 10) skip("emulation takes longer than 20 ms to list the threads");
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 128 << 10);
  for (int index = 0; index < 2000; index++) {
    pthread_t thread;
    if (pthread_create(&thread, &small, idle, (void *)idle_period_us) != 0) skip("cannot start 2,000 threads");
  }
  pthread_rwlock_wrlock(&gate);
  pthread_t acceptor = spawn(start_a_worker_every_20_ms, NULL);
  usleep(30000);
  perfcore_counters *counters = start_counters("minor-faults", SCOPE(PROCESS));
  opened = 1;
  join(acceptor);
  pthread_rwlock_unlock(&gate);
  while (workers_done < workers) usleep(1000);
  read_values(counters);
  CHECK_RANGE(values[0].raw, 1000 * workers, 1000 * workers + 500);
}

TEST(counters_open_in_a_server_with_2000_idle_threads_and_a_new_one_every_20_ms) {
  check_a_server_is_counted_exactly(0);
}

TEST(counters_open_in_a_server_whose_idle_threads_wake_twice_a_second) { check_a_server_is_counted_exactly(500000); }

TEST(counters_follow_another_process) {
  int to_child[2], to_parent[2];
  char byte;
  REQUIRE(pipe(to_child) == 0 && pipe(to_parent) == 0);
  pid_t child = fork();
  if (child == 0) {
    REQUIRE(read(to_child[0], &byte, 1) == 1);
    join(spawn(fault_and_exit, NULL));
    _exit(write(to_parent[1], "", 1) != 1 || pause());
  }
  perfcore_counters *counters = start_counters("minor-faults,task-clock", SCOPE(PROCESS, .id = child));
  REQUIRE(write(to_child[1], "", 1) == 1 && read(to_parent[0], &byte, 1) == 1);
  read_values(counters);
  CHECK_RANGE(values[0].raw, 1000, 1200);
}

TEST(counters_cover_whole_cpus_or_name_the_permission) {
  need_perf_events();
  if (geteuid() != 0 && paranoid_level() > 0)
    return check_open_fails("cpu-clock", SCOPE(CPUS), EACCES, "perf_event_paranoid=0");
  char list[16];
  snprintf(list, sizeof list, "%d", nth_cpu(0));
  perfcore_counters *all = open_counters("cpu-clock", SCOPE(CPUS)),
                    *one = open_counters("cpu-clock", SCOPE(CPUS, .cpus = list));
  int64_t began = clock_ns(CLOCK_MONOTONIC);
  perfcore_counters_start(all), perfcore_counters_start(one);
  sleep_ms(100);
  read_values(one);
  CHECK_RANGE(values[0].value, 99e6, (clock_ns(CLOCK_MONOTONIC) - began) * 1.01);
  read_values(all);
  CHECK_RANGE(values[0].value / sysconf(_SC_NPROCESSORS_ONLN), 99e6, (clock_ns(CLOCK_MONOTONIC) - began) * 1.01);
}

TEST(counters_cover_cpus_outside_the_first_affinity_mask) {
  if (cpu_count() < 2) skip("only one CPU");
  char *memory = fresh_pages(5000);
  pin_to_cpu(nth_cpu(0));
  need_events("minor-faults", SCOPE(CPUS));
  perfcore_counters *counters = start_counters("minor-faults", SCOPE(CPUS));
  pin_to_cpu(nth_cpu(1));
  write_pages(memory, 5000);
  read_values(counters);
  /* Other programs fault too. */
  CHECK(values[0].raw >= 5000);
}

TEST(counters_count_a_breakpoint) {
  static volatile long watched;
  char events[64];
  snprintf(events, sizeof events, "mem:%p/8:w:u", (void *)&watched);
  need_events(events, NULL);
#ifdef __aarch64__
  skip("arm64 steps over a watchpoint with the debug hardware, which emulation may lack");
#endif
  perfcore_counters *counters = start_counters(events, NULL);
  for (int write = 0; write < 17; write++) watched += 1;
  read_values(counters);
  CHECK_EQ(values[0].raw, 17);
}

TEST(counters_count_a_tracepoint) {
  hide_directory("/sys/kernel/tracing");
  check_open_fails("sched:sched_process_fork", NULL, ENOENT,
                   access("/sys/kernel/debug/tracing", F_OK) ? "mount -t tracefs" : "");
  if (mount("none", "/sys/kernel/tracing", "tracefs", 0, NULL) != 0) skip("no tracefs");
  need_events("sched:sched_process_fork", NULL);
  perfcore_counters *counters = start_counters("sched:sched_process_for*", NULL);
  for (int index = 0; index < 5; index++) join(spawn(do_nothing, NULL));
  read_values(counters);
  CHECK_EQ(values[0].raw, 5);
}

TEST(counters_stay_exact_across_a_fork_and_fail_in_the_child) {
  need_perf_events();
  int before = open_descriptors();
  char *memory = fresh_pages(9);
  perfcore_counters *counters = open_counters("minor-faults:u,task-clock", NULL);
  pid_t child = fork();
  if (child == 0) {
    CHECK_EQ(perfcore_counters_start(counters), -ESTALE);
    CHECK_EQ(perfcore_counters_read(counters, values, 2), -ESTALE);
    perfcore_counters_close(counters);
    _exit(open_descriptors() != before);
  }
  check_child(child);
  prefault_stack();
  memset(values, 0, sizeof values);
  perfcore_counters_start(counters);
  write_pages(memory, 9);
  read_values(counters), read_values(counters);
  CHECK_EQ(values[0].raw, 9);
}

TEST(counters_refuse_bad_arguments) {
  check_open_fails(NULL, NULL, EINVAL, "events is NULL");
  check_open_fails("cs,minor-fautls", NULL, ENOENT, "nearest is \"minor-faults\"");
  check_open_fails("cs,{faults", NULL, EINVAL, "position 11");
  check_open_fails("\xff", NULL, EINVAL, "UTF-8");
  check_open_fails("cs", SCOPE(THREAD, .cpus = "0"), EINVAL, "scope");
  check_open_fails("cs", SCOPE(THREAD, .latency_mode = 9), EINVAL, "latency_mode");
  check_open_fails("cs", SCOPE(CPUS, .cpus = "8000"), ENODEV, "not online");
  check_open_fails("faults", SCOPE(THREAD, .id = 0x3ffffff), ESRCH, "thread");
  check_open_fails("faults", SCOPE(PROCESS, .id = 0x3ffffff), ESRCH, "process");
  check_open_fails("task-clock,faults:R", NULL, EOPNOTSUPP, "software event");
  perfcore_counters *counters = start_counters("faults,faults", NULL);
  CHECK_EQ(perfcore_counters_read(counters, values, 1), -ERANGE);
  CHECK(perfcore_counters_read(counters, NULL, 2) == -EINVAL);
  CHECK(perfcore_counters_start(NULL) == -EINVAL);
  CHECK(perfcore_counters_stop(NULL) == -EINVAL);
  CHECK(perfcore_counters_read(NULL, values, 2) == -EINVAL);
  CHECK(perfcore_counters_open("cs", NULL, NULL) == -EINVAL);
  perfcore_counters_close(NULL);
}

TEST(counters_fall_back_only_for_what_rusage_has) {
  deny_perf_events(EPERM);
  check_open_fails("faults,cycles", NULL, EPERM, "seccomp");
  setenv("PERFCORE_NO_FALLBACK", "1", 1);
  check_open_fails("faults", NULL, EPERM, "seccomp");
}

static char text[1 << 20];

TEST(diagnosis_tells_the_causes_apart) {
  int length = perfcore_diagnose(text, sizeof text);
  CHECK_EQ(length, (int)strlen(text));
  CHECK(perfcore_diagnose(NULL, 0) == length);
  CHECK_CONTAINS(text, "Page faults:        yes");
  CHECK_CONTAINS(text, "RLIMIT_NOFILE");
  if (kernel_events_allowed())
    CHECK_CONTAINS(text, "Kernel mode:        yes");
  else if (perf_events_allowed())
    CHECK_CONTAINS(text, "is 2 and the process lacks CAP_PERFMON. Run `sysctl kernel.perf_event_paranoid=1`");
  else
    CHECK_CONTAINS(text, errno == EACCES ? "is 3 and the process lacks CAP_SYS_ADMIN" : "seccomp");
  if (perf_events_allowed() && !strstr(text, "Hardware counters:  yes")) CHECK_CONTAINS(text, "PMU");
  CHECK_EQ(perfcore_diagnose(text, 5), length);
  CHECK(strcmp(text, "perf") == 0);

  drop_privileges();
  set_limit(RLIMIT_NOFILE, 3, 64);
  perfcore_diagnose(text, sizeof text);
  CHECK_CONTAINS(text, "ulimit -n");
  set_limit(RLIMIT_NOFILE, 64, 64);
  deny_perf_events(ENOSYS);
  perfcore_diagnose(text, sizeof text);
  CHECK_CONTAINS(text, "Page faults:        yes, from rusage");
  CHECK_CONTAINS(text, "Sampling:           no: cannot open any perf event: a seccomp filter");
  CHECK_CONTAINS(text, "RLIMIT_MEMLOCK");
}

TEST(listed_events_are_all_known_by_name) {
  CHECK_RANGE(perfcore_list_events(text, sizeof text), 50, sizeof text - 1);
  CHECK_CONTAINS(text, "\nminor-faults\n");
  int checked = 0;
  for (char *name = strtok(text, "\n"); name && checked < 60; name = strtok(NULL, "\n"), checked++) {
    perfcore_session *session;
    CHECK_EQ(perfcore_session_open(&(struct perfcore_event_spec){.event = name}, 1, NULL, NULL, &session), 0);
    perfcore_session_close(session);
  }
}

TEST(vendor_names_resolve_through_libpfm4) {
  setenv("LIBPFM_FORCE_PMU", "skl", 1);
  perfcore_diagnose(text, sizeof text);
  if (!strstr(text, "Vendor event names: yes")) skip("libpfm4 cannot be loaded");
#ifndef __x86_64__
  skip("the test names Intel events");
#endif
  for (const char *const *name = (const char *const[]){"skl::INST_RETIRED:ANY_P", "br_inst_retired.near_call:u", NULL};
       *name; name++) {
    perfcore_session *session;
    CHECK_EQ(perfcore_session_open(&(struct perfcore_event_spec){.event = *name}, 1, NULL, NULL, &session), 0);
  }
  check_open_fails("INST_RETIRED:NO_SUCH_MASK", NULL, ENOENT, "unknown event");
}
