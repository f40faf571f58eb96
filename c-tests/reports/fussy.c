/* Usage: fussy allocator | fussy data FILE. Programs that a profiler could easily disturb. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern void *__libc_malloc(size_t);
static volatile int is_locked;

static void lock(void) { is_locked = 1; }
static void unlock(void) { is_locked = 0; }

/* An allocator that is locked around a fork would hang here. */
void *malloc(size_t size) {
  if (is_locked) abort();
  return __libc_malloc(size);
}

int main(int argc, char **argv) {
  if (argc > 2) {
    close(2);
    return open(argv[2], O_WRONLY | O_CREAT, 0600) != 2 || system("rm -r vanishing") != 0;
  }
  int status;
  pthread_atfork(lock, unlock, unlock);
  if (fork() == 0) exit(0);
  return wait(&status) < 0 || status != 0;
}
