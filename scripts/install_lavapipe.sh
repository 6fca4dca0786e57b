#!/usr/bin/env bash
# Installs lavapipe, Mesa's Vulkan driver that runs on the CPU, and prints the variables that make
# it the only GPU. The GPU tests then run, and fail if they find none:
#
#   eval "$(scripts/install_lavapipe.sh [FOLDER])"
#
# Needs Linux and micromamba, mamba or conda: conda-forge's build is years newer than Debian's.
set -euo pipefail

home=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/tokenmill-ci/lavapipe}
mkdir -p "$home"
home=$(cd "$home" && pwd)

# The link is made last, so an interrupted run starts again.
if [[ ! -e $home/loader/libvulkan.so.1 ]]; then
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Install micromamba, which fetches the Vulkan driver for the GPU tests." >&2
    exit 1
  fi
  rm -rf "$home/packages"
  "$installer" create --quiet --yes --prefix "$home/packages" --override-channels \
    --channel conda-forge 'mesa-lavapipe>=26' libvulkan-loader >&2
  # A folder of its own keeps the packages' other libraries from replacing the system's.
  mkdir -p "$home/loader"
  ln -sf ../packages/lib/libvulkan.so.1 "$home/loader/"
fi

drivers=("$home"/packages/share/vulkan/icd.d/lvp_icd.*.json)
printf 'export VK_DRIVER_FILES=%q LD_LIBRARY_PATH=%q TOKENMILL_TEST_GPU=1\n' \
  "${drivers[0]}" "$home/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
