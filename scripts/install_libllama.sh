#!/usr/bin/env bash
# Builds the C library and puts it in FOLDER, with its header and the link libmtmd.so.
# With LIBRARY, installs that file and builds nothing.
set -euo pipefail

if (($# < 1 || $# > 2)); then
  echo "Usage: $0 FOLDER [LIBRARY]" >&2
  exit 2
fi
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
folder=$1
library=${2:-}
suffix=so
[[ $OSTYPE != darwin* ]] || suffix=dylib

if [[ -z $library ]]; then
  cargo build --manifest-path "$root/Cargo.toml" --release --workspace --locked
  library=${CARGO_TARGET_DIR:-$root/target}/release/libllama.$suffix
fi

mkdir -p "$folder"
# `install` makes a new file, so a program that has the old one loaded goes on running.
install -m 755 "$library" "$folder/libllama.$suffix"
ln -sf "libllama.$suffix" "$folder/libmtmd.$suffix"
find "$root/crates/capi/include" -name '*.h' -exec install -m 644 {} "$folder" \;

folder=$(cd "$folder" && pwd)
printf 'export LLAMA_CPP_LIB_PATH=%q MTMD_CPP_LIB=%q\n' "$folder" "$folder"
