/* Usage: storm FAULTS CYCLE [THREADS]
 * Faults inside malloc, from two callers at the same depth. Of each CYCLE calls the first three tenths are `one`'s. */
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { BLOCKS = 4096, PAGE = 4096, MOST_THREADS = 64 };
static long faults, cycle;

__attribute__((noipa)) static void *one(void) { return malloc(PAGE - 8); }
__attribute__((noipa)) static void *two(void) { return malloc(PAGE - 8); }

static void grow_heap(void) {
  static void *blocks[BLOCKS];
  for (long call = 0; call < faults; call++) {
    blocks[call % BLOCKS] = call % cycle < cycle * 3 / 10 ? one() : two();
    if (call % BLOCKS < BLOCKS - 1) continue;
    for (int index = BLOCKS; index-- > 0;) free(blocks[index]);
    malloc_trim(0);
  }
}

static inline __attribute__((always_inline)) void *touch(void) {
  enum { PAGES = 100 };
  volatile char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (long call = 0; call < faults; call++) {
    memory[call % PAGES * PAGE] = 1;
    if (call % PAGES == PAGES - 1) madvise((void *)memory, PAGES * PAGE, MADV_DONTNEED);
  }
  return NULL;
}

__attribute__((noipa)) static void *one_in_four(void *unused) { return (void)unused, touch(); }
__attribute__((noipa)) static void *three_in_four(void *unused) { return (void)unused, touch(); }

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  long threads = argc > 3 ? atol(argv[3]) : 1;
  if (threads < 1 || threads > MOST_THREADS) return 2;
  faults = atol(argv[1]) / threads;
  cycle = atol(argv[2]);
  if (threads == 1) return grow_heap(), 0;
  pthread_t started[MOST_THREADS];
  for (long index = 0; index < threads; index++)
    pthread_create(&started[index], NULL, index % 4 ? three_in_four : one_in_four, NULL);
  for (long index = 0; index < threads; index++) pthread_join(started[index], NULL);
  return 0;
}
