// Faults in a function whose name doubles in length DOUBLINGS times.
#include <sys/mman.h>

template <class Left, class Right>
struct Pair {};

template <int Doublings>
struct Doubled {
  using Half = typename Doubled<Doublings - 1>::Whole;
  using Whole = Pair<Half, Half>;
};

template <>
struct Doubled<0> {
  using Whole = double;
};

enum { PAGES = 2000, PAGE_BYTES = 1 << 16 };

template <class Expression>
void evaluate(volatile char *memory) {
  for (long page = 0; page < PAGES; page++) memory[page * PAGE_BYTES] = 1;
}

int main() {
  void *memory = mmap(nullptr, PAGES * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, PAGES * PAGE_BYTES, MADV_NOHUGEPAGE);
  evaluate<Doubled<DOUBLINGS>::Whole>(static_cast<char *>(memory));
}
