/* Which threads, CPUs and processes a session covers, and within which limits. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "recorder.h"

enum { MOST_WORKERS = 300 };
static struct recorder *recorder;
static pthread_t workers[MOST_WORKERS];
static _Atomic int worker_count, next_worker, attached;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

/* Once the gate opens, takes one fault on each CPU. */
static void *work(void *unused) {
  pthread_rwlock_rdlock(&gate);
  pthread_rwlock_unlock(&gate);
  char *memory = recorder->memory + (size_t)next_worker++ * cpu_count() * page_size;
  for (int cpu = 0; cpu < cpu_count(); cpu++) {
    pin_to_cpu(nth_cpu(cpu));
    memory = write_pages(memory, 1);
  }
  return unused;
}

static void add_worker(void *(*body)(void *)) {
  /* The place is taken first, as the new thread may add others before this one goes on. */
  int index = worker_count++;
  workers[index] = spawn(body, NULL);
}

static void prepare(int waiting_workers, const struct perfcore_session_opts *opts) {
  recorder = new_recorder((size_t)MOST_WORKERS * cpu_count());
  worker_count = next_worker = attached = 0;
  pthread_rwlock_wrlock(&gate);
  while (worker_count < waiting_workers) add_worker(work);
  open_recorder(recorder, ALL_FAULTS, 1, opts);
}

static void check_workers_are_recorded_once(void) {
  CHECK_EQ(perfcore_session_start(recorder->session), 0);
  pthread_rwlock_unlock(&gate);
  for (int index = 0; index < worker_count; index++) join(workers[index]);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  check_each_once(recorder, (size_t)worker_count * cpu_count());
  perfcore_session_close(recorder->session);
}

TEST(session_covers_present_and_future_threads_on_every_cpu) {
  pin_to_cpu(nth_cpu(0));
  prepare(10, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  while (worker_count < 20) add_worker(work);
  check_workers_are_recorded_once();
  CHECK_EQ(recorder->forks, 10);
  CHECK(recorder->exits >= 10);
}

static void *do_nothing(void *unused) { return unused; }

static void *keep_spawning(void *unused) {
  for (int turn = 0; !attached; turn++) {
    if (turn % 3 == 0 && worker_count < MOST_WORKERS - 4)
      add_worker(work);
    else
      join(spawn(do_nothing, NULL));
  }
  return unused;
}

TEST(session_records_threads_born_during_the_attach_once) {
  for (int round = 0; round <= repeats(12); round++) {
    prepare(round % 3 * 20, NULL);
    pthread_t spawners[] = {spawn(keep_spawning, NULL), spawn(keep_spawning, NULL)};
    CHECK_EQ(perfcore_session_attach(recorder->session), 0);
    attached = 1;
    join(spawners[0]), join(spawners[1]);
    check_workers_are_recorded_once();
  }
}

static _Atomic int relay_ended;

static void *relay(void *unused) {
  if (attached || worker_count > MOST_WORKERS - 4)
    relay_ended = 1;
  else
    add_worker(relay);
  return work(unused);
}

TEST(session_records_threads_that_start_each_other_once) {
  for (int round = 0; round <= repeats(6); round++) {
    relay_ended = 0;
    prepare(0, NULL);
    add_worker(relay);
    CHECK_EQ(perfcore_session_attach(recorder->session), 0);
    attached = 1;
    AWAIT(relay_ended && thread_count() == worker_count + 1);
    sleep_ms(5);
    check_workers_are_recorded_once();
  }
}

static _Atomic int batons;

/* Starts its successor and exits, until the attach is over. The last takes one fault. */
static void *pass_baton(void *memory) {
  if (attached)
    batons -= write_pages(memory, 1) != NULL;
  else
    pthread_detach(spawn(pass_baton, memory));
  return NULL;
}

TEST(session_catches_threads_that_live_only_to_start_another) {
  set_limit(RLIMIT_NOFILE, 1024, 4096);
  for (int round = repeats(repeats(300)); round > 0; round--) {
    int chains = 1 + round % 3;
    recorder = new_recorder(chains);
    open_recorder(recorder, (struct perfcore_event_spec[]){*ALL_FAULTS, {"major-faults", -1, 0, 0, 0}}, 1 + round % 2,
                  NULL);
    attached = 0;
    batons = chains;
    for (int chain = 0; chain < chains; chain++)
      pthread_detach(spawn(pass_baton, recorder->memory + chain * page_size));
    int result = perfcore_session_attach(recorder->session);
    attached = 1;
    AWAIT(batons == 0);
    perfcore_session_close(recorder->session);
    /* It may say that it cannot keep up, but must never miss one silently. */
    if (result != -EAGAIN) check_each_once(recorder, chains);
  }
}

static int descriptors_below(int limit) {
  int count = 0;
  for (int fd = 0; fd < limit; fd++) count += fcntl(fd, F_GETFD) >= 0;
  return count;
}

/* 200 threads on 64 CPUs need 12.5 times a soft limit of 1,024. */
TEST(session_borrows_descriptors_above_the_soft_limit) {
  int soft = 200 * cpu_count() * 2 / 25 + 8, before = open_descriptors();
  prepare(200, OPTS(.max_attach_iterations = 1));
  set_limit(RLIMIT_NOFILE, soft, 4096);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  struct rlimit limit;
  CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  CHECK_EQ(limit.rlim_cur, (rlim_t)soft);
  CHECK_RANGE(descriptors_below(soft), before, soft / 2);
  CHECK_EQ(open_descriptors() - before, stats_of(recorder).descriptors);
  for (int fd = before; fd < 4096; fd++) CHECK(fcntl(fd, F_GETFD) != 0);
  check_workers_are_recorded_once();
  CHECK_EQ(open_descriptors(), before);
}

TEST(session_over_budget_leaves_nothing_open) {
  for (int may_borrow = 0; may_borrow < 2; may_borrow++) {
    int before = open_descriptors();
    if (may_borrow) pthread_rwlock_init(&gate, NULL);
    prepare(100, OPTS(.fallbacks = may_borrow ? 0 : PERFCORE_FALLBACK_NONE));
    set_limit(RLIMIT_NOFILE, 128, may_borrow ? 150 : 4096);
    CHECK_EQ(perfcore_session_attach(recorder->session), -EMFILE);
    CHECK_ERROR("RLIMIT_NOFILE of 128");
    CHECK_ERROR(may_borrow ? "ulimit -Hn" : "PERFCORE_FALLBACK_RAISE_RLIMIT");
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK_EQ(limit.rlim_cur, 128);
    CHECK_EQ(open_descriptors(), before);
    CHECK_EQ(perf_mappings(), 0);
  }
}

TEST(session_shrinks_its_rings_to_the_locked_memory) {
  drop_privileges();
  set_limit(RLIMIT_MEMLOCK, 0, 0);
  recorder = attach_recorder(100, ALL_FAULTS, OPTS(.ring_bytes = 64 << 20));
  if (paranoid_level() < 0) skip("locked memory is not limited");
  struct perfcore_session_stats stats = stats_of(recorder);
  CHECK(stats.flags & PERFCORE_STATS_RINGS_SHRUNK);
  CHECK_RANGE(stats.ring_bytes, page_size, 32 << 20);
  write_pages(recorder->memory, 50);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 50);

  int result = 0;
  for (int more = 0; more < 64 && result == 0; more++) {
    open_recorder(recorder, ALL_FAULTS, 1, NULL);
    result = perfcore_session_attach(recorder->session);
  }
  CHECK_EQ(result, -EPERM);
  CHECK_ERROR("RLIMIT_MEMLOCK");
}

TEST(session_leaves_locked_memory_for_others_by_default) {
  drop_privileges();
  set_limit(RLIMIT_MEMLOCK, 0, 0);
  attach_recorder(0, ALL_FAULTS, NULL);
  CHECK(perfcore_clock_offset(CLOCK_MONOTONIC) != INT64_MIN);
}

static void *name_process_by_thread(void *unused) {
  recorder = attach_recorder(3, ALL_FAULTS, OPTS(.pid = gettid()));
  return unused;
}

TEST(session_takes_any_thread_as_the_process) {
  join(spawn(name_process_by_thread, NULL));
  write_pages(recorder->memory, 3);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 3);
}

TEST(session_sizes_its_rings_in_bytes) {
  CHECK_EQ(stats_of(attach_recorder(0, ALL_FAULTS, OPTS(.ring_bytes = 1))).ring_bytes, page_size);
  CHECK_EQ(stats_of(attach_recorder(0, ALL_FAULTS, OPTS(.ring_bytes = 100000))).ring_bytes, 1 << 17);
}

static void *fault_elsewhere(void *memory) { return write_pages(memory, 5); }

TEST(session_for_one_thread_leaves_out_the_others) {
  recorder = attach_recorder(10, SPEC(" Minor-Faults ", .tid = 0), NULL);
  join(spawn(fault_elsewhere, write_pages(recorder->memory, 5)));
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 5);
  CHECK_EQ(recorder->last_in_range.tid, gettid());
}

TEST(session_can_be_narrowed_to_some_cpus) {
  if (cpu_count() < 2) skip("only one CPU");
  char list[32];
  snprintf(list, sizeof list, " %d ", nth_cpu(1));
  recorder = attach_recorder(10, ALL_FAULTS, OPTS(.cpus = list));
  pin_to_cpu(nth_cpu(1));
  char *rest = write_pages(recorder->memory, 4);
  pin_to_cpu(nth_cpu(0));
  write_pages(rest, 6);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 4);
  CHECK_EQ(recorder->last_in_range.cpu, (unsigned)nth_cpu(1));
  CHECK_EQ(stats_of(recorder).rings, 1);
}

static int set_online(int cpu, const char *state) {
  char path[64];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/online", cpu);
  int fd = open(path, O_WRONLY), worked = write(fd, state, 1) == 1;
  close(fd);
  return worked;
}

/* It changes the machine, so it runs only where it is told which CPU it may use. */
TEST(session_covers_a_cpu_that_comes_online_later) {
  const char *spare = getenv("PERFCORE_TEST_OFFLINE_CPU");
  if (!spare || geteuid() != 0) skip("needs root and PERFCORE_TEST_OFFLINE_CPU");
  recorder = attach_recorder(10, ALL_FAULTS, NULL);
  REQUIRE(set_online(atoi(spare), "1"));
  pin_to_cpu(atoi(spare));
  write_pages(recorder->memory, 10);
  pin_to_cpu(nth_cpu(0));
  REQUIRE(set_online(atoi(spare), "0"));
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 10);
  CHECK_EQ(recorder->last_in_range.cpu, atoi(spare));
}

TEST(session_follows_forked_children_only_on_request) {
  for (int follow = 0; follow < 2; follow++) {
    recorder = attach_recorder(7, ALL_FAULTS, OPTS(.flags = follow ? PERFCORE_SESSION_CHILDREN : 0));
    pid_t child = fork();
    if (child == 0) _exit(!write_pages(recorder->memory, 7));
    check_child(child);
    perfcore_session_close(recorder->session);
    check_each_once(recorder, follow ? 7 : 0);
    CHECK_EQ(recorder->forks, follow);
    CHECK_EQ(recorder->last_in_range.pid, (follow ? child : 0));
  }
}

TEST(session_follows_another_process) {
  recorder = new_recorder(10);
  int go[2];
  char byte;
  REQUIRE(pipe(go) == 0);
  pid_t child = fork();
  if (child == 0) {
    REQUIRE(read(go[0], &byte, 1) == 1);
    join(spawn(fault_elsewhere, write_pages(recorder->memory, 5)));
    _exit(0);
  }
  open_recorder(recorder, ALL_FAULTS, 1, OPTS(.pid = child));
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  REQUIRE(write(go[1], "", 1) == 1);
  check_child(child);
  CHECK_EQ(perfcore_session_detach(recorder->session), 0);
  check_each_once(recorder, 10);
  CHECK_EQ(recorder->last_in_range.pid, child);
  CHECK_EQ(perfcore_session_attach(recorder->session), -ESRCH);
}

TEST(session_names_what_it_may_not_or_cannot_attach) {
  drop_privileges();
  recorder = new_recorder(0);
  open_recorder(recorder, SPEC("faults", .tid = 0x3ffffff), 1, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), -ESRCH);
  CHECK_ERROR("no running thread");
  open_recorder(recorder, ALL_FAULTS, 1, OPTS(.pid = 1));
  if (access("/proc/1/environ", R_OK) != 0) {
    CHECK_EQ(perfcore_session_attach(recorder->session), -EACCES);
    CHECK_ERROR("CAP_PERFMON");
  }
  deny_perf_events(EPERM);
  CHECK_EQ(perfcore_session_attach(recorder->session), -EPERM);
  CHECK_ERROR("seccomp");
}
