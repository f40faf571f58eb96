/* A million faults on 32,768 different stacks of 35 frames, in a random order, from four threads. */
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEPTH = 15, THREADS = 4, PAGES = 1000, ROUNDS = 250 };

static void step(char *page, uint32_t turns, int depth);

static void left(char *page, uint32_t turns, int depth) { step(page, turns, depth); }
static void right(char *page, uint32_t turns, int depth) { step(page, turns, depth); }

static void step(char *page, uint32_t turns, int depth) {
  if (depth == 0)
    *page = 1;
  else
    (turns & 1 ? left : right)(page, turns >> 1, depth - 1);
}

static void *work(void *seed) {
  uint64_t random = (uintptr_t)seed;
  size_t page_bytes = (size_t)getpagesize();
  char *memory = mmap(NULL, PAGES * page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, PAGES * page_bytes, MADV_NOHUGEPAGE);
  for (int round = 0; round < ROUNDS; round++) {
    for (size_t page = 0; page < PAGES; page++) {
      random = random * 6364136223846793005u + 1442695040888963407u;
      step(memory + page * page_bytes, (uint32_t)(random >> 40), DEPTH);
    }
    madvise(memory, PAGES * page_bytes, MADV_DONTNEED);
    /* In a faster storm, stacks would be borrowed. */
    usleep(20000);
  }
  return NULL;
}

int main(void) {
  for (uintptr_t number = 0; number < THREADS; number++) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)number);
    pthread_join(thread, NULL);
  }
  return 0;
}
