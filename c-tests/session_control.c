/* Running, stopping and misusing a session. */
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "recorder.h"

static void *run(void *session) {
  CHECK_EQ(perfcore_session_run(session), 0);
  return NULL;
}

TEST(session_runs_again_and_attaches_again) {
  int before = open_descriptors();
  struct recorder *recorder = attach_recorder(4, ALL_FAULTS, NULL);
  for (int round = 0; round < 4; round++) {
    pthread_t thread = 0;
    if (round % 2)
      thread = spawn(run, recorder->session);
    else
      CHECK_EQ(perfcore_session_start(recorder->session), 0);
    write_pages(recorder->memory + round * page_size, 1);
    /* A lone sample arrives without a stop. */
    AWAIT(recorder->in_range == round + 1);
    CHECK_EQ(perfcore_session_start(recorder->session), -EBUSY);
    CHECK_EQ(perfcore_session_drain(recorder->session), -EBUSY);
    CHECK_EQ(perfcore_session_stop(recorder->session), 0);
    CHECK_EQ(perfcore_session_stop(recorder->session), 0);
    CHECK_EQ(recorder->stops, round + 1);
    if (thread) join(thread);
    if (round == 1) {
      CHECK_EQ(perfcore_session_detach(recorder->session), 0);
      CHECK_EQ(perfcore_session_attach(recorder->session), 0);
    }
  }
  perfcore_session_close(recorder->session);
  check_each_once(recorder, 4);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
  CHECK_EQ(recorder->stops, 4);
  AWAIT(thread_count() == 1);
}

TEST(session_stop_before_run_is_not_missed) {
  for (int round = 0; round <= repeats(30); round++) {
    struct recorder *recorder = attach_recorder(3, ALL_FAULTS, NULL);
    write_pages(recorder->memory, 3);
    pthread_t thread = round ? spawn(run, recorder->session) : 0;
    if (round % 2) usleep(round * 10);
    CHECK_EQ(perfcore_session_stop(recorder->session), 0);
    check_each_once(recorder, 3);
    thread ? join(thread) : (void)run(recorder->session);
    perfcore_session_close(recorder->session);
    CHECK_EQ(recorder->stops, 1);
  }
}

static void stop_from_callback(struct recorder *recorder, const struct perfcore_sample *sample) {
  if (sample->addr != (uintptr_t)recorder->memory) return;
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  CHECK_EQ(perfcore_session_detach(recorder->session), -EDEADLK);
  CHECK(stats_of(recorder).rings > 0);
}

static void close_from_callback(struct recorder *recorder, const struct perfcore_sample *sample) {
  if (sample->addr == (uintptr_t)recorder->memory) perfcore_session_close(recorder->session);
}

TEST(session_stops_or_closes_from_a_callback) {
  int (*const ways[])(perfcore_session *) = {perfcore_session_run, perfcore_session_start, perfcore_session_drain};
  int before = open_descriptors();
  for (int round = 0; round < 6; round++) {
    struct recorder *recorder = attach_recorder(50, ALL_FAULTS, NULL);
    recorder->on_sample = round < 3 ? stop_from_callback : close_from_callback;
    write_pages(recorder->memory, 50);
    CHECK(ways[round % 3](recorder->session) >= 0);
    AWAIT(recorder->stops == 1);
    if (round < 3) perfcore_session_close(recorder->session);
    check_each_once(recorder, 50);
    AWAIT(thread_count() == 1 && open_descriptors() == before);
    CHECK_EQ(recorder->stops, 1);
  }
}

static void *stop_session(void *session) {
  CHECK_EQ(perfcore_session_stop(session), 0);
  return NULL;
}

TEST(session_stops_from_many_threads_at_once) {
  struct recorder *recorder = attach_recorder(0, ALL_FAULTS, NULL);
  for (int round = 1; round <= repeats(50); round++) {
    CHECK_EQ(perfcore_session_start(recorder->session), 0);
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) threads[index] = spawn(stop_session, recorder->session);
    for (int index = 0; index < 3; index++) join(threads[index]);
    CHECK_EQ(recorder->stops, round);
  }
}

static int is_readable(struct recorder *recorder, int timeout_ms) {
  return poll(&(struct pollfd){perfcore_session_fd(recorder->session), POLLIN, 0}, 1, timeout_ms);
}

TEST(session_wakes_an_event_loop_at_the_watermark) {
  pin_to_cpu(nth_cpu(0));
  struct recorder *recorder = attach_recorder(1000, ALL_FAULTS, OPTS(.ring_bytes = 1 << 16, .latency_ms = 1000000));
  char *rest = write_pages(recorder->memory, 20);
  CHECK_EQ(is_readable(recorder, 20), 0);
  write_pages(rest, 980);
  CHECK_EQ(is_readable(recorder, 10000), 1);
  CHECK(perfcore_session_drain(recorder->session) >= 1000);
  CHECK_EQ(is_readable(recorder, 0), 0);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 1000);
  CHECK_EQ(recorder->stops, 1);
}

TEST(session_wakes_an_event_loop_for_a_lone_sample) {
  struct recorder *recorder = attach_recorder(1, ALL_FAULTS, NULL);
  write_pages(recorder->memory, 1);
  CHECK_EQ(is_readable(recorder, 10000), 1);
  perfcore_session_drain(recorder->session);
  check_each_once(recorder, 1);
}

static void *attach_and_exit(void *session) {
  CHECK_EQ(perfcore_session_attach(session), 0);
  return NULL;
}

TEST(session_outlives_the_thread_that_attached_it) {
  pin_to_cpu(nth_cpu(0));
  struct recorder *recorder = new_recorder(1000);
  open_recorder(recorder, ALL_FAULTS, 1, OPTS(.ring_bytes = 1 << 16, .latency_ms = 1000000));
  join(spawn(attach_and_exit, recorder->session));
  AWAIT(thread_count() == 1);
  AWAIT(perfcore_session_drain(recorder->session) >= 0 && !is_readable(recorder, 0));
  write_pages(recorder->memory, 1000);
  CHECK_EQ(is_readable(recorder, 10000), 1);
}

TEST(session_goes_quiet_when_its_process_has_exited) {
  struct recorder *recorder = new_recorder(0);
  pid_t child = fork();
  if (child == 0) pause();
  open_recorder(recorder, ALL_FAULTS, 1, OPTS(.pid = child, .latency_ms = 1000000));
  join(spawn(attach_and_exit, recorder->session));
  kill(child, SIGKILL);
  AWAIT(perfcore_session_drain(recorder->session) >= 0 && recorder->exits == 1 && thread_count() == 1);
  sleep_ms(50);
  AWAIT(perfcore_session_drain(recorder->session) == 0 && !is_readable(recorder, 0));
  CHECK_EQ(is_readable(recorder, 100), 0);
}

static pid_t reader_tid;

static void inspect_reader(struct recorder *recorder, const struct perfcore_sample *sample) {
  CHECK(sample->tid != gettid());
  if (sample->addr != (uintptr_t)recorder->memory) return;
  write_pages(recorder->memory + page_size, 9);
  char name[16];
  sigset_t blocked;
  cpu_set_t cpus;
  REQUIRE(pthread_getname_np(pthread_self(), name, sizeof name) == 0 && sched_getaffinity(0, sizeof cpus, &cpus) == 0);
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  CHECK_CONTAINS(name, "perfcore");
  CHECK(sigismember(&blocked, SIGINT));
  CHECK(sigismember(&blocked, SIGRTMAX));
  CHECK_EQ(sched_getscheduler(0), SCHED_OTHER);
  CHECK(CPU_COUNT(&cpus) >= cpu_count());
  reader_tid = gettid();
}

TEST(session_reader_thread_keeps_out_of_the_way) {
  struct recorder *recorder = attach_recorder(10, ALL_FAULTS, NULL);
  recorder->on_sample = inspect_reader;
  pin_to_cpu(nth_cpu(0));
  if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) != 0)
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
  write_pages(recorder->memory, 1);
  for (int run_count = 0; run_count < 3; run_count++) {
    CHECK_EQ(perfcore_session_start(recorder->session), 0);
    CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  }
  check_each_once(recorder, 1);
  CHECK(reader_tid > 0);
  CHECK_EQ(recorder->forks, 0);
  CHECK_EQ(recorder->exits, 0);
}

TEST(session_does_not_report_its_own_faults) {
  struct recorder *recorder = attach_recorder(25, ALL_FAULTS, NULL);
  perfcore_session_start(recorder->session);
  write_pages(recorder->memory, 25);
  perfcore_session_stop(recorder->session);
  CHECK_EQ(recorder->samples, 25);
}

TEST(session_belongs_to_the_parent_after_a_fork) {
  int before = open_descriptors();
  struct recorder *recorder = attach_recorder(5, ALL_FAULTS, NULL);
  for (int running = 0; running < 2; running++) {
    if (running) perfcore_session_start(recorder->session);
    pid_t child = fork();
    if (child == 0) {
      CHECK_EQ(perfcore_session_stop(recorder->session), -ESTALE);
      CHECK_EQ(perfcore_session_drain(recorder->session), -ESTALE);
      CHECK_ERROR("fork");
      struct recorder *own = attach_recorder(2, ALL_FAULTS, NULL);
      perfcore_session_close(recorder->session);
      write_pages(own->memory, 2);
      perfcore_session_close(own->session);
      check_each_once(own, 2);
      if (!running) CHECK_EQ(open_descriptors(), before);
      _exit(0);
    }
    check_child(child);
  }
  write_pages(recorder->memory, 5);
  perfcore_session_stop(recorder->session);
  check_each_once(recorder, 5);
}

TEST(session_never_touches_descriptors_that_replaced_its_own) {
  struct recorder *recorder = attach_recorder(0, ALL_FAULTS, NULL);
  int ends[2], count;
  char byte;
  REQUIRE(pipe2(ends, O_NONBLOCK) == 0);
  for (int fd = 3; fd < ends[1] + 4; fd++)
    if (fd != ends[0] && fd != ends[1]) REQUIRE(dup2(ends[1], fd) == fd);
  count = open_descriptors();
  CHECK_EQ(perfcore_session_stop(recorder->session), -EBADF);
  perfcore_session_close(recorder->session);
  CHECK_EQ(open_descriptors(), count);
  CHECK(read(ends[0], &byte, 1) == -1);
}

TEST(session_ends_an_event_loop_that_never_drained) {
  struct recorder *recorder = attach_recorder(0, ALL_FAULTS, NULL);
  CHECK(perfcore_session_fd(recorder->session) >= 0);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  CHECK_EQ(recorder->stops, 1);
}

static void check_refused(const struct perfcore_event_spec *spec, const struct perfcore_session_opts *opts, int error,
                          const char *cause) {
  perfcore_session *session = NULL;
  CHECK_EQ(perfcore_session_open(spec, 1, opts, NULL, &session), -error);
  CHECK_ERROR(cause);
  CHECK(!session);
}

TEST(session_refuses_bad_arguments) {
  check_refused(NULL, NULL, EINVAL, "specs is NULL");
  check_refused(SPEC(NULL, .tid = 0), NULL, EINVAL, "event is NULL");
  check_refused(SPEC("minor-fault", .tid = 0), NULL, ENOENT, "minor-fault");
  check_refused(SPEC("cs", .tid = -2), NULL, EINVAL, "tid");
  check_refused(SPEC("cs", .frequency = 1, .period = 1), NULL, EINVAL, "not both");
  check_refused(ALL_FAULTS, OPTS(.flags = 1 << 20), EINVAL, "0x100000");
  check_refused(ALL_FAULTS, OPTS(.max_attached_fds_ratio = NAN), EINVAL, "ratio");
  check_refused(ALL_FAULTS, OPTS(.ring_bytes = SIZE_MAX), EINVAL, "ring_bytes");
  check_refused(ALL_FAULTS, OPTS(.clock = CLOCK_THREAD_CPUTIME_ID), EINVAL, "CLOCK_MONOTONIC");
  check_refused(ALL_FAULTS, OPTS(.cpus = "1-"), EINVAL, "list of CPUs");
  check_refused(ALL_FAULTS, OPTS(.cpus = "8000"), ENODEV, "CPU 8000");
  check_refused(ALL_FAULTS, &(struct perfcore_session_opts){0}, EINVAL, "size");
}

TEST(session_takes_shorter_and_longer_options) {
  perfcore_session *session;
  struct perfcore_session_opts shorter = {.size = offsetof(struct perfcore_session_opts, ring_bytes), .cpus = "bad"};
  CHECK_EQ(perfcore_session_open(ALL_FAULTS, 1, &shorter, NULL, &session), 0);
  struct perfcore_session_opts longer[2] = {{.size = sizeof longer}};
  CHECK_EQ(perfcore_session_open(ALL_FAULTS, 1, longer, NULL, &session), 0);
  longer[1].flags = 1;
  check_refused(ALL_FAULTS, longer, E2BIG, "lacks");
  struct perfcore_session_stats stats = {
      .size = offsetof(struct perfcore_session_stats, lost), .samples = 1, .lost = 7};
  CHECK(perfcore_session_get_stats(session, &stats) == 0);
  CHECK_EQ(stats.samples, 0);
  CHECK_EQ(stats.lost, 7);
}

TEST(session_refuses_calls_out_of_order) {
  int (*const calls[])(perfcore_session *) = {perfcore_session_run,   perfcore_session_start, perfcore_session_drain,
                                              perfcore_session_fd,    perfcore_session_stop,  perfcore_session_detach,
                                              perfcore_session_attach};
  struct recorder *recorder = new_recorder(0);
  open_recorder(recorder, ALL_FAULTS, 1, NULL);
  for (int index = 0; index < 7; index++) {
    CHECK_EQ(calls[index](NULL), -EINVAL);
    CHECK_EQ(calls[index](recorder->session), index < 4 ? -ENOTCONN : 0);
  }
  CHECK_EQ(perfcore_session_attach(recorder->session), -EALREADY);
  perfcore_session_close(NULL);
  open_recorder(recorder, SPEC("cpu-clock", .frequency = 2000000000), 1, NULL);
  CHECK_EQ(perfcore_session_attach(recorder->session), -EINVAL);
  CHECK_ERROR("perf_event_max_sample_rate");
}
