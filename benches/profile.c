/* A profile's calls beside a bare session with call chains. Only perf writes such reports: see profile.sh. */
#include <execinfo.h>
#include <stdlib.h>

#include "api.h"
#include "bare.h"

enum { PAGES = 1000 };
enum { OPEN, STOP, FIRST_WRITE, TEXT, HTML, FOLDED, PPROF, PERFETTO };
static const char *const paths[] = {"profile.txt", "profile.html", "profile.folded", "profile.pb.gz", "profile.json"};
static char *memory, *next_page;

static void fault_once(void) { next_page = write_pages(next_page, 1); }

/* The same number of faults, however many threads share them. */
static void fault_on_crowd(void) {
  discard_pages(next_page = memory, PAGES);
  run_on_crowd(fault_once);
  write_pages(next_page, (size_t)(PAGES - (crowd_size - 1)));
}

static void our_recording(long events, double *ns) {
  const char *list = event_list("minor-faults", events);
  profile_t profile = NULL;
  ns[OPEN] = TIME_OF(1, profile = profile_open(list));
  fault_on_crowd();
  ns[STOP] = TIME_OF(1, profile_stop(profile), profile_close(profile));
}

static void bare_recording(long events, double *ns) {
  ns[OPEN] = TIME_OF(1, bare_open_profile(events));
  fault_on_crowd();
  ns[STOP] = TIME_OF(1, bare_stop(), bare_detach());
}

/* The first write reads the symbols. */
static void our_writes(long events, double *ns) {
  profile_t profile = profile_open(event_list("minor-faults", events));
  fault_on_crowd();
  profile_stop(profile);
  ns[FIRST_WRITE] = TIME_OF(1, profile_write(profile, paths[0]));
  unlink(paths[0]);
  for (size_t format = 0; format < LENGTH(paths); format++)
    ns[TEXT + format] = TIME_OF(1, profile_write(profile, paths[format])), unlink(paths[format]);
  profile_close(profile);
}

enum { SYMBOLIZER_OPEN, FIRST_CHAIN, NEW_ADDRESS, KNOWN_CHAIN };

static void our_symbolizing(long unused, double *ns) {
  void *returns[DEEPEST_CHAIN];
  uint64_t chain[DEEPEST_CHAIN];
  size_t length = (size_t)backtrace(returns, DEEPEST_CHAIN);
  for (size_t index = 0; index < length; index++) chain[index] = (uintptr_t)returns[index];
  uint64_t in_libc = (uintptr_t)qsort;
  symbolizer_t symbolizer = NULL;
  ns[SYMBOLIZER_OPEN] = TIME_OF(1, symbolizer = symbolizer_open());
  ns[FIRST_CHAIN] = TIME_OF(1, symbolize(symbolizer, chain, length));
  ns[NEW_ADDRESS] = TIME_OF(1, symbolize(symbolizer, &in_libc, 1));
  ns[KNOWN_CHAIN] = TIME_OF(1000, symbolize(symbolizer, chain, length));
  symbolizer_close(symbolizer);
  (void)unused;
}

void bench_profile(void) {
  static const struct step symbolizing[] = {{SYMBOLIZER_OPEN, "symbolizer: open", NULL},
                                            {FIRST_CHAIN, "symbolize: first chain", NULL},
                                            {NEW_ADDRESS, "symbolize: a new address in libc", NULL},
                                            {KNOWN_CHAIN, "symbolize: a known chain", NULL}};
  static const struct step recording[] = {{OPEN, "open", "attach, a thread"}, {STOP, "stop+close", "join, close each"}};
  static const struct step writes[] = {
      {FIRST_WRITE, "first write", NULL}, {TEXT, "write text", NULL},   {HTML, "write HTML", NULL},
      {FOLDED, "write folded", NULL},     {PPROF, "write pprof", NULL}, {PERFETTO, "write Perfetto", NULL},
  };
  char directory[] = "/tmp/perfcore-bench-XXXXXX";
  memory = fresh_pages(PAGES);
  keep_hooks_on();
  COMPARE_STEPS(recording, our_recording, bare_recording, BY_EVENTS, 11);
  COMPARE_STEPS(recording, our_recording, bare_recording, BY_THREADS, 7);
  REQUIRE(mkdtemp(directory) && chdir(directory) == 0);
  COMPARE_STEPS(writes, our_writes, NULL, BY_THREADS, 3);
  rmdir(directory);
  COMPARE_STEPS(symbolizing, our_symbolizing, NULL, SMALLEST, 3);
}
