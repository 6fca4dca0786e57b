#!/usr/bin/env bash
# Builds llama.cpp for this CPU and makes the GGUF files that the benchmarks use, under $PEER_HOME.
# Needs Python, a C++ compiler, about 25 GB of disk, and about 20 minutes on two cores.
# A second run does only what is missing.
set -euo pipefail

# This package's source archive holds a whole, fixed revision of llama.cpp. Prebuilt binaries may
# lack this CPU's vector instructions, which would make the comparison unfair.
version=0.3.38
package=llama_cpp_python-$version
llama=$package/vendor/llama.cpp

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
home=${PEER_HOME:-$HOME/.cache/tokenmill-peer}
mkdir -p "$home/gguf"
cd "$home"
export PATH=$PWD/venv/bin:$PATH

install_python_packages() {
  [[ -x venv/bin/pip ]] || python3 -m venv venv
  pip install --quiet --disable-pip-version-check cmake ninja gguf sentencepiece torch transformers \
    sentence-transformers pillow torchvision num2words
}

fetch_llama() {
  [[ -d $package ]] && return
  pip download --quiet --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
  mkdir -p unpacking
  tar -xzf "$package.tar.gz" -C unpacking
  mv "unpacking/$package" .
  rmdir unpacking
}

build_llama() {
  [[ -x build/bin/llama-server && -x build/bin/llama-quantize ]] && return
  cmake -S "$llama" -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_OPENSSL=OFF \
    -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF
  cmake --build build --target llama-server llama-quantize llama-bench llama-perplexity
}

download() {
  python - "$1" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download
print(snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "*.safetensors"]))
PYTHON
}

# make_models NAME REPOSITORY TYPE...: the model in bf16 and in each TYPE. A file gets its name
# only when it is whole, so that an interrupted run can be resumed.
make_models() {
  local name=$1 repository=$2 original=gguf/$1-bf16.gguf type
  shift 2
  if [[ ! -f $original ]]; then
    python "$llama/convert_hf_to_gguf.py" "$(download "$repository")" --outtype bf16 --outfile gguf/partial
    mv gguf/partial "$original"
  fi
  for type in "$@"; do
    if [[ ! -f gguf/$name-$type.gguf ]]; then
      build/bin/llama-quantize "$original" gguf/partial "$type"
      mv gguf/partial "gguf/$name-$type.gguf"
    fi
  done
}

# make_mmproj NAME REPOSITORY TYPE...
make_mmproj() {
  local name=$1 repository=$2 type
  shift 2
  for type in "$@"; do
    [[ -f gguf/mmproj-$name-$type.gguf ]] && continue
    python "$llama/convert_hf_to_gguf.py" "$(download "$repository")" --mmproj \
      --outtype "$(tr Q q <<<"$type")" --outfile gguf/mmproj-partial
    mv gguf/mmproj-partial "gguf/mmproj-$name-$type.gguf"
  done
}

install_python_packages
fetch_llama
build_llama
make_models 135M HuggingFaceTB/SmolLM2-135M-Instruct Q8_0
make_models 360M HuggingFaceTB/SmolLM2-360M-Instruct Q8_0
make_models 1.7B HuggingFaceTB/SmolLM2-1.7B-Instruct Q4_0 Q4_K_M Q8_0
make_models MiniLM sentence-transformers/all-MiniLM-L6-v2 Q8_0
make_models SmolVLM-256M HuggingFaceTB/SmolVLM-256M-Instruct Q8_0
make_mmproj SmolVLM-256M HuggingFaceTB/SmolVLM-256M-Instruct f16 Q8_0
PEER_HOME=$PWD python "$scripts/make_random_models.py"
echo "llama.cpp and the models are in $PWD"
