/* Usage: denied COMMAND... Runs it with perf events blocked, as Docker does. */
#include <errno.h>
#include <unistd.h>

#include "../support/support.h"

int main(int argc, char **argv) {
  deny_perf_events(EPERM);
  return argc < 2 || execvp(argv[1], argv + 1);
}
