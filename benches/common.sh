# shellcheck shell=bash
# What the benchmarks in shell share. They run in a scratch directory, and print rows for table.awk.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Usage: row NAME UNIT OURS BASELINE THEIRS TARGET
row() { printf '%s\t%s\t%s\t%s\t%s\t%s\n' "$@"; }

# Usage: timed FILE COMMAND...     Adds the seconds that it takes to the file.
timed() {
  local began=$EPOCHREALTIME
  "${@:2}"
  echo "$began $EPOCHREALTIME" | awk '{ print $2 - $1 }' >>"$1"
}

# Usage: median FILE [COLUMN]
median() { cut -d ' ' -f "${2:-1}" "$1" | sort -g | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
