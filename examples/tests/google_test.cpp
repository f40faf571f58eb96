// Real-time assertions in GoogleTest. Link with -lgtest -lgtest_main.
#include <gtest/gtest.h>
#include <malloc.h>

#include <perfcore.hpp>

#include "mixer.h"

class Realtime : public testing::Test {
 protected:
  static perfcore_guard_opts options() {
    perfcore_guard_opts opts = {};
    opts.flags = PERFCORE_GUARD_REALTIME;
    return opts;
  }

  perfcore::guard guard{options()};
};

TEST_F(Realtime, RenderingIsSafe) {
  mixer audio(4096);
  audio.render();  // Code faults the first time that it runs.
  EXPECT_TRUE(PERFCORE_REALTIME_SAFE(guard.get(), audio.render())) << perfcore_last_error();
}

TEST_F(Realtime, ANewBufferIsOverBudget) {
  mixer::render_with_a_new_buffer(1 << 20);
  mixer::render_with_a_new_buffer(1 << 20);
  malloc_trim(0);  // Otherwise malloc would hand out the same pages again, and hide their faults.
  EXPECT_FALSE(PERFCORE_FAULTS_AT_MOST(guard.get(), 1, mixer::render_with_a_new_buffer(1 << 20)));
}
