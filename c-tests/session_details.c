/* What a sample has on request. Software events give all of it but branches and memory sources. */
#include <asm/perf_regs.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "recorder.h"

enum { PAGES = 40, FIRST_MARK = 0x1234500 };

#ifdef __x86_64__
#define MARKED "r13"
#define STORE "movb $1, (%0)"
enum { MARKED_NUMBER = PERF_REG_X86_R13, IP_NUMBER = PERF_REG_X86_IP, REGISTERS = PERF_REG_X86_R15 + 1 };
#else
#define MARKED "x21"
#define STORE "strb wzr, [%0]"
enum { MARKED_NUMBER = PERF_REG_ARM64_X21, IP_NUMBER = PERF_REG_ARM64_PC, REGISTERS = PERF_REG_ARM64_PC + 1 };
#endif

/* Skips the test if the kernel is too old for its details. */
static void check_attaches(struct recorder *recorder) {
  int result = perfcore_session_attach(recorder->session);
  if (result == -EOPNOTSUPP && strstr(perfcore_last_error(), "that needs Linux")) skip("this kernel is too old");
  CHECK_EQ(result, 0);
}

static struct recorder *attach_with(const struct perfcore_event_spec *spec, uint32_t flags) {
  struct recorder *recorder = new_recorder(PAGES);
  open_recorder(recorder, spec, 1, OPTS(.flags = flags));
  check_attaches(recorder);
  return recorder;
}

static long page_of(const struct recorder *recorder, const struct perfcore_sample *sample) {
  size_t page = (sample->addr - (uintptr_t)recorder->memory) / page_size;
  return page < PAGES ? (long)page : -1;
}

static void check_registers(struct recorder *recorder, const struct perfcore_sample *sample) {
  if (page_of(recorder, sample) < 0) return;
  CHECK_EQ(sample->details->registers_len, REGISTERS);
  CHECK_EQ(sample->details->registers[IP_NUMBER], sample->ip);
  CHECK_EQ(sample->details->registers[MARKED_NUMBER], FIRST_MARK + page_of(recorder, sample));
  CHECK(!sample->details->group_values && !sample->details->branches && !sample->details->memory);
}

static struct recorder *record_registers(uint32_t flags) {
  struct recorder *recorder = attach_with(ALL_FAULTS, PERFCORE_SESSION_REGISTERS | flags);
  recorder->on_sample = check_registers;
  for (long page = 0; page < PAGES; page++) {
    char *address = recorder->memory + page * page_size;
    register long mark __asm__(MARKED) = FIRST_MARK + page;
    __asm__ volatile(STORE : : "r"(address), "r"(mark) : "memory");
  }
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  check_each_once(recorder, PAGES);
  return recorder;
}

TEST(session_delivers_the_registers_of_each_sample) { record_registers(0); }

TEST(session_with_all_registers_still_unwinds) {
  struct recorder *recorder = record_registers(PERFCORE_SESSION_CALLCHAINS | PERFCORE_SESSION_TIME_ORDERED);
  CHECK(recorder->last_in_range.callchain_len >= 3);
}

TEST(session_has_no_details_unasked) {
  struct recorder *recorder = attach_with(ALL_FAULTS, 0);
  write_pages(recorder->memory, PAGES);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  check_each_once(recorder, PAGES);
  CHECK(!recorder->last_in_range.details);
}

static uint64_t expected_page_bytes;

static void check_page_sizes(struct recorder *recorder, const struct perfcore_sample *sample) {
  if (page_of(recorder, sample) < 0) return;
  CHECK_EQ(sample->details->data_page_bytes, expected_page_bytes);
  CHECK(sample->details->code_page_bytes >= page_size);
  CHECK(!sample->details->registers);
}

TEST(session_delivers_page_sizes_from_before_and_after_a_fault) {
  for (int is_after = 0; is_after < 2; is_after++) {
    struct recorder *recorder =
        attach_with(SPEC(is_after ? "minor-faults" : "page-faults"), PERFCORE_SESSION_PAGE_SIZES);
    recorder->on_sample = check_page_sizes;
    expected_page_bytes = is_after ? page_size : 0;
    write_pages(recorder->memory, PAGES);
    CHECK_EQ(perfcore_session_stop(recorder->session), 0);
    check_each_once(recorder, PAGES);
    perfcore_session_close(recorder->session);
  }
}

/* The leader samples every tenth minor fault. */
#define GROUP "{minor-faults/period=10/,page-faults,major-faults,task-clock}"
static long group_samples;

static void check_group(struct recorder *recorder, const struct perfcore_sample *sample) {
  const uint64_t *values = sample->details->group_values;
  CHECK_EQ(sample->details->group_values_len, 4);
  /* Before that page, the previous sample may be from before the loop. */
  if (page_of(recorder, sample) < 10) return;
  CHECK_EQ(values[0], 10);
  CHECK_EQ(values[1], 10);
  CHECK_EQ(values[2], 0);
  CHECK(values[3] > 0);
  group_samples++;
}

static void *fault_on_one_cpu(void *recorder) {
  pin_to_cpu(nth_cpu(0));
  prefault_stack();
  char *memory = ((struct recorder *)recorder)->memory;
  discard_pages(memory, PAGES);
  return write_pages(memory, PAGES);
}

TEST(session_delivers_what_a_group_counted_between_samples) {
  struct recorder *recorder = attach_with(SPEC(GROUP), PERFCORE_SESSION_GROUP_VALUES);
  recorder->on_sample = check_group;
  for (int round = 1; round <= 2; round++) {
    fault_on_one_cpu(recorder);
    CHECK_EQ(perfcore_session_detach(recorder->session), 0);
    CHECK_EQ(group_samples, 3 * round);
    CHECK_EQ(perfcore_session_attach(recorder->session), 0);
  }
}

TEST(session_keeps_the_group_values_of_threads_apart) {
  struct recorder *recorder = attach_with(SPEC(GROUP, .tid = PERFCORE_ALL_THREADS), PERFCORE_SESSION_GROUP_VALUES);
  recorder->on_sample = check_group;
  for (int thread = 0; thread < 3; thread++) join(spawn(fault_on_one_cpu, recorder));
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  CHECK_EQ(group_samples, 9);
}

static void *sleep_on(void *unused) { return pause(), unused; }

static void check_losses_of_a_group(pid_t tid) {
  enum { MANY = 2000 };
  struct recorder *recorder = new_recorder(MANY);
  open_recorder(recorder, SPEC("{minor-faults,task-clock}", .tid = tid), 1,
                OPTS(.flags = PERFCORE_SESSION_GROUP_VALUES, .ring_bytes = 1));
  int before = open_descriptors();
  check_attaches(recorder);
  CHECK_EQ(stats_of(recorder).descriptors, open_descriptors() - before);
  spawn(sleep_on, NULL);
  write_pages(recorder->memory, MANY);
  CHECK_EQ(perfcore_session_stop(recorder->session), 0);
  CHECK(recorder->lost > 0);
  CHECK_RANGE(recorder->samples + recorder->lost, MANY, MANY + 200);
}

TEST(session_with_group_values_counts_its_losses) { check_losses_of_a_group(0); }
TEST(session_with_inherited_groups_counts_its_losses) { check_losses_of_a_group(PERFCORE_ALL_THREADS); }

static void check_refused(const char *event, uint32_t flags, int error, const char *cause) {
  struct recorder *recorder = new_recorder(1);
  int before = open_descriptors();
  open_recorder(recorder, SPEC(event), 1, OPTS(.flags = flags));
  CHECK_EQ(perfcore_session_attach(recorder->session), -error);
  CHECK_ERROR(cause);
  CHECK_EQ(open_descriptors(), before);
}

TEST(session_refuses_details_that_would_be_zeros) {
  check_refused("minor-faults", PERFCORE_SESSION_BRANCHES, EOPNOTSUPP, "cannot have branches");
  check_refused("cpu-clock", PERFCORE_SESSION_MEMORY_SOURCE, EOPNOTSUPP, "cannot have a memory source");
  check_refused("context-switches:u", PERFCORE_SESSION_REGISTERS, EINVAL, "only in the kernel");
  check_refused("minor-faults,context-switches:u", PERFCORE_SESSION_GROUP_VALUES, EINVAL, "only in the kernel");
  check_refused("minor-faults,duration_time", PERFCORE_SESSION_GROUP_VALUES, EINVAL, "cannot be read with");
}
