#!/usr/bin/env bash
# Usage: install.sh BUILD_ENVIRONMENT TOOL... -- PREFIX
# Copies the tools to PREFIX/bin and the libraries that they load to PREFIX/lib/preflight. PREFIX can then be moved.
# shellcheck disable=SC2016  # $ORIGIN is for the dynamic loader.
set -euo pipefail

environment=$1
shift
tools=()
while [[ $1 != -- ]]; do
  tools+=("$(readlink -f "$1")")
  shift
done
if [[ $# != 2 || -z $2 || $2 == -* ]]; then
  echo "Usage: tools/bazel run //:install -- PREFIX" >&2
  exit 2
fi
cd "${BUILD_WORKING_DIRECTORY:-.}"
prefix=$(realpath -m "$2")
mkdir -p "$prefix/bin" "$prefix/lib/preflight"

# By way of a new file, so that a tool that is running is not disturbed.
# An RPATH, unlike a RUNPATH, wins over an LD_LIBRARY_PATH that has another Abseil or Protobuf.
place() {
  local from=$1 to=$2 rpath=$3
  install -m 755 "$from" "$to.new"
  "$environment/bin/x86_64-conda-linux-gnu-strip" --strip-unneeded "$to.new"
  "$environment/bin/patchelf" --force-rpath --set-rpath "$rpath" "$to.new"
  mv -f "$to.new" "$to"
}

while read -r library; do
  place "$library" "$prefix/lib/preflight/${library##*/}" '$ORIGIN'
done < <(env -u LD_LIBRARY_PATH ldd "${tools[@]}" | grep -o "$environment/[^ ]*" | xargs realpath -s | sort -u)
for tool in "${tools[@]}"; do
  place "$tool" "$prefix/bin/${tool##*/}" '$ORIGIN/../lib/preflight'
done
echo "Installed ${#tools[@]} tools in $prefix/bin"
