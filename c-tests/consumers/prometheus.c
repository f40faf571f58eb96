/* Prints regions with hostile names in Prometheus's format. */
#include <perfcore.h>
#include <stdio.h>

int main(void) {
  static char text[1 << 16];
  perfcore_regions *regions;
  if (perfcore_regions_open("page-faults,task-clock,page-faults", &regions) < 0) return 1;
  if (perfcore_regions_add_metric(regions, "x\"} 1\n", "calls / 0") < 0) return 1;
  for (int call = 0; call < 3; call++) {
    perfcore_region_enter(regions, call == 0 ? "plain" : "a\\\",b=\"}\n# \xc3\xa9");
    perfcore_region_leave(regions);
  }
  return perfcore_regions_report(regions, PERFCORE_FORMAT_PROMETHEUS, text, sizeof text) < 0 || fputs(text, stdout) < 0;
}
