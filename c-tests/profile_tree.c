/* Profiles of other processes, and of trees of them. */
#include <perfcore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

static perfcore_profile *profile;

static void open_profile(pid_t pid, uint32_t flags) {
  struct perfcore_profile_opts opts = {.size = sizeof opts, .flags = flags, .pid = pid};
  CHECK_EQ(perfcore_profile_open(NULL, &opts, &profile), 0);
}

/* Only the stores in here fault. */
#define FAULTING(name)                                                                        \
  __attribute__((noipa)) static void name(volatile char *memory, size_t pages, size_t step) { \
    for (size_t page = 0; page < pages; page++) memory[page * step] = 1;                      \
  }
FAULTING(fault_in_parent)
FAULTING(fault_in_child)
FAULTING(fault_in_grandchild)

/* A forked child has yet to map the code, which may be one more fault of the function's. */
#define CHECK_WEIGHT(folded, function, faults) CHECK_RANGE(weight_of(folded, ";" function " ", ""), faults, faults + 1)

/* Returns 0 in a child that has waited for SIGCONT, and its pid once it has stopped. */
static pid_t stopped_child(void) {
  pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) return raise(SIGSTOP);
  REQUIRE(waitpid(child, NULL, WUNTRACED) == child);
  return child;
}

static void run_child_and_grandchild(void) {
  if (fork() == 0) {
    prctl(PR_SET_NAME, "grandchild");
    fault_in_grandchild(fresh_pages(30), 30, page_size);
    _exit(0);
  }
  wait(NULL);
  fault_in_child(fresh_pages(20), 20, page_size);
  _exit(0);
}

TEST(profile_follows_its_own_children_only_on_request) {
  need_perf_events();
  for (uint32_t flags = 0; flags <= PERFCORE_PROFILE_CHILDREN; flags++) {
    open_profile(0, flags);
    pid_t child = fork();
    if (child == 0) run_child_and_grandchild();
    check_child(child);
    fault_in_parent(fresh_pages(10), 10, page_size);
    char *folded = text_of(profile, "tree.folded");
    CHECK_WEIGHT(folded, "fault_in_parent", 10);
    CHECK_EQ(strstr(folded, "fault_in_child") != NULL, flags);
    if (flags) {
      CHECK_WEIGHT(folded, "fault_in_child", 20);
      CHECK_WEIGHT(folded, "fault_in_grandchild", 30);
      CHECK_CONTAINS(text_of(profile, "tree.txt"), "grandchild (");
    }
    perfcore_profile_close(profile);
  }
}

TEST(profile_of_another_process_leaves_out_the_caller) {
  need_perf_events();
  pid_t child = stopped_child();
  if (child == 0) run_child_and_grandchild();
  open_profile(child, 0);
  kill(child, SIGCONT);
  check_child(child);
  fault_in_parent(fresh_pages(10), 10, page_size);
  char *folded = text_of(profile, "other.folded");
  CHECK_WEIGHT(folded, "fault_in_child", 20);
  CHECK(!strstr(folded, "fault_in_parent"));
  CHECK(!strstr(folded, "fault_in_grandchild"));
}

TEST(profile_of_another_process_has_the_children_that_it_had_already) {
  need_perf_events();
  int ready[2];
  pid_t grandchild;
  REQUIRE(pipe(ready) == 0);
  pid_t child = fork();
  if (child == 0) {
    grandchild = stopped_child();
    if (grandchild == 0) fault_in_grandchild(fresh_pages(30), 30, page_size), _exit(0);
    _exit(write(ready[1], &grandchild, sizeof grandchild) < 0 || wait(NULL) < 0);
  }
  REQUIRE(read(ready[0], &grandchild, sizeof grandchild) == sizeof grandchild);
  open_profile(child, PERFCORE_PROFILE_CHILDREN);
  kill(grandchild, SIGCONT);
  check_child(child);
  CHECK_WEIGHT(text_of(profile, "existing.folded"), "fault_in_grandchild", 30);
}

static void become_another_program(void) {
  execl("/proc/self/exe", "another", "no such test", (char *)NULL);
  _exit(1);
}

TEST(profile_follows_an_exec_only_on_request_and_says_when_it_does_not) {
  need_perf_events();
  for (uint32_t flags = 0; flags <= PERFCORE_PROFILE_CHILDREN; flags++) {
    pid_t child = stopped_child();
    if (child == 0) close(1), close(2), become_another_program();
    open_profile(child, flags);
    kill(child, SIGCONT);
    REQUIRE(waitpid(child, NULL, 0) == child);
    char *text = text_of(profile, "exec.txt"), label[64];
    snprintf(label, sizeof label, "exe (%d): another", child);
    CHECK_EQ(strstr(text, label) != NULL, flags);
    CHECK_EQ(strstr(text, "became another program") != NULL, !flags);
    perfcore_profile_close(profile);
  }
}

TEST(profile_names_the_descendants_that_are_still_running) {
  need_perf_events();
  int held[2];
  char byte;
  REQUIRE(pipe(held) == 0);
  pid_t child = stopped_child();
  if (child == 0) _exit(fork() == 0 && close(held[1]) == 0 && read(held[0], &byte, 1) < 0);
  open_profile(child, PERFCORE_PROFILE_CHILDREN);
  kill(child, SIGCONT);
  check_child(child);
  CHECK_CONTAINS(text_of(profile, "running.txt"), "descendants were still running");
}

TEST(profile_refuses_a_process_that_does_not_exist) {
  need_perf_events();
  struct perfcore_profile_opts opts = {.size = sizeof opts, .pid = -1};
  CHECK_EQ(perfcore_profile_open(NULL, &opts, &profile), -EINVAL);
  opts.pid = INT32_MAX;
  CHECK_EQ(perfcore_profile_open(NULL, &opts, &profile), -ESRCH);
  CHECK_ERROR("no running process");
}
