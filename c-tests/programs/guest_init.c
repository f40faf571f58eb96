/* The first process of a test guest. Each argument is one run: USER:PARANOID:LINKING. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  if (file) fputs(text, file), fclose(file);
}

static void run(char *description) {
  printf("run %s\n", description);
  fflush(stdout);
  char *user = strtok(description, ":"), *paranoid = strtok(NULL, ":"), program[64];
  const char *linking = strtok(NULL, ":");
  snprintf(program, sizeof program, strcmp(linking, "bench") ? "/tests-%s" : "/%s-c-static", linking);
  write_file("/proc/sys/kernel/perf_event_paranoid", paranoid);
  if (fork() == 0) {
    char *arguments[4] = {program}, **next = arguments + 1;
    if (strcmp(user, "root") != 0) *next++ = "--unprivileged";
    *next = getenv("ONLY");
    _exit(execv(program, arguments));
  }
  /* Orphans too. */
  while (wait(NULL) > 0) continue;
}

int main(int argc, char **argv) {
  mount("proc", "/proc", "proc", 0, NULL);
  mount("sysfs", "/sys", "sysfs", 0, NULL);
  mount("devtmpfs", "/dev", "devtmpfs", 0, NULL);
  mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL);
  /* A real disk, for hard faults. A kernel without the drivers skips those tests. */
  for (int waited = 0; access("/sys/module/nvme", F_OK) == 0 && access("/dev/nvme0n1", F_OK) != 0 && waited < 500;
       waited++)
    usleep(10000);
  mount("/dev/nvme0n1", "/var/tmp", "ext4", 0, NULL);
  chmod("/var/tmp", 01777);
  write_file("/proc/sys/kernel/perf_user_access", "1");
  const char *offline = getenv("PERFCORE_TEST_OFFLINE_CPU");
  if (offline) {
    char path[64];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%s/online", offline);
    write_file(path, "0");
  }
  for (int index = 1; index < argc; index++) run(argv[index]);
  puts("guest finished");
  fflush(stdout);
  return reboot(RB_POWER_OFF);
}
