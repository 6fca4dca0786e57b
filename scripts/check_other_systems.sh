#!/usr/bin/env bash
# Type-checks the workspace and its tests for macOS and Windows, or for the given targets, from
# Linux. It links and runs nothing, so it needs no SDK. Any warning fails it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

(($#)) || set -- aarch64-apple-darwin x86_64-pc-windows-msvc
PATH=$(scripts/install_cross_rust.sh "$@"):$PATH
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross

# The dependencies' C code is left out: blake3's by this switch, and the others' by replacing the
# build scripts that are known by these `links` names.
export CARGO_FEATURE_PURE=1
ring=$(cargo pkgid ring)
ring=${ring##*@}
options=()
for target; do
  options+=(--target "$target" --config "target.$target.rustflags=['-Dwarnings']")
  for links in onig "ring_core_${ring//./_}_"; do
    options+=(--config "target.$target.$links.rustc-link-lib=[]")
  done
done
cargo check --workspace --all-targets --keep-going "${options[@]}"
