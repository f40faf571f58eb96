# shellcheck shell=bash
# Counts checks that are shell functions, in a scratch directory.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
passed=0 failed=0 skipped=0

skip() {
  echo "$*"
  exit 77
}

# Usage: weight FOLDED_FILE TEXT     That of the stacks whose last frame ends in the text.
weight() { { grep -F -- "$2 " "$1" || true; } | awk '{ sum += $NF } END { print sum + 0 }'; }
weighs() { [ "$(weight "$1" "$2")" = "$3" ] || { head -c 3000 "$1" && false; }; }

check() {
  set +e
  (set -e; "$@") >log 2>&1
  local status=$?
  set -e
  case $status in
  0) passed=$((passed + 1)) ;;
  77) skipped=$((skipped + 1)) && echo "skip $*: $(tail -n 1 log)" ;;
  *) failed=$((failed + 1)) && tail -n 40 log && echo "FAIL $*" ;;
  esac
}

finish() {
  echo "$passed passed, $failed failed, $skipped skipped"
  [ $failed = 0 ]
}
