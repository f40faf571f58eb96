/* Where a profile is written: existing files, links, pipes and descriptors. */
#include <fcntl.h>
#include <perfcore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness.h"

static perfcore_profile *stopped_profile(void) {
  perfcore_profile *profile;
  need_perf_events();
  CHECK_EQ(perfcore_profile_open(NULL, NULL, &profile), 0);
  write_pages(fresh_pages(5), 5);
  CHECK_EQ(perfcore_profile_stop(profile), 0);
  return profile;
}

static const char *descriptor_path(int fd) {
  static char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  return path;
}

TEST(output_keeps_its_mode_and_owner_behind_a_link) {
  perfcore_profile *profile = stopped_profile();
  char *target = strdup(scratch_path("target"));
  struct stat before, after;
  REQUIRE(close(creat(target, 0600)) == 0 && symlink(target, scratch_path("link.txt")) == 0);
  if (geteuid() == 0) REQUIRE(chown(target, 123, 456) == 0);
  REQUIRE(stat(target, &before) == 0);
  CHECK_EQ(perfcore_profile_write(profile, scratch_path("link.txt")), 0);
  REQUIRE(stat(target, &after) == 0 && unlink(scratch_path("link.txt")) == 0);
  CHECK_EQ(after.st_mode, before.st_mode);
  CHECK_EQ(after.st_uid, before.st_uid);
  CHECK_EQ(after.st_gid, before.st_gid);
  CHECK_CONTAINS(take_file(target), "write_pages");
}

TEST(output_keeps_a_group_that_the_writer_is_not_in) {
  if (geteuid() != 0) skip("needs root");
  char *path = strdup(scratch_path("group.txt"));
  REQUIRE(close(creat(path, 0640)) == 0);
  if (chown(path, 65534, 456) != 0) skip("those ids are not mapped");
  drop_privileges();
  CHECK_EQ(perfcore_profile_write(stopped_profile(), path), 0);
  struct stat after;
  REQUIRE(stat(path, &after) == 0);
  CHECK_EQ(after.st_mode & 0777, 0640);
  CHECK_EQ(after.st_gid, 456);
  CHECK_CONTAINS(take_file(path), "write_pages");
}

TEST(output_goes_to_a_descriptor_at_its_position) {
  perfcore_profile *profile = stopped_profile();
  int file = creat(scratch_path("log"), 0600);
  REQUIRE(write(file, "first\n", 6) == 6);
  CHECK_EQ(perfcore_profile_write(profile, descriptor_path(file)), 0);
  REQUIRE(write(file, "last\n", 5) == 5);
  char *text = take_file(scratch_path("log"));
  CHECK_CONTAINS(text, "first\nSamples: ");
  CHECK_CONTAINS(text, "\nlast\n");
}

TEST(output_that_fails_raises_no_signal) {
  perfcore_profile *profile = stopped_profile();
  int ends[2];
  REQUIRE(pipe(ends) == 0 && close(ends[0]) == 0);
  CHECK_EQ(perfcore_profile_write(profile, descriptor_path(ends[1])), -EPIPE);
  REQUIRE(symlink(scratch_path("loop.txt"), scratch_path("loop.txt")) == 0);
  CHECK_EQ(perfcore_profile_write(profile, scratch_path("loop.txt")), -ELOOP);
  REQUIRE(unlink(scratch_path("loop.txt")) == 0);
  set_limit(RLIMIT_FSIZE, 10, RLIM_INFINITY);
  int result = perfcore_profile_write(profile, scratch_path("large.txt"));
  set_limit(RLIMIT_FSIZE, RLIM_INFINITY, RLIM_INFINITY);
  CHECK_EQ(result, -EFBIG);
  CHECK_EQ(access(scratch_path("large.txt"), F_OK), -1);
}
