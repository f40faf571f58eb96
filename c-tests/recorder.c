#include "recorder.h"

#include <stdlib.h>

static void on_sample(void *user, const struct perfcore_sample *sample) {
  struct recorder *recorder = user;
  size_t page = (sample->addr - (uintptr_t)recorder->memory) / page_size;
  if (page < recorder->pages && sample->event == 0) {
    recorder->hits[page]++;
    recorder->last_in_range = *sample;
    recorder->in_range++;
  }
  recorder->by_event[sample->event]++;
  recorder->samples++;
  if (recorder->on_sample) recorder->on_sample(recorder, sample);
}

static void on_mmap(void *user, const struct perfcore_mapping *mapping) { ((struct recorder *)user)->on_mmap(mapping); }

static void on_task(struct recorder *recorder, const struct perfcore_task *task, int is_exit) {
  ++*(is_exit ? &recorder->exits : &recorder->forks);
  if (recorder->on_task) recorder->on_task(task, is_exit);
}

static void on_fork(void *user, const struct perfcore_task *task) { on_task(user, task, 0); }
static void on_task_exit(void *user, const struct perfcore_task *task) { on_task(user, task, 1); }
static void on_lost(void *user, uint64_t records) { ((struct recorder *)user)->lost += (long)records; }
static void on_stop(void *user) { ((struct recorder *)user)->stops++; }

struct recorder *new_recorder(size_t pages) {
  need_perf_events();
  struct recorder *recorder = calloc(1, sizeof *recorder);
  recorder->memory = fresh_pages(pages + 1);
  recorder->pages = pages;
  recorder->hits = (unsigned char *)fresh_pages(pages / page_size + 1);
  memset(recorder->hits, 0, pages);
  return recorder;
}

void open_recorder(struct recorder *recorder, const struct perfcore_event_spec *specs, size_t count,
                   const struct perfcore_session_opts *opts) {
  struct perfcore_listener listener = {sizeof listener, recorder,     on_sample, recorder->on_mmap ? on_mmap : NULL,
                                       on_fork,         on_task_exit, on_lost,   on_stop};
  CHECK_EQ(perfcore_session_open(specs, count, opts, &listener, &recorder->session), 0);
}

struct recorder *attach_recorder(size_t pages, const struct perfcore_event_spec *spec,
                                 const struct perfcore_session_opts *opts) {
  struct recorder *recorder = new_recorder(pages);
  open_recorder(recorder, spec, 1, opts);
  CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  return recorder;
}

void check_each_once(const struct recorder *recorder, size_t pages) {
  CHECK_EQ(recorder->lost, 0);
  for (size_t page = 0; page < recorder->pages; page++) CHECK_EQ(recorder->hits[page], page < pages);
}

struct perfcore_session_stats stats_of(const struct recorder *recorder) {
  struct perfcore_session_stats stats = {.size = sizeof stats};
  CHECK_EQ(perfcore_session_get_stats(recorder->session, &stats), 0);
  return stats;
}
