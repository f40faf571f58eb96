// The code that the two examples test.
#include <cstddef>
#include <cstdlib>
#include <vector>

class mixer {
 public:
  explicit mixer(std::size_t frames) : buffer_(frames) {}

  void render() {
    for (float &sample : buffer_) sample = 0.5f * sample + 1;
  }

  // This is the mistake that the tests are to catch.
  static void render_with_a_new_buffer(std::size_t frames) {
    volatile float *buffer = static_cast<float *>(std::malloc(frames * sizeof(float)));
    for (std::size_t frame = 0; buffer && frame < frames; frame++) buffer[frame] = 1;
    std::free(const_cast<float *>(buffer));
  }

 private:
  std::vector<float> buffer_;
};
