// Faults once at the end of each of 30,000 different stacks, whose functions have names of about 1,500 letters.
#include <sys/mman.h>

#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

using Table = std::map<std::string, std::vector<std::string>>;
enum { FUNCTIONS = 200, DEPTH = 12, STACKS = 30000, PAGE = 4096 };
using Step = void (*)(unsigned path, int depth, volatile char *page);
extern const std::array<Step, FUNCTIONS> steps;

template <int Number, class First, class Second>
__attribute__((noipa)) void visit(unsigned path, int depth, volatile char *page) {
  if (depth == 0)
    *page = 1;
  else
    steps[(path >> 8) % FUNCTIONS](path * 1664525 + 1013904223, depth - 1, page);
}

template <int... Numbers>
constexpr std::array<Step, FUNCTIONS> all_steps(std::integer_sequence<int, Numbers...>) {
  return {visit<Numbers, Table, Table>...};
}
const std::array<Step, FUNCTIONS> steps = all_steps(std::make_integer_sequence<int, FUNCTIONS>());

int main() {
  void *memory = mmap(nullptr, STACKS * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, STACKS * PAGE, MADV_NOHUGEPAGE);
  for (unsigned stack = 0; stack < STACKS; stack++) steps[0](stack, DEPTH, static_cast<char *>(memory) + stack * PAGE);
}
