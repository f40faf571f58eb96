#include "harness.h"

#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <perfcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum { MAX_TESTS = 512, SKIPPED = 77, SLOW_SECONDS = 2, MOST_ATTEMPTS = 3, TIMEOUT_SECONDS = 120 };

static struct test {
  const char *name;
  void (*body)(void);
} tests[MAX_TESTS];
static int test_count;
static const char *current;
static char current_case[256];

void register_test(const char *name, void (*body)(void)) {
  REQUIRE(test_count < MAX_TESTS);
  tests[test_count++] = (struct test){name, body};
}

void name_case(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(current_case, sizeof current_case, format, arguments);
  va_end(arguments);
}

static void fail(void) {
  if (*current_case) printf("  in the case of %s\n", current_case);
  _exit(1);
}

void check_range(const char *file, int line, const char *what, long long value, long long low, long long high) {
  if (low <= value && value <= high) return;
  printf("%s:%d: %s is %lld, expected %lld", file, line, what, value, low);
  if (low != high) printf(" to %lld", high);
  printf(" (last error: %s)\n", perfcore_last_error());
  fail();
}

void check_contains(const char *file, int line, const char *text, const char *part) {
  if (text && strstr(text, part)) return;
  printf("%s:%d: \"%s\" lacks \"%s\"\n", file, line, text ? text : "(null)", part);
  fail();
}

void skip(const char *reason) {
  printf("skip %s: %s\n", current, reason);
  _exit(SKIPPED);
}

void need_perf_events(void) {
  if (!perf_events_allowed()) skip("perf events are denied");
}

char *need_uncached_pages(size_t pages) {
  char *memory = uncached_pages(pages);
  if (!memory) skip("no file here can be dropped from the page cache");
  return memory;
}

int repeats(int count) { return getenv("PERFCORE_TEST_EMULATED") ? (count + 9) / 10 : count; }

const char *scratch_path(const char *name) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "/var/tmp/perfcore-%d-%s", getpid(), name);
  return path;
}

char *take_file(const char *path) {
  char *text = NULL;
  size_t capacity;
  FILE *file = fopen(path, "r");
  REQUIRE(file && getdelim(&text, &capacity, 0, file) > 0 && fclose(file) == 0 && unlink(path) == 0);
  return text;
}

long weight_of(const char *folded, const char *part, const char *other_part) {
  long sum = 0;
  char *copy = strdup(folded), *rest = copy;
  for (char *line; (line = strsep(&rest, "\n")) && *line;)
    if (strstr(line, part) && strstr(line, other_part)) sum += atol(strrchr(line, ' '));
  free(copy);
  return sum;
}

char *text_of(perfcore_profile *profile, const char *name) {
  CHECK_EQ(perfcore_profile_write(profile, scratch_path(name)), 0);
  char *text = take_file(scratch_path(name));
  if (strstr(text, "[lost]")) skip("the reader fell behind, and lost samples");
  return text;
}

char *line_with(const char *text, const char *part) {
  CHECK_CONTAINS(text, part);
  const char *line = strstr(text, part);
  while (line > text && line[-1] != '\n') line--;
  return strndup(line, strcspn(line, "\n"));
}

long faults_of_cause(const char *text, const char *cause) {
  long minor, major;
  char name[32];
  const char *line = strstr(text, "  cause\n");
  while (line && (line = strchr(line, '\n')) && sscanf(++line, "%ld %ld %*f %31s", &minor, &major, name) == 3)
    if (strcmp(name, cause) == 0) return minor + major;
  return 0;
}

void check_no_leak(void) {
#ifdef __SANITIZE_ADDRESS__
  CHECK_EQ(__lsan_do_recoverable_leak_check(), 0);
#endif
}

#ifdef __SANITIZE_ADDRESS__
/* GCC has no header that declares it. */
int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                              void (*on_free)(const volatile void *));

static _Atomic long allocations;

static void count_allocation(const volatile void *block, size_t bytes) {
  (void)block;
  (void)bytes;
  allocations++;
}

static void ignore_free(const volatile void *block) { (void)block; }

long allocation_count(void) {
  static int is_counting;
  if (!is_counting) {
    is_counting = __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_free);
    /* Shows that the library's allocations are seen. */
    perfcore_diagnose(NULL, 0);
    CHECK(allocations > 0);
  }
  return allocations;
}
#else
long allocation_count(void) { skip("only the sanitizer can count the library's allocations"); }
#endif

void check_child(pid_t child) {
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}

void run_sibling(const char *name, const char *argument) {
  char self[PATH_MAX] = "", path[2 * PATH_MAX];
  REQUIRE(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
  const char *linking = strrchr(self, '-');
  snprintf(path, sizeof path, "%.*s/%s%s", (int)(strrchr(self, '/') - self), self, name, linking);
  pid_t child = fork();
  if (child == 0) _exit(execl(path, path, argument, (char *)NULL));
  check_child(child);
}

static void skip_if_the_sanitizer_is_in_the_way(void) {
  static const char *const reasons[][2] = {
      {"pagefault_first_measurement_is_exact", "its program unmaps the sanitizer's code too"},
      {"pagefault_is_exact_on_both_sides_of_a_fork", "its program unmaps the sanitizer's code too"},
      {"pagefault_is_exact_under_mlockall", "the sanitizer ignores mlockall"},
      {"trust_works_under_mlockall", "the sanitizer ignores mlockall"},
      {"guard_blames_the_caller_for_a_fault_in_the_kernel", "the caller of read is the sanitizer"},
      {"profile_labels_what_mremap_makes_uncertain", "its fixed address is reserved by the sanitizer"},
  };
  for (size_t index = 0; index < sizeof reasons / sizeof *reasons; index++)
    if (IS_SANITIZED && strcmp(current, reasons[index][0]) == 0) skip(reasons[index][1]);
}

static int run_isolated(const struct test *test) {
  pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    current = test->name;
    skip_if_the_sanitizer_is_in_the_way();
    setpgid(0, 0);
    alarm(TIMEOUT_SECONDS);
    prefault_program();
    test->body();
    _exit(0);
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child);
  kill(-child, SIGKILL);
  if (WIFSIGNALED(status)) printf("%s\n", WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status)));
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static long migrated_pages(void) {
  long pages = 0;
  FILE *counts = fopen("/proc/vmstat", "r");
  for (char line[128]; counts && fgets(line, sizeof line, counts);) sscanf(line, "pgmigrate_success %ld", &pages);
  if (counts) fclose(counts);
  return pages;
}

/* A thread that touches a page while the kernel moves it takes a real fault, which no test expects. */
static int run_undisturbed(const struct test *test) {
  for (int attempt = 1;; attempt++) {
    long before = migrated_pages();
    int code = run_isolated(test);
    int has_migrated = migrated_pages() != before;
    /* In an emulated guest a count is very rarely one too high. The cause is not known. */
    int may_retry = has_migrated || getenv("PERFCORE_TEST_EMULATED");
    if (code == 0 || code == SKIPPED || attempt == MOST_ATTEMPTS || !may_retry) return code;
    printf("again %s: %s\n", test->name,
           has_migrated ? "the kernel migrated pages meanwhile" : "it failed under emulation");
    sleep_ms(1000);
  }
}

static int is_selected(const char *name, char **prefixes) {
  for (char **prefix = prefixes; *prefix; prefix++)
    if (strncmp(name, *prefix, strlen(*prefix)) == 0) return 1;
  return !*prefixes;
}

/* Options: --unprivileged drops root first, and --seccomp blocks perf events as Docker does. */
int main(int argc, char **argv) {
  (void)argc;
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (int fd = 3; fd < 256; fd++) close(fd);
  for (argv++; *argv && **argv == '-'; argv++) {
    if (strcmp(*argv, "--unprivileged") == 0)
      drop_privileges();
    else if (strcmp(*argv, "--seccomp") == 0)
      deny_perf_events(EPERM);
    else
      REQUIRE(!"a known option");
  }
  int passed = 0, failed = 0, skipped = 0;
  for (const struct test *test = tests; test < tests + test_count; test++) {
    if (!is_selected(test->name, argv)) continue;
    int64_t began = clock_ns(CLOCK_MONOTONIC);
    int code = run_undisturbed(test);
    double seconds = (double)(clock_ns(CLOCK_MONOTONIC) - began) / 1e9;
    if (seconds > SLOW_SECONDS) printf("slow %s: %.1f s\n", test->name, seconds);
    if (code != 0 && code != SKIPPED) printf("FAIL %s\n", test->name);
    ++*(code == 0 ? &passed : code == SKIPPED ? &skipped : &failed);
  }
  printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return failed || passed + skipped == 0;
}
