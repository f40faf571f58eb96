/* Sleeping threads, for the calls whose cost depends on how many a process has. */
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "bench.h"

static const rlim_t usual_soft_limit = 1024;

pid_t crowd_tids[MOST_THREADS];
long crowd_size = 1;

static pthread_t threads[MOST_THREADS];
static sem_t turns[MOST_THREADS], done;
/* NULL tells a thread to exit. */
static void (*next_job)(void);

static void *serve(void *number) {
  intptr_t index = (intptr_t)number;
  crowd_tids[index] = gettid();
  for (;;) {
    sem_post(&done);
    REQUIRE(sem_wait(&turns[index]) == 0);
    if (!next_job) return NULL;
    next_job();
  }
}

/* Sessions keep to half of the soft limit. That stays below the hard one, as distributions set it. */
static int make_room_for(long descriptors) {
  struct rlimit limit;
  REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  rlim_t needed = descriptors > cpu_count() ? 2 * (rlim_t)(descriptors + 100) + 8192 : usual_soft_limit;
  rlim_t soft = needed < limit.rlim_max && !getenv("NO_ROOM_ABOVE") ? needed : limit.rlim_max;
  set_limit(RLIMIT_NOFILE, soft, limit.rlim_max);
  return soft >= 2 * (rlim_t)(descriptors + 100);
}

int resize_crowd(long size) {
  if (!make_room_for(size * cpu_count())) return printf("too few descriptors for %ld threads\n", size), 0;
  if (crowd_size == 1) crowd_tids[0] = gettid(), sem_init(&done, 0, 0);
  for (; crowd_size < size; crowd_size++) {
    sem_init(&turns[crowd_size], 0, 0);
    threads[crowd_size] = spawn(serve, (void *)(intptr_t)crowd_size);
    REQUIRE(sem_wait(&done) == 0);
  }
  next_job = NULL;
  while (crowd_size > size) sem_post(&turns[--crowd_size]), join(threads[crowd_size]);
  return 1;
}

void run_on_crowd(void (*job)(void)) {
  next_job = job;
  for (long index = 1; index < crowd_size; index++) REQUIRE(sem_post(&turns[index]) == 0 && sem_wait(&done) == 0);
}
