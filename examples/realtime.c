/* Takes an audio callback from thousands of page faults to none: guard, report, prefault, guard again. */
#include <perfcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DELAY_BYTES = 4 << 20, SCRATCH_BYTES = 4 << 20, STACK_BYTES = 256 << 10 };

/* Each voice has a delay line that it has not used yet. */
static char delay_lines[2][DELAY_BYTES];

/* It stands for real signal processing, which the compiler cannot take out. */
static void fill(char *samples, size_t bytes) {
  memset(samples, 1, bytes);
  __asm__ volatile("" : : "r"(samples) : "memory");
}

__attribute__((noinline)) static void render(int voice) {
  char *scratch = malloc(SCRATCH_BYTES), block[STACK_BYTES];
  if (scratch) fill(scratch, SCRATCH_BYTES);
  fill(delay_lines[voice], DELAY_BYTES);
  fill(block, sizeof block);
  free(scratch);
}

static int is_clean(perfcore_guard *guard, int voice) {
  int clean = PERFCORE_NO_FAULTS(guard, render(voice));
  puts(clean ? "No faults." : perfcore_last_error());
  return clean;
}

int main(void) {
  perfcore_guard *guard;
  if (perfcore_guard_open(NULL, &guard) < 0) return fprintf(stderr, "%s\n", perfcore_last_error()), 2;
  puts("As it is:");
  is_clean(guard, 0);

  /* One call for each kind of memory in that report. */
  if (perfcore_prefault_program(0) < 0 || perfcore_prefault_stack(2 * STACK_BYTES, 0) < 0 ||
      perfcore_prefault_heap(SCRATCH_BYTES, 0) < 0)
    return fprintf(stderr, "%s\n", perfcore_last_error()), 1;
  puts("\nPrefaulted:");
  int clean = is_clean(guard, 1);
  perfcore_guard_close(guard);
  return !clean;
}
