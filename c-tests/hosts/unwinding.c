/* Built with -fexceptions, so pthread_exit unwinds through the assertion as an exception would. */
#include <perfcore.h>
#include <pthread.h>

static perfcore_guard *guard;
static uint64_t open_block_faults;

static void try_to_leave(void *unused) {
  (void)unused;
  open_block_faults = perfcore_guard_leave(guard);
}

static void *exit_inside_a_block(void *unused) {
  if (perfcore_guard_open(NULL, &guard) != 0) return NULL;
  pthread_cleanup_push(try_to_leave, NULL);
  (void)PERFCORE_NO_FAULTS(guard, pthread_exit(NULL));
  pthread_cleanup_pop(0);
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, exit_inside_a_block, NULL);
  pthread_join(thread, NULL);
  return open_block_faults != UINT64_MAX;
}
