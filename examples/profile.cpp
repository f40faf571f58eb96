// Profiles the start-up of a made-up game, into each file named on the command line.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <perfcore.hpp>
#include <thread>
#include <vector>

namespace game {

[[gnu::noinline]] std::vector<float> make_terrain(std::size_t side) { return std::vector<float>(side * side, 1.0f); }

[[gnu::noinline]] std::size_t spawn_entities(int count) {
  std::vector<std::array<int, 16>> entities;  // It has no reserve(), so it moves as it grows.
  for (int id = 0; id < count; id++) entities.push_back({id});
  return entities.size();
}

[[gnu::noinline]] long load_textures(std::size_t bytes) {
  char path[] = "/var/tmp/textures-XXXXXX";
  int file = mkstemp(path);
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) return -1;
  auto *textures = static_cast<volatile char *>(mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0));
  madvise(const_cast<char *>(textures), bytes, MADV_RANDOM);
  unlink(path);
  close(file);
  long sum = 0;
  for (std::size_t offset = 0; offset < bytes; offset += offset / (bytes / 8) % 3 ? 4096 : 1 << 20)
    sum += textures[offset];
  return sum;
}

[[gnu::noinline]] bool load_level() {
  std::thread loader([] { load_textures(8 << 20); });
  bool is_loaded = make_terrain(1600).size() > spawn_entities(70000);
  loader.join();
  return is_loaded;
}

}  // namespace game

int main(int argc, char **argv) try {
  perfcore::profile profile;
  game::load_level();
  profile.stop();
  for (int index = 1; index < argc; index++) profile.write(argv[index]);
  if (argc == 1) std::cout << "Name some files to write, such as profile.html or profile.txt\n";
} catch (const perfcore::error &error) {
  std::cerr << error.what() << '\n';
  return 2;
}
