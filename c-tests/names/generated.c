/* Runs code that has no file: its own, named in a perf map, then the vDSO's and a PLT stub's. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
static const unsigned char store_byte[] = {0xc6, 0x07, 0x01, 0xc3};
#else
static const unsigned store_byte[] = {0x39000000, 0xd65f03c0};
#endif

static int run_generated_code(void) {
  long page_size = sysconf(_SC_PAGESIZE);
  char *code = mmap(NULL, page_size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *data = mmap(NULL, 40 * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, store_byte, sizeof store_byte);
  __builtin___clear_cache(code, code + sizeof store_byte);
  for (int page = 0; page < 40; page++) ((void (*)(char *))code)(data + page * page_size);
  /* By then the profile has been written once without the map. */
  usleep(200000);
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  fprintf(map, "%lx %zx JS:*store byte\n", (unsigned long)code, sizeof store_byte);
  puts(path);
  return fclose(map);
}

int tiny(int number);

int main(int count, char **arguments) {
  (void)count;
  if (strcmp(arguments[1], "jit") == 0) return run_generated_code();
  struct timespec resolution;
  while (clock() < CLOCKS_PER_SEC / 4) {
    for (int call = 0; call < 100000; call++) {
      if (strcmp(arguments[1], "vdso") == 0)
        clock_getres(CLOCK_MONOTONIC, &resolution);
      else
        tiny(call);
    }
  }
}
