#!/usr/bin/env bash
# Installs the last commit outside the checkout, from its packages and from a git URL. Each binary
# must then serve a model and the web page. Needs curl and Python 3.11 or later.
#
#   scripts/check_install.sh [--debug] [packages] [git]
#
# --debug builds with the dev profile. Both ways share one target folder, so the dependencies are
# compiled once. Set CARGO_TARGET_DIR to reuse those of an earlier build, whose binary is replaced.
set -euo pipefail

model=HuggingFaceTB/SmolLM2-135M-Instruct
# The most that crates.io takes.
max_package_bytes=$((10 << 20))
start_seconds=600

ways=()
options=()
for argument; do
  case $argument in
    --debug) options+=(--debug) ;;
    packages | git) ways+=("$argument") ;;
    *)
      echo "Usage: $0 [--debug] [packages] [git]" >&2
      exit 2
      ;;
  esac
done
((${#ways[@]})) || ways=(packages git)

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server" 2>/dev/null; rm -rf "$scratch"' EXIT
target=${CARGO_TARGET_DIR:-$scratch/target}
[[ $target == /* ]] || target=$PWD/$target
export CARGO_TARGET_DIR=$target
cd "$scratch"

fail() {
  echo "$*" >&2
  exit 1
}

# Whatever the checkout's builds have and an installation lacks could make the second slower.
check_settings() {
  [[ ! -e source/.cargo ]] || fail "An installation does not read .cargo/. Put its settings in Cargo.toml."
  tar -xzOf packages/tokenmill-[0-9]*.crate --wildcards '*/Cargo.toml' >packaged.toml
  python3 - <<'PYTHON' || fail "The package has other profiles than the checkout."
import sys, tomllib
ours, packaged = (tomllib.load(open(it, "rb")) for it in ("source/Cargo.toml", "packaged.toml"))
sys.exit(ours.get("profile") != packaged.get("profile"))
PYTHON
}

check_package() {
  local files bytes licence
  files=$(tar -tzf "$1")
  bytes=$(wc -c <"$1")
  ((bytes <= max_package_bytes)) || fail "$1 has $bytes bytes, which is too many."
  for licence in LICENSE-APACHE LICENSE-MIT; do
    grep -q "/$licence\$" <<<"$files" || fail "$1 has no $licence."
  done
  printf '%8d bytes in %s\n' "$bytes" "${1##*/}"
}

install_from_packages() {
  local package
  git clone --quiet "$checkout" source
  # The installation below compiles them together, where this would compile each by itself.
  cargo package --quiet --locked --no-verify --workspace --exclude tokenmill-fuzzing \
    --manifest-path source/Cargo.toml --target-dir packaging
  mkdir packages
  cp packaging/package/*.crate source/scripts/install_packages.sh packages
  for package in packages/*.crate; do
    check_package "$package"
  done
  check_settings
  rm -rf source packaging
  packages/install_packages.sh packages "$@"
}

install_from_git() {
  git clone --quiet --bare "$checkout" tokenmill.git
  cargo install --locked --git "file://$scratch/tokenmill.git" tokenmill "$@"
  # Cargo keeps a copy of every repository that it has seen, and this one never comes again.
  local copy
  for copy in "${CARGO_HOME:-$HOME/.cargo}"/git/db/tokenmill-*; do
    if grep -qsF "file://$scratch/" "$copy/FETCH_HEAD"; then
      rm -rf "$copy" "${copy%/db/*}/checkouts/${copy##*/}"
    fi
  done
}

get() {
  curl --fail --silent --show-error --noproxy '*' --max-time 120 "$@"
}

check_serving() {
  local url='' reply page deadline=$((SECONDS + start_seconds))
  "$1" serve "$model" --host 127.0.0.1 --port 0 >log 2>&1 &
  server=$!
  until [[ $url ]] && get "$url/health" >/dev/null 2>&1; do
    kill -0 "$server" 2>/dev/null && ((SECONDS < deadline)) || fail "It did not start: $(cat log)"
    sleep 0.2
    url=$(grep -om1 'http://127\.0\.0\.1:[0-9]*' log || true)
  done
  reply=$(get "$url/v1/chat/completions" -d '{"temperature": 0, "max_tokens": 20,
    "messages": [{"role": "user", "content": "What is the capital of France?"}]}')
  [[ $reply == *Paris* ]] || fail "The reply does not name Paris: $reply"
  page=$(get "$url/")
  [[ $page == *'<title>tokenmill'* ]] || fail "/ is not the web page: $page"
  for file in $(grep -oE '(src|href)="[^":#]+"' <<<"$page" | cut -d'"' -f2); do
    get "$url/${file#/}" >/dev/null
  done
  kill "$server"
  wait "$server"
  server=
}

for way in "${ways[@]}"; do
  "install_from_$way" --root "$scratch/installed-from-$way" ${options[@]+"${options[@]}"}
  check_serving "installed-from-$way/bin/tokenmill"
  echo "Installed from $way, it serves $model and the web page."
done
