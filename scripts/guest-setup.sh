# shellcheck shell=bash
# Gets what test-guests needs: QEMU, Debian's kernels, and the tests built for each architecture.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

cache=${PERFCORE_GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/perfcore}
declare -A machine=([amd64]=x86_64 [arm64]=aarch64)

debian_mirror() {
  if [ -n "${PERFCORE_DEBIAN_MIRROR:-}" ]; then
    echo "$PERFCORE_DEBIAN_MIRROR"
    return
  fi
  # The field names are apt's, not the shell's.
  # shellcheck disable=SC2016
  configured() { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | grep -m1 .; }
  configured || { as_root apt-get -qq update && configured; } ||
    die "apt has no Debian mirror configured: set PERFCORE_DEBIAN_MIRROR"
}

# Usage: use_suites ARCHITECTURE SUITE...
# Sets apt_options to a view of those suites that leaves the host's sources and lists alone.
use_suites() {
  local state=$cache/apt/$1-$2 mirror suite
  mirror=$(debian_mirror)
  mkdir -p "$state/lists/partial"
  for suite in "${@:2}"; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
  done >"$state/sources.list"
  apt_options=(-qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "APT::Architecture=$1" -o "APT::Architectures::=$1")
  apt-get "${apt_options[@]}" update
}

need_qemu() {
  command -v qemu-system-x86_64 >/dev/null && command -v qemu-system-aarch64 >/dev/null && return
  local packages=(qemu-system-arm qemu-system-x86) release
  if [[ $(dpkg-query -Wf '${Version}' qemu-utils 2>/dev/null) != *bpo* ]]; then
    apt_install "${packages[@]}"
    return
  fi
  # The release's own QEMU would remove a backported qemu-utils.
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  echo "Installing with apt-get, from $release-backports: ${packages[*]}"
  use_suites "$(dpkg --print-architecture)" "$release" "$release-backports"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get "${apt_options[@]}" install \
    --no-install-recommends --no-remove -t "$release-backports" "${packages[@]}" >/dev/null
}

# Usage: need_kernel FILE ARCHITECTURE SUITE FLAVOUR
need_kernel() {
  [ -s "$1" ] && return
  local package work
  use_suites "$2" "$3"
  apt_options+=(-o Dir::State::status=/dev/null)
  # Point releases get replaced, so ask the metapackage for the current one.
  package=$(apt-cache "${apt_options[@]}" show "linux-image-$4" | awk '$1 == "Depends:" { print $2 }')
  echo "Downloading $package"
  work=$(mktemp -d)
  (cd "$work" && apt-get "${apt_options[@]}" download "$package")
  dpkg-deb --fsys-tarfile "$work"/*.deb | tar -xO --wildcards './boot/vmlinuz*' >"$1.part"
  mv "$1.part" "$1"
  rm -r "$work"
}

need_rust_target() {
  [ ! -d "$(rustc --print target-libdir --target "$1")" ] || return 0
  echo "Installing with rustup: $1"
  rustup target add "$1" || die "please install Rust's standard library for $1"
}

# Builds the tests for an architecture and packs them into build/guests/ARCHITECTURE.cpio.
build_image() (
  local triple=${machine[$1]}-linux-gnu out=$root/build/guests/$1 programs=build/programs library
  if [ "$(uname -m)" = "${machine[$1]}" ]; then
    need g++
    install_locally
  else
    need "$triple-g++:g++-${triple/_/-}"
    need_rust_target "${machine[$1]}-unknown-linux-gnu"
    prefix=$out/prefix programs=build/guests/$1/programs
    build_and_install "$out" "$prefix" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_C_COMPILER="$triple-gcc" \
      -DPERFCORE_RUST_TARGET="${machine[$1]}-unknown-linux-gnu" -DPERFCORE_CARGO="$(command -v cargo)"
  fi
  build_programs CC="$triple-gcc" CXX="$triple-g++" OUT="$programs" tests "$programs"/{guest-init,bench-c-static}

  rm -rf "$out/root"
  mkdir -p "$out"/root/{dev,lib,proc,sys,var/tmp}
  ln -s lib "$out/root/lib64"
  cp "$programs"/{{tests,first}-{shared,static},bench-c-static,faulter,perfcore} "$out/root"
  cp "$programs/guest-init" "$out/root/init"
  cp "$prefix/lib/libperfcore.so.0" "$out/root/lib"
  for library in libc.so.6 libm.so.6 libgcc_s.so.1 ld-linux-{x86-64.so.2,aarch64.so.1}; do
    library=$("$triple-gcc" -print-file-name="$library")
    [ ! -f "$library" ] || cp "$library" "$out/root/lib"
  done
  chmod -R a+rX "$out/root"
  (cd "$out/root" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$out.cpio"
)
