/* Takes an audio callback from thousands of page faults to none: guard, report, prefault, guard again. */
#include <perfcore.h>
#include <stdio.h>
#include <stdlib.h>

enum { DELAY_BYTES = 4 << 20, SCRATCH_BYTES = 4 << 20, STACK_BYTES = 256 << 10 };

/* Each voice has a delay line that it has not used yet. */
static char delay_lines[2][DELAY_BYTES];

/* The loops stand for real signal processing. */
__attribute__((noinline)) static void render(int voice) {
  char *scratch = malloc(SCRATCH_BYTES);
  volatile char block[STACK_BYTES], *mix = scratch, *delay = delay_lines[voice];
  for (size_t index = 0; index < STACK_BYTES; index++) block[index] = (char)index;
  for (size_t index = 0; index < DELAY_BYTES; index++) delay[index] = block[index % STACK_BYTES];
  for (size_t index = 0; mix && index < SCRATCH_BYTES; index++) mix[index] = delay[index % DELAY_BYTES];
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
