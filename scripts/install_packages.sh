#!/usr/bin/env bash
# Installs the command from the .crate files that `cargo package --workspace` left in FOLDER, with
# no checkout and no registry that has them. Further arguments go to `cargo install`.
set -euo pipefail

packages=("${1:-}"/tokenmill-*.crate)
if [[ ! -f ${packages[0]} ]]; then
  echo "Usage: $0 FOLDER [OPTION...], where FOLDER holds tokenmill-*.crate" >&2
  exit 2
fi
shift
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
for package in "${packages[@]}"; do
  tar -xzf "$package" -C "$unpacked"
done
roots=("$unpacked"/tokenmill-[0-9]*)
if ((${#roots[@]} != 1)) || [[ ! -d ${roots[0]} ]]; then
  echo "The folder must hold tokenmill-VERSION.crate in exactly one version." >&2
  exit 2
fi
root=${roots[0]}
version=${root##*/tokenmill-}

# The lock file looks for our own crates in the registry. All its other entries stay as they are.
options=()
while read -r name; do
  options+=(--config "patch.crates-io.$name.path='$unpacked/$name-$version'")
done < <(sed -n 's/^name = "\(tokenmill-.*\)"/\1/p' "$root/Cargo.lock")
awk '/^name = / { is_ours = /"tokenmill-/ } !(is_ours && /^(source|checksum) = /)' \
  "$root/Cargo.lock" >"$unpacked/Cargo.lock"
mv "$unpacked/Cargo.lock" "$root/Cargo.lock"

cargo install --locked --path "$root" "${options[@]}" "$@"
