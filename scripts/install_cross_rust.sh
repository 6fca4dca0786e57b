#!/usr/bin/env bash
# Finds a Rust that has the standard library for each given target, and prints the folder of its
# programs. That is the usual one if it has them, as after `rustup target add`, or else one that
# this installs from conda-forge with micromamba, mamba or conda.
#
#   PATH=$(scripts/install_cross_rust.sh TARGET...):$PATH
set -euo pipefail

has_targets() {
  local rustc=$1 target
  shift
  for target; do
    [[ -d $("$rustc" --print target-libdir --target "$target" 2>/dev/null) ]] || return 1
  done
}

if has_targets rustc "$@"; then
  dirname "$(command -v rustc)"
  exit
fi

# Each set of targets has its own, since not every version is packaged for all.
home=${XDG_CACHE_HOME:-$HOME/.cache}/tokenmill-ci/rust$(printf -- '-%s' "$@")
if ! has_targets "$home/bin/rustc" "$@"; then
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Run \`rustup target add $*\`, or install micromamba." >&2
    exit 1
  fi
  # Old libraries do not name their compiler, and would be paired with any.
  oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "${BASH_SOURCE[0]}")/../Cargo.toml")
  packages=(rust)
  for target; do
    packages+=("rust-std-$target>=$oldest")
  done
  rm -rf "$home"
  "$installer" create --quiet --yes --prefix "$home" --override-channels --channel conda-forge \
    "${packages[@]}" >&2
fi
echo "$home/bin"
