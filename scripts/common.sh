# shellcheck shell=bash
# What the scripts share. They source it, and then run in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

root=$PWD
prefix=$root/build/prefix
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig

die() {
  echo "error: $*" >&2
  exit 1
}

step() { printf '\n== %s\n' "$*"; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
  command -v apt-get >/dev/null || die "please install: $*"
  echo "Installing with apt-get: $*"
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends --no-remove "$@" >/dev/null
}

# Installs the missing ones among COMMAND or COMMAND:PACKAGE arguments.
need() {
  local tool missing=()
  for tool in "$@"; do
    command -v "${tool%%:*}" >/dev/null || missing+=("${tool#*:}")
  done
  [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

# Usage: build_and_install BUILD_DIR PREFIX [CMAKE_OPTION...]
build_and_install() {
  command -v cargo >/dev/null || die "perfcore needs Rust: see https://rustup.rs"
  need cmake make pkg-config
  cmake -S "$root" -B "$1" -DCMAKE_INSTALL_LIBDIR=lib "${@:3}" >/dev/null
  cmake --build "$1" --parallel 2 -- --no-print-directory --silent
  cmake --install "$1" --prefix "$2" >/dev/null
}

# Builds the library and installs it under build/prefix.
install_locally() {
  build_and_install "$root/build" "$prefix"
}

# Builds the named programs of programs.mk against that install, into build/programs.
build_programs() {
  make --silent -j"$(nproc)" -f scripts/programs.mk PREFIX="$prefix" OUT=build/programs "$@"
}

# The example must have been built.
has_perf_events() { "$root/build/programs/examples/clock_offset" >/dev/null 2>&1; }

# Prints the JSON that a report page holds.
page_data() { sed -n 's|^<script type="text/plain" id="data">\(.*\)</script>$|\1|p' "$1" | base64 -d | gunzip; }

need_browsers() {
  command -v npm >/dev/null || die "the page's tests need Node.js 26: see https://nodejs.org"
  need chromium
  command -v firefox >/dev/null || need firefox-esr
  [ c-tests/page/node_modules -nt c-tests/page/package-lock.json ] ||
    (cd c-tests/page && npm ci --engine-strict --loglevel=error --no-audit --no-fund)
}
