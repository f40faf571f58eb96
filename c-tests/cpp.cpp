// The C++ header.
#include <perfcore.hpp>
#include <stdexcept>
#include <type_traits>

extern "C" {
#include "harness.h"
}

static_assert(!std::is_copy_constructible_v<perfcore::counters> &&
              std::is_nothrow_move_constructible_v<perfcore::counters>);
static_assert(!std::is_copy_constructible_v<perfcore::session> && std::is_nothrow_move_assignable_v<perfcore::session>);

TEST(cpp_counters_move_and_close) {
  int before = open_descriptors();
  char *memory = fresh_pages(6);
  {
    perfcore::counters first("minor-faults,task-clock");
    first.start();
    write_pages(memory, 6);
    perfcore::counters second = std::move(first);
    CHECK_EQ(second.read()[0].raw, 6);
    CHECK_EQ(second.size(), 2);
    CHECK(second.unit(1) == std::string("ns"));
    CHECK(!first.get());
  }
  CHECK_EQ(open_descriptors(), before);
  CHECK_CONTAINS(perfcore::diagnose().c_str(), "Locked memory");
}

TEST(cpp_errors_are_exceptions) {
  int code = 0;
  try {
    perfcore::counters counters("cycels");
  } catch (const perfcore::error &error) {
    CHECK_CONTAINS(error.what(), "\"cycles\"");
    code = error.code().value();
  }
  CHECK_EQ(code, ENOENT);
}

TEST(cpp_regions_are_scoped) {
  perfcore::regions regions("minor-faults");
  char *memory = fresh_pages(200);
  for (int index = 0; index < 200; index++) {
    std::string name = "region " + std::to_string(index);
    perfcore::region scope(regions, name.c_str());
    memory = write_pages(memory, 1);
  }
  CHECK_EQ(regions.stats("region 7", 0).total, 1);
  CHECK_CONTAINS(regions.report(PERFCORE_FORMAT_CSV).c_str(), "\nregion 199,1,faults per call,,1,");
}

TEST(cpp_region_that_ends_out_of_order_is_an_error) {
  perfcore::regions regions("minor-faults");
  char *memory = fresh_pages(12);
  std::optional<perfcore::region> first, second;
  first.emplace(regions, "first");
  memory = write_pages(memory, 2);
  second.emplace(regions, "second");
  memory = write_pages(memory, 3);
  first.reset();
  second.reset();
  CHECK_ERROR("\"first\" ended out of order");
  perfcore_region_stats stats = {sizeof stats, 0, 0, 0, 0, 0, 0, 0};
  CHECK_EQ(perfcore_regions_get(regions.get(), "first", 0, &stats), -ENOENT);
  CHECK(regions.stats("second", 0).total >= 3);
  CHECK(regions.stats("second", 0).flags & PERFCORE_VALUE_OUT_OF_ORDER);
  CHECK_CONTAINS(regions.report().c_str(), "ended out of order");

  first.emplace(regions, "first");
  write_pages(memory, 7);
  first->leave();
  CHECK_EQ(regions.stats("first", 0).total, 7);
  CHECK(regions.stats("first", 0).flags & PERFCORE_VALUE_OUT_OF_ORDER);
}

TEST(cpp_region_that_ends_on_another_thread_leaves_that_threads_alone) {
  static perfcore::regions regions("minor-faults");
  CHECK_EQ(perfcore_region_enter(regions.get(), "outer"), 0);
  perfcore::region moved(regions, "moved");
  auto end_it = [](void *scope) -> void * {
    perfcore::region own(regions, "own");
    int code = 0;
    try {
      static_cast<perfcore::region *>(scope)->leave();
    } catch (const perfcore::error &error) {
      code = error.code().value();
    }
    CHECK_EQ(code, EINVAL);
    return nullptr;
  };
  join(spawn(end_it, &moved));
  CHECK_EQ(perfcore_region_leave(regions.get()), 0);
  CHECK_EQ(regions.stats("outer", 0).calls, 1);
  CHECK_EQ(regions.stats("own", 0).calls, 1);
  CHECK_EQ(regions.stats("own", 0).flags & PERFCORE_VALUE_OUT_OF_ORDER, 0);
}

TEST(cpp_series_yields_ticks) {
  need_perf_events();
  perfcore::series series("task-clock", std::chrono::milliseconds(5));
  spin_ms(50);
  CHECK(series.next(0));
  CHECK(series.values()[0].value > 0);
}

TEST(cpp_session_takes_lambdas_and_carries_their_exceptions) {
  need_perf_events();
  char *memory = fresh_pages(4);
  int seen = 0, stops = 0, caught = 0;
  perfcore::listener listener;
  listener.on_sample = [&](const perfcore_sample &sample) {
    if (sample.addr - reinterpret_cast<uintptr_t>(memory) < 4 * page_size && ++seen == 2)
      throw std::runtime_error("enough");
  };
  listener.on_stop = [&] { stops++; };
  perfcore::session first({{"minor-faults", 0, 0, 0, 0}}, listener), session = std::move(first);
  session.attach();
  write_pages(memory, 4);
  try {
    session.run();
  } catch (const std::runtime_error &error) {
    caught = error.what() == std::string("enough");
  }
  CHECK(caught);
  CHECK_EQ(seen, 4);
  CHECK_EQ(stops, 1);
  CHECK(session.stats().samples >= 4);
}

TEST(cpp_session_takes_a_lone_lambda) {
  need_perf_events();
  char *memory = fresh_pages(4);
  int seen = 0, caught = 0;
  perfcore::session session({{"minor-faults", 0, 0, 0, 0}},
                            [&, owned = std::make_unique<int>(4)](const perfcore_sample &sample) {
                              if (sample.addr - reinterpret_cast<uintptr_t>(memory) < 4 * page_size && ++seen == *owned)
                                throw 7;
                            });
  session.attach();
  write_pages(memory, 4);
  try {
    session.drain();
  } catch (int thrown) {
    caught = thrown;
  }
  CHECK_EQ(seen, 4);
  CHECK_EQ(caught, 7);
}

TEST(cpp_guard_is_scoped) {
  perfcore::guard guard;
  char *memory = fresh_pages(300);
  std::uint64_t total = 0;
  for (int block = 0; block < 2; block++) {
    perfcore::guarded scope(guard, &total);
    memory = write_pages(memory, 150);
  }
  CHECK_EQ(total, 300);
  CHECK_EQ(guard.take_faults().size(), guard.capabilities() & PERFCORE_GUARD_HAS_LOCATIONS ? 300 : 0);
  CHECK_CONTAINS(guard.report().c_str(), "300 ");
}

[[noreturn]] __attribute__((noipa)) static void throw_seven() { throw 7; }

TEST(cpp_exception_closes_the_block_of_an_assertion) {
  perfcore::guard guard;
  int caught = 0;
  for (int attempt = 0; attempt < 40; attempt++) {
    try {
      (void)PERFCORE_NO_FAULTS(guard.get(), throw_seven());
    } catch (int) {
      caught++;
    }
  }
  CHECK_EQ(caught, 40);
  CHECK(PERFCORE_NO_FAULTS(guard.get(), caught++));
  CHECK_EQ(guard.leave(), UINT64_MAX);
}

TEST(cpp_guarded_block_that_ends_out_of_order_is_unknown) {
  perfcore::guard guard;
  char *memory = fresh_pages(5);
  std::uint64_t first_total = 0, second_total = 0;
  std::optional<perfcore::guarded> first, second;
  first.emplace(guard, &first_total);
  memory = write_pages(memory, 2);
  second.emplace(guard, &second_total);
  first.reset();
  write_pages(memory, 3);
  second.reset();
  CHECK_EQ(first_total, UINT64_MAX);
  CHECK_EQ(second_total, 3);
  CHECK_EQ(guard.leave(), UINT64_MAX);
}

namespace audio {
template <class Sample>
struct mixer {
  __attribute__((noipa)) static void render(volatile Sample *out) { *out = 1; }
};
}  // namespace audio

TEST(cpp_profile_demangles) {
  need_perf_events();
  perfcore::profile profile;
  audio::mixer<char>::render(fresh_pages(1));
  profile.stop();
  profile.write(scratch_path("cpp.txt"));
  CHECK_CONTAINS(take_file(scratch_path("cpp.txt")), "audio::mixer<char>::render");
}

TEST(cpp_symbolizer_names_an_address) {
  perfcore::symbolizer symbolizer;
  auto frames = symbolizer.symbolize(reinterpret_cast<std::uintptr_t>(&audio::mixer<char>::render));
  CHECK_EQ(frames.size(), 1);
  CHECK_CONTAINS(frames[0].function, "audio::mixer<char>::render");
  CHECK_CONTAINS(frames[0].file, "cpp.cpp");
}
