/* Usage: faulter FAULTS [ENDING]. Takes that many faults, then ends in the named way. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGES = 2500 };

__attribute__((noipa)) static void touch_pages(volatile char *memory, long pages, long page_size) {
  __asm__ volatile("" : : "r"(__builtin_frame_address(0)) : "memory");
  for (long page = 0; page < pages; page++) memory[page * page_size] = 1;
  __asm__ volatile("" : : : "memory");
}

static void take_faults(long faults) {
  long page_size = sysconf(_SC_PAGESIZE);
  for (; faults > 0; faults -= PAGES) {
    char *memory = mmap(NULL, PAGES * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, PAGES * page_size, MADV_NOHUGEPAGE);
    touch_pages(memory, faults < PAGES ? faults : PAGES, page_size);
    munmap(memory, PAGES * page_size);
  }
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int has_pending(int signal) {
  sigset_t pending;
  return sigpending(&pending) != 0 || sigismember(&pending, signal);
}

int main(int argc, char **argv) {
  const char *ending = argc > 2 ? argv[2] : "";
  int first_descriptor = open("/dev/null", O_RDONLY);
  if (strcmp(ending, "closefrom") == 0) closefrom(3);
  double began = seconds();
  take_faults(atol(argv[1]));
  if (strcmp(ending, "time") == 0) return printf("%.6f\n", seconds() - began) < 0;
  printf("descriptor %d\n", first_descriptor);
  if (strcmp(ending, "pthread_exit") != 0) fflush(stdout);
  if (chdir("/") != 0) return 1;
  if (strcmp(ending, "fork") == 0 && (fork() == 0 ? take_faults(77), 0 : wait(NULL) < 0)) return 1;
  if (strcmp(ending, "pthread_exit") == 0) pthread_exit(NULL);
  if (strcmp(ending, "pause") == 0) sleep(2);
  if (strcmp(ending, "wait") == 0 && (usleep(500000) != 0 || wait(NULL) >= 0 || has_pending(SIGCHLD))) return 1;
  if (strcmp(ending, "sudden") == 0) _exit(7);
  if (strcmp(ending, "_exit") == 0) sleep(2), _exit(7);
  if (strcmp(ending, "signal") == 0) sleep(2), raise(SIGKILL);
  if (strcmp(ending, "exec") == 0) sleep(2), execl(argv[0], argv[0], "77", "pause", (char *)NULL);
  return 7;
}
