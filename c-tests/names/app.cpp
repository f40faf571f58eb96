// Faults in functions that are hard to name. Each takes a number of faults of its own.
#include <sys/mman.h>
#include <unistd.h>

static volatile char *memory;
static long page_size;

#define TOUCH(pages) \
  for (int page = 0; page < pages; page++) *memory = 1, memory += page_size

namespace audio {
struct Mixer {
  __attribute__((noinline)) void mix(int);
};

inline __attribute__((always_inline)) void ramp() { TOUCH(101); }

void Mixer::mix(int) { ramp(); }
}  // namespace audio

namespace {
struct Reader {
  __attribute__((noinline)) static void run() { TOUCH(102); }
  __attribute__((always_inline)) static void skip() { TOUCH(103); }
};
}  // namespace

extern "C" __attribute__((noinline)) void two_loops() {
  TOUCH(4);
  TOUCH(100);
}

int main() {
  page_size = sysconf(_SC_PAGESIZE);
  void *pages = mmap(nullptr, 500 * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(pages, 500 * page_size, MADV_NOHUGEPAGE);
  memory = static_cast<char *>(pages);
  audio::Mixer().mix(0);
  Reader::run();
  Reader::skip();
  two_loops();
}
