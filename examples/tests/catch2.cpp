// Real-time assertions in Catch2 2. For version 3, include <catch2/catch_test_macros.hpp> instead.
#define CATCH_CONFIG_MAIN
#include <malloc.h>

#include <catch2/catch.hpp>
#include <perfcore.hpp>

#include "mixer.h"

TEST_CASE("the mixer") {
  perfcore_guard_opts opts = {};
  opts.flags = PERFCORE_GUARD_REALTIME;
  perfcore::guard guard(opts);

  SECTION("renders safely") {
    mixer audio(4096);
    audio.render();  // Code faults the first time that it runs.
    bool is_safe = PERFCORE_REALTIME_SAFE(guard.get(), audio.render());
    INFO(perfcore_last_error());
    CHECK(is_safe);
  }

  SECTION("is over budget with a new buffer") {
    mixer::render_with_a_new_buffer(1 << 20);
    mixer::render_with_a_new_buffer(1 << 20);
    malloc_trim(0);  // Otherwise malloc would hand out the same pages again, and hide their faults.
    CHECK_FALSE(PERFCORE_FAULTS_AT_MOST(guard.get(), 1, mixer::render_with_a_new_buffer(1 << 20)));
  }
}
