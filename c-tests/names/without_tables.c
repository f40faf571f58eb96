/* Built with frame pointers and no unwind tables, in a program whose other code has tables. */
#include <sys/mman.h>

#define FUNCTION __attribute__((noipa)) static

/* It fills the stack with addresses of code, as calls that have returned do. */
FUNCTION void earlier(void) {
  void (*volatile stale[64])(void);
  for (int index = 0; index < 64; index++) stale[index] = earlier + 1;
}

FUNCTION void nothing(volatile char *unused) { (void)unused; }

FUNCTION void touch(void) {
  volatile char local[128];
  nothing(local);
  for (int page = 0; page < 40; page++)
    *(volatile char *)mmap(0, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
}

int main(void) {
  earlier();
  touch();
}
