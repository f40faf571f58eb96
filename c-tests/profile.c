/* What a profile attributes its samples to. c-tests/reports has the formats and preloading. */
#include <fcntl.h>
#include <glob.h>
#include <perfcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <signal.h>
#include <unistd.h>

#include "harness.h"

static perfcore_profile *profile;

static void open_profile(const char *events) {
  need_perf_events();
  CHECK_EQ(perfcore_profile_open(events, NULL, &profile), 0);
}

static char *written(const char *name) {
  CHECK_EQ(perfcore_profile_write(profile, scratch_path(name)), 0);
  return take_file(scratch_path(name));
}

/* The first number on the first line that holds `label`. */
static long count_of(const char *text, const char *label) {
  CHECK_CONTAINS(text, label);
  const char *line = strstr(text, label);
  while (line[-1] != '\n') line--;
  return atol(line);
}

static inline __attribute__((always_inline)) void inlined_store(volatile char *byte) { *byte = 1; }

__attribute__((noipa)) static void fill_buffer(char *memory, size_t pages) {
  __asm__ volatile("" : : "r"(__builtin_frame_address(0)) : "memory");
  for (size_t page = 0; page < pages; page++) inlined_store(memory + page * page_size);
  __asm__ volatile("" : : : "memory");
}

TEST(profile_names_whole_stacks_with_inlined_frames) {
  char *memory = fresh_pages(40), *file = need_uncached_pages(5);
  open_profile(NULL);
  fill_buffer(memory, 40);
  read_pages(file + 3 * page_size, 2), read_pages(file, 1);
  CHECK_EQ(perfcore_profile_stop(profile), 0);
  char *folded = written("a.folded"), *text = written("a.full.TXT"), order[64];
  CHECK_EQ(weight_of(folded, ";test_profile_names_whole_stacks_with_inlined_frames;fill_buffer;inlined_store ", ""),
           40);
  CHECK_EQ(weight_of(folded, "major-faults;", ";read_pages "), 3);
  CHECK_CONTAINS(text, " minor-faults, 3 major-faults; 0 lost");
  CHECK_EQ(count_of(text, "inlined_store (profile.c:"), 40);
  snprintf(order, sizeof order, " (deleted)\n    %#zx-%#zx 0x0\n", 3 * page_size, 4 * page_size);
  CHECK_CONTAINS(text, order);
}

__attribute__((noipa)) static void *use_stack(void *unused) {
  volatile char area[128 << 10];
  for (size_t offset = sizeof area; offset > 0; offset -= 1024) area[offset - 1] = 1;
  return unused;
}

TEST(profile_tells_heap_stacks_and_anonymous_memory_apart) {
  open_profile(NULL);
  char *heap = sbrk(52 * page_size);
  write_pages(heap + page_size, 50);
  use_stack(NULL);
  pthread_t thread = spawn(use_stack, NULL);
  join(thread);
  char *text = written("b.full.txt");
  CHECK_RANGE(count_of(text, "the heap"), 50, 60);
  CHECK_RANGE(count_of(text, "a thread's stack"), (128 << 10) / page_size - 1, (128 << 10) / page_size + 4);
  CHECK_RANGE(count_of(text, "the main thread's stack"), 4, (128 << 10) / page_size);
}

static char *map_file_at(char *address, const char *name, size_t pages) {
  int file = open(scratch_path(name), O_CREAT | O_RDWR, 0600);
  REQUIRE(file >= 0 && ftruncate(file, pages * page_size) == 0);
  REQUIRE(pwrite(file, fresh_pages(pages), pages * page_size, 0) > 0);
  REQUIRE(mmap(address, pages * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0) == address);
  unlink(scratch_path(name));
  return address;
}

TEST(profile_uses_the_mappings_of_the_time) {
  char *address = fresh_pages(64);
  open_profile(NULL);
  write_pages(map_file_at(address, "first", 64), 11);
  pin_to_cpu(nth_cpu(1));
  write_pages(map_file_at(address, "second", 64), 22);
  munmap(address, 64 * page_size);
  char *text = written("c.full.txt");
  CHECK(count_of(text, "-first\n") == 11);
  CHECK(count_of(text, "-second\n") == 22);
}

TEST(profile_labels_what_mremap_makes_uncertain) {
  char *address = fresh_pages(64), *moved = fresh_pages(64),
       *grown = mmap((void *)(1l << 36), page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  open_profile(NULL);
  map_file_at(address, "gone", 64);
  REQUIRE(mremap(moved, 64 * page_size, 64 * page_size, MREMAP_MAYMOVE | MREMAP_FIXED, address) == address);
  write_pages(address, 33);
  REQUIRE(mremap(grown, page_size, 100 * page_size, 0) == grown);
  write_pages(grown + page_size, 77);
  char *text = written("d.full.txt");
  CHECK_EQ(count_of(text, "-gone (uncertain)"), 33);
  CHECK_EQ(count_of(text, "000) (uncertain)"), 77);
}

TEST(profile_names_the_files_that_it_could_not_recheck) {
  char *address = fresh_pages(64);
  open_profile(NULL);
  CHECK(!strstr(written("before.txt"), "too soon"));
  map_file_at(address, "brief", 64);
  read_pages(address, 1);
  munmap(address, 64 * page_size);
  char *caveat = strstr(written("after.txt"), "unmapped too soon to be rechecked");
  CHECK(caveat);
  CHECK(strstr(caveat, "-brief") < strchr(caveat, '\n'));
}

TEST(profile_weights_each_sample_by_its_period) {
  char *memory = fresh_pages(1000);
  pin_to_cpu(nth_cpu(0));
  open_profile("minor-faults/period=10/");
  fill_buffer(memory, 1000);
  char *text = written("h.full.txt");
  CHECK_EQ(count_of(text, "inlined_store"), 1000);
  CHECK_CONTAINS(text, "(for 100");
}

TEST(profile_does_not_charge_time_in_the_kernel_to_the_caller) {
  static char buffer[1 << 20];
  int zeros = open("/dev/zero", O_RDONLY);
  open_profile("cpu-clock");
  for (int64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + 200000000; clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
    REQUIRE(read(zeros, buffer, sizeof buffer) > 0);
  char *text = written("i.full.txt");
  if (strstr(text, "CAP_PERFMON") || IS_SANITIZED)
    skip("kernel mode is not permitted, or the sanitizer takes the time");
  CHECK(count_of(text, "[kernel]\n") > 10);
  /* Root may read the kernel's symbols. */
  if (geteuid() == 0) CHECK(strstr(text, "zero [kernel]") || strstr(text, "clear_user") || strstr(text, "stos"));
}

TEST(profile_samples_any_event) {
  open_profile("cpu-clock");
  spin_ms(200);
  char *text = written("e.full.txt");
  CHECK(count_of(text, "spin_ms") > 10);
  CHECK(!strstr(text, "mapping"));
}

TEST(profile_leaves_out_its_own_work_when_that_overflows_a_ring) {
  need_perf_events();
  char *memory = fresh_pages(5);
  struct perfcore_profile_opts opts = {.size = sizeof opts, .ring_bytes = 1};
  CHECK_EQ(perfcore_profile_open(NULL, &opts, &profile), 0);
  fill_buffer(memory, 5);
  long before = weight_of(written("j.folded"), "", "");
  CHECK_RANGE(weight_of(written("j.folded"), "", ""), before, before + 100);
}

TEST(profile_leaves_out_its_own_work_and_survives_a_failed_write) {
  int before = open_descriptors();
  char *memory = fresh_pages(20);
  open_profile(NULL);
  fill_buffer(memory, 10);
  CHECK_EQ(perfcore_profile_write(profile, "/no/such/directory/out.txt"), -ENOENT);
  CHECK_EQ(perfcore_profile_write(profile, "out.svg"), -EINVAL);
  CHECK_ERROR(".folded");
  CHECK_EQ(perfcore_profile_write(profile, scratch_path("f.html")), 0);
  signal(SIGXFSZ, SIG_IGN);
  struct rlimit limit;
  getrlimit(RLIMIT_FSIZE, &limit);
  set_limit(RLIMIT_FSIZE, 100, limit.rlim_max);
  int result = perfcore_profile_write(profile, scratch_path("f.html"));
  set_limit(RLIMIT_FSIZE, limit.rlim_cur, limit.rlim_max);
  CHECK_EQ(result, -EFBIG);
  fill_buffer(memory + 10 * page_size, 10);
  char *text = written("f.full.txt");
  CHECK_CONTAINS(take_file(scratch_path("f.html")), "</html>");
  CHECK_EQ(count_of(text, "inlined_store"), 20);
  CHECK_RANGE(atol(text + strlen("Samples: ")), 20, 30);
  perfcore_profile_close(profile);
  CHECK_EQ(open_descriptors(), before);
  CHECK_EQ(perf_mappings(), 0);
}

static int file_has(const char *path, const char *part) {
  static char text[1 << 16];
  int file = open(path, O_RDONLY);
  ssize_t length = read(file, text, sizeof text);
  close(file);
  return length > 0 && memmem(text, (size_t)length, part, strlen(part));
}

static int either_has(const glob_t *files, const char *part) {
  return file_has(files->gl_pathv[0], part) || file_has(files->gl_pathv[1], part);
}

/* Here too, so that it runs on every kernel and architecture. The program has a guard of its own. */
TEST(profile_of_a_program_that_has_the_variable_set) {
  need_perf_events();
  if (!getauxval(AT_BASE) || IS_SANITIZED) skip("needs the shared library, and no sanitizer");
  char assignment[256], pattern[256];
  snprintf(assignment, sizeof assignment, "PERFCORE_PROFILE=%s", scratch_path("each-%p.folded"));
  snprintf(pattern, sizeof pattern, "%s", scratch_path("each-*.folded"));
  pid_t child = fork();
  if (child == 0) {
    dup2(open("/dev/null", O_WRONLY), 1), putenv(assignment);
    _exit(execl("/proc/self/exe", "tests", "guard_reports_the_line", (char *)NULL));
  }
  check_child(child);
  glob_t files;
  CHECK(glob(pattern, 0, NULL, &files) == 0);
  CHECK_EQ(files.gl_pathc, 2);
  /* The test's own process ends by _exit, so its file is completed a moment later. */
  int waited_ms = 0;
  while (!either_has(&files, ";render_audio ") && !either_has(&files, "[lost]"))
    sleep_ms(50), CHECK_RANGE(waited_ms += 50, 0, 30000);
  int is_found = either_has(&files, ";render_audio ");
  unlink(files.gl_pathv[0]), unlink(files.gl_pathv[1]);
  if (!is_found) skip("the helper fell behind, and lost samples");
}

TEST(profile_gives_its_memory_back) {
  if (IS_SANITIZED) skip("the sanitizer has the heap");
  /* Its few live blocks keep the heap from simply being unmapped. */
  perfcore_counters *counters[4];
  size_t before = anonymous_bytes();
  for (int round = 0; round < 4; round++) {
    open_profile(NULL);
    char *memory = fresh_pages(5000);
    write_pages(memory, 5000), munmap(memory, 5000 * page_size);
    free(written("memory.html"));
    CHECK_EQ(perfcore_counters_open("task-clock", NULL, &counters[round]), 0);
    perfcore_profile_close(profile);
  }
  CHECK_RANGE(anonymous_bytes(), 0, before + (1 << 20) + 256 * page_size);
}

TEST(profile_refuses_misuse) {
  CHECK(perfcore_profile_open("fautls", NULL, &profile) == -ENOENT);
  CHECK(perfcore_profile_open(NULL, NULL, NULL) == -EINVAL);
  CHECK(perfcore_profile_stop(NULL) == -EINVAL);
  CHECK(perfcore_profile_write(NULL, "a.txt") == -EINVAL);
  perfcore_profile_close(NULL);
  open_profile(NULL);
  pid_t child = fork();
  if (child == 0) {
    CHECK_EQ(perfcore_profile_write(profile, scratch_path("g.txt")), -ESTALE);
    perfcore_profile_close(profile);
    _exit(0);
  }
  check_child(child);
  CHECK(perfcore_profile_write(profile, NULL) == -EINVAL);
  CHECK_EQ(perfcore_profile_stop(profile), 0);
  CHECK_EQ(perfcore_profile_stop(profile), 0);
  deny_perf_events(EPERM);
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), -EPERM);
}
