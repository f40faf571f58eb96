/* What the page's tests look at: three threads in turn, each with faults of its own kind. Some names are hostile. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())

static volatile char *fresh(size_t pages) {
  char *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, pages * PAGE, MADV_NOHUGEPAGE);
  return memory;
}

/* The pauses let the profile keep up with the copies of the stack. */
#define EACH_PAGE(pages, access)                                               \
  for (size_t page = 0, bytes = PAGE, count = (pages); page < count; page++) { \
    access;                                                                    \
    if (page % 100 == 99) usleep(3000);                                        \
  }
#define WRITES(pages) EACH_PAGE(pages, memory[page * bytes] = 1)

static size_t buffer_pages;
static volatile char *buffer;

static void fill_buffer(volatile char *memory) { WRITES(buffer_pages); }
static void copy_on_write(volatile char *memory) { WRITES(500); }
static void hostile(volatile char *memory) __asm__("\"<img src=x onerror=alert(1)></script>&amp;\"");
static void hostile(volatile char *memory) { WRITES(77); }

static void *writer(void *unused) {
  pthread_setname_np(pthread_self(), "writer");
  fill_buffer(buffer);
  return unused;
}

/* It is called from deep inside libc. */
static int compare(const void *one, const void *other) {
  static int calls;
  if (calls++ == 0) hostile(fresh(77));
  return *(const char *)one - *(const char *)other;
}

static void *sorter(void *unused) {
  pthread_setname_np(pthread_self(), "<b>\"sorter\"");
  char letters[256] = {0};
  qsort(letters, sizeof letters, 1, compare);
  volatile char *memory = fresh(500);
  EACH_PAGE(500, (void)memory[page * bytes]);
  copy_on_write(memory);
  /* Its only fault in the buffer. */
  buffer[4095 * PAGE] = 1;
  return unused;
}

static void load_start(void) {
  int file = open("<i>song.wav", O_CREAT | O_RDWR, 0600);
  if (write(file, (char *)fresh(1), PAGE) < 0 || ftruncate(file, 64 << 20) < 0 || fsync(file) < 0) abort();
  posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  (void)*(volatile char *)mmap(NULL, 64 << 20, PROT_READ, MAP_SHARED, file, 0);
}

int main(int argc, char **argv) {
  pthread_t thread;
  buffer_pages = argc > 1 ? (size_t)atoi(argv[1]) : 0;
  buffer = fresh(4096);
  /* Their own first faults come here. */
  usleep((useconds_t)PAGE);
  pthread_create(&thread, NULL, writer, NULL);
  pthread_join(thread, NULL);
  usleep(300000);
  pthread_create(&thread, NULL, sorter, NULL);
  pthread_join(thread, NULL);
  load_start();
  usleep(300000);
  return 0;
}
