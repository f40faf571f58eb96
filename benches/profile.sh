#!/usr/bin/env bash
# A preloaded profile beside `perf record -c 1 -d -g` and `perf report`. Medians of 5.
# shellcheck source=benches/common.sh
source "$(dirname "$0")/common.sh"

need perf:linux-perf pgrep:procps
faulter=$root/build/programs/faulter

# Each leaves the seconds that the program itself took in `inner`.
ours() { PERFCORE_PROFILE=out.html LD_PRELOAD="$prefix/lib/libperfcore.so" "$faulter" "$1" "${2:-time}" >inner; }
theirs() {
  perf record --quiet -e minor-faults,major-faults -c 1 -d -g "$faulter" "$1" time >inner
  perf report --stdio >report.txt 2>/dev/null
}

# Alternates the two. Each line of a side's file has the seconds from launch to report, then `inner`.
race() {
  local side began
  rm -f ours theirs
  for _ in 1 2 3 4 5; do
    for side in ours theirs; do
      began=$EPOCHREALTIME
      "$side" "$1"
      echo "$began $EPOCHREALTIME $(cat inner)" | awk '{ print $2 - $1, $3 }' >>"$side"
    done
  done
}

# The helper's, in bytes, just before the program ends.
peak() {
  local size=
  ours "$1" pause &
  while sleep 0.2 && kill -0 $! 2>/dev/null; do
    size=$(awk '/^VmHWM/ { print $2 * 1024 }' "/proc/$(pgrep -nx perfcore-helper)/status" 2>/dev/null | grep . || echo "$size")
  done
  echo "$size"
}

lost() { page_data out.html | grep -oP '\["Lost","\K[0-9]+'; }

race 10000
row "launch to report, 10,000 faults" s "$(median ours 1)" perf "$(median theirs 1)" 0.2x
race 1000000
row "launch to report, a million faults" s "$(median ours 1)" perf "$(median theirs 1)" 1x
row "  the program's own time" s "$(median ours 2)" perf "$(median theirs 2)" 1.1x
row "  output" B "$(stat -c %s out.html)" perf.data "$(stat -c %s perf.data)" 0.05x
row "  lost" '' "$(lost)" '' '' 0
row "peak memory at 10 million faults" B "$(peak 1000000 >at-first && peak 10000000)" "at 1 million" "$(cat at-first)" 1.2x
row "  lost" '' "$(lost)" '' '' 0
