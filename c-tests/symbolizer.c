/* Addresses to names. c-tests/names has the kinds of debug information. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "recorder.h"

enum { MOST_FRAMES = 32 };
static perfcore_symbolizer *symbolizer;
static struct perfcore_frame frames[MOST_FRAMES];
static int frame_count;

enum { STORE_LINE = __LINE__ + 1 };
static inline __attribute__((always_inline)) void store(volatile char *byte) { *byte = 1; }

__attribute__((noipa)) static void touch(char *memory) { store(memory); }

static void name_sample(struct recorder *recorder, const struct perfcore_sample *sample) {
  if (sample->addr == (uintptr_t)recorder->memory)
    frame_count = perfcore_symbolize(symbolizer, sample->callchain, sample->callchain_len, frames, MOST_FRAMES);
}

TEST(symbolizer_names_a_chain_in_a_callback) {
  CHECK_EQ(perfcore_symbolizer_open(0, &symbolizer), 0);
  struct recorder *recorder = attach_recorder(1, ALL_FAULTS, OPTS(.flags = PERFCORE_SESSION_CALLCHAINS));
  recorder->on_sample = name_sample;
  const int call_line = __LINE__ + 1;
  touch(recorder->memory);
  perfcore_session_stop(recorder->session);
  CHECK_RANGE(frame_count, 4, MOST_FRAMES);
  CHECK(!strcmp(frames[0].function, "store") && !strcmp(frames[1].function, "touch"));
  CHECK_CONTAINS(frames[0].file, "symbolizer.c");
  CHECK_CONTAINS(frames[0].module, "/tests-");
  CHECK_EQ(frames[0].line, STORE_LINE);
  CHECK_EQ(frames[1].index, 0);
  CHECK_EQ(frames[2].index, 1);
  CHECK_CONTAINS(frames[2].function, "_names_a_chain_in_a_callback");
  CHECK_EQ(frames[2].line, call_line);
  CHECK(!strcmp(frames[frame_count - 1].function, "_start"));
}

TEST(symbolizer_outlives_another_process) {
  pid_t child = fork();
  if (child == 0) _exit(pause());
  CHECK_EQ(perfcore_symbolizer_open(child, &symbolizer), 0);
  REQUIRE(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
  const uint64_t chain[] = {(uintptr_t)read_pages, 8};
  CHECK_EQ(perfcore_symbolize(symbolizer, chain, 2, NULL, 0), 2);
  CHECK_EQ(perfcore_symbolize(symbolizer, chain, 2, frames, MOST_FRAMES), 2);
  CHECK(!strcmp(frames[0].function, "read_pages"));
  CHECK(!strcmp(frames[1].function, "[unknown]") && !*frames[1].file && !*frames[1].module);
  CHECK_EQ(perfcore_symbolize(symbolizer, chain, (size_t)1 << 40, frames, 1), -EINVAL);
  CHECK_ERROR("at most");
  perfcore_symbolizer_close(symbolizer);
  CHECK_EQ(perfcore_symbolizer_open(child, &symbolizer), -ESRCH);
}
