/* An allocator that times itself with regions while it holds its own lock, and has no guard against
 * being entered again. Any allocation of the library's inside a region call would deadlock. */
#include <perfcore.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

void *__libc_malloc(size_t bytes), *__libc_calloc(size_t count, size_t bytes),
    *__libc_realloc(void *block, size_t bytes);
void __libc_free(void *block);

static perfcore_regions *_Atomic regions;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long calls, failures;

static perfcore_regions *begin(void) {
  pthread_mutex_lock(&lock);
  perfcore_regions *used = regions;
  if (used) failures += perfcore_region_enter(used, "allocator") != 0;
  return used;
}

static void *end(perfcore_regions *used, void *block) {
  if (used) failures += perfcore_region_leave(used) != 0;
  calls += used != NULL;
  pthread_mutex_unlock(&lock);
  return block;
}

void *malloc(size_t bytes) {
  perfcore_regions *used = begin();
  return end(used, __libc_malloc(bytes));
}

void *calloc(size_t count, size_t bytes) {
  perfcore_regions *used = begin();
  return end(used, __libc_calloc(count, bytes));
}

void *realloc(void *block, size_t bytes) {
  perfcore_regions *used = begin();
  return end(used, __libc_realloc(block, bytes));
}

void free(void *block) {
  perfcore_regions *used = begin();
  __libc_free(block);
  end(used, NULL);
}

static void *allocate_and_report(void *all) {
  for (int turn = 0; turn < 200; turn++) {
    void *volatile block = malloc(10);
    free(block);
    if (perfcore_regions_report(all, PERFCORE_FORMAT_JSON, NULL, 0) <= 0) abort();
  }
  return NULL;
}

int main(void) {
  perfcore_regions *all;
  pthread_t threads[8];
  if (perfcore_regions_open("page-faults,task-clock", &all) != 0) return 1;
  regions = all;
  for (int index = 0; index < 8; index++) pthread_create(&threads[index], NULL, allocate_and_report, all);
  for (int index = 0; index < 8; index++) pthread_join(threads[index], NULL);
  regions = NULL;
  struct perfcore_region_stats stats = {.size = sizeof stats};
  if (perfcore_regions_get(all, "allocator", 0, &stats) != 0) return 1;
  printf("%ld calls, %ld failures, %ld counted\n", calls, failures, (long)stats.calls);
  return failures != 0 || calls < 3200 || (long)stats.calls != calls;
}
