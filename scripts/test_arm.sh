#!/usr/bin/env bash
# Tests the Arm kernels on an x86-64 Linux machine, under qemu-user. Arguments replace those that
# choose the tests, so `-p tokenmill-model` runs the tiny checkpoints instead.
#
# Needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross, or their like.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

for program in qemu-aarch64 aarch64-linux-gnu-gcc; do
  if ! command -v "$program" >/dev/null; then
    echo "Install qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross: there is no $program." >&2
    exit 1
  fi
done

target=aarch64-unknown-linux-gnu
PATH=$(scripts/install_cross_rust.sh $target):$PATH
# Build scripts from another compiler would displace the usual ones.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
export QEMU_LD_PREFIX=${QEMU_LD_PREFIX:-/usr/aarch64-linux-gnu}

# This core has dot products and nothing later.
export QEMU_CPU=neoverse-n1 TOKENMILL_TEST_KERNELS='NEON dot-product'
if (($#)); then
  exec cargo test --target $target "$@"
fi
cargo test --target $target -p tokenmill-cpu --lib

# This one has none, and would stop at a stray one. Only the matmuls' code differs.
export QEMU_CPU=cortex-a72 TOKENMILL_TEST_KERNELS=NEON
cargo test --target $target -p tokenmill-cpu --lib -- self_check matmul
