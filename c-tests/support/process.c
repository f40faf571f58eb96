#include <dirent.h>
#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

void requirement_failed(const char *file, int line, const char *what) {
  printf("%s:%d: expected %s (errno: %s)\n", file, line, what, strerror(errno));
  fflush(stdout);
  _exit(1);
}

struct perf_event_attr software_attr(uint64_t config) {
  return (struct perf_event_attr){
      .type = PERF_TYPE_SOFTWARE, .size = sizeof(struct perf_event_attr), .config = config, .exclude_kernel = 1};
}

int open_event(struct perf_event_attr *attr, pid_t tid, int cpu, int group) {
  return (int)syscall(SYS_perf_event_open, attr, tid, cpu, group, 0);
}

static int can_open(int exclude_kernel) {
  struct perf_event_attr attr = software_attr(PERF_COUNT_SW_DUMMY);
  attr.exclude_kernel = exclude_kernel;
  int fd = open_event(&attr, 0, -1, -1);
  return fd >= 0 && close(fd) == 0;
}

int perf_events_allowed(void) { return can_open(1); }
int kernel_events_allowed(void) { return can_open(0); }

int page_sizes_are_sampled(void) {
  struct perf_event_attr attr = software_attr(PERF_COUNT_SW_DUMMY);
  attr.exclude_kernel = 1, attr.sample_type = PERF_SAMPLE_DATA_PAGE_SIZE;
  int event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
  return event >= 0 && close(event) == 0;
}

long paranoid_level(void) {
  long level;
  FILE *file = fopen("/proc/sys/kernel/perf_event_paranoid", "r");
  REQUIRE(file && fscanf(file, "%ld", &level) == 1);
  fclose(file);
  return level;
}

/* Fails the call when its second argument, under `mask`, equals `second`. */
static void deny(long number, unsigned mask, unsigned second, int error) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof code / sizeof *code, code};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

void deny_syscall(long number, int error) { deny(number, 0, 0, error); }
void deny_ioctl(unsigned request, int error) { deny(SYS_ioctl, ~0u, request, error); }
int listen_to_syscall(long number) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)number, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof code / sizeof *code, code};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
}

void deny_perf_events(int error) { deny_syscall(SYS_perf_event_open, error); }

void drop_privileges(void) {
  enum { NOBODY = 65534 };
  if (geteuid() != 0) return;
  REQUIRE(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
  /* As after an exec by that user. */
  REQUIRE(prctl(PR_SET_DUMPABLE, 1) == 0);
}

void set_limit(int resource, uint64_t soft, uint64_t hard) {
  REQUIRE(setrlimit(resource, &(struct rlimit){soft, hard}) == 0);
}

static int entries(const char *path) {
  DIR *directory = opendir(path);
  REQUIRE(directory);
  int count = 0;
  for (struct dirent *entry; (entry = readdir(directory));) count += entry->d_name[0] != '.';
  closedir(directory);
  return count;
}

int open_descriptors(void) { return entries("/proc/self/fd") - 1; }
int thread_count(void) { return entries("/proc/self/task"); }

int perf_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  REQUIRE(maps);
  int count = 0;
  for (char line[1024]; fgets(line, sizeof line, maps);) count += strstr(line, "[perf_event]") != NULL;
  fclose(maps);
  return count;
}

static cpu_set_t allowed_cpus;

__attribute__((constructor)) static void find_cpus(void) { sched_getaffinity(0, sizeof allowed_cpus, &allowed_cpus); }

int cpu_count(void) { return CPU_COUNT(&allowed_cpus); }

int nth_cpu(int index) {
  int cpu = -1;
  for (index %= cpu_count(); index >= 0; index -= CPU_ISSET(cpu, &allowed_cpus) != 0) cpu++;
  return cpu;
}

void pin_to_cpu(int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  REQUIRE(sched_setaffinity(0, sizeof only, &only) == 0);
}

pthread_t spawn(void *(*body)(void *), void *argument) {
  pthread_attr_t attr;
  pthread_t thread;
  REQUIRE(pthread_attr_init(&attr) == 0 && pthread_attr_setstacksize(&attr, 256 << 10) == 0);
  REQUIRE((errno = pthread_create(&thread, &attr, body, argument)) == 0);
  pthread_attr_destroy(&attr);
  return thread;
}

void join(pthread_t thread) { REQUIRE(pthread_join(thread, NULL) == 0); }

int64_t clock_ns(int clock) {
  struct timespec now;
  REQUIRE(clock_gettime(clock, &now) == 0);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

void sleep_ms(int milliseconds) {
  struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
  while (nanosleep(&left, &left) != 0) continue;
}

void spin_ms(int milliseconds) {
  int64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + milliseconds * INT64_C(1000000);
  while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end)
    for (volatile int turn = 0; turn < 100000; turn++) continue;
}
