# Steps in the foreground, and jobs beside them. Source this after `set -e`.

declare -A running=()
logs=$(mktemp -d)

step() {
  printf '\n== [%d s] %s\n' "$SECONDS" "$*"
  "$@"
}

# start FUNCTION: runs it in the background. It has a process group, so that all of it can be ended.
start() {
  set -m
  (
    set +m
    "$1"
    printf '\n== [%d s] %s has passed\n' "$SECONDS" "$1"
  ) </dev/null >"$logs/$1" 2>&1 &
  running[$1]=$!
  set +m
}

# finish FUNCTION...: waits for each and prints its output. The first that has failed ends the run.
finish() {
  local job status
  for job; do
    printf '\n== [%d s] the output of %s\n' "$SECONDS" "$job"
    status=0
    wait "${running[$job]}" || status=$?
    unset "running[$job]"
    cat "$logs/$job"
    if ((status)); then
      echo "$job has failed with status $status." >&2
      exit "$status"
    fi
  done
}

finish_all() {
  finish "${!running[@]}"
}

# From here on, the calling job gets only the time that nothing else wants.
give_way() {
  local job=$BASHPID
  chrt --idle --pid 0 "$job" 2>/dev/null || renice -n 19 -p "$job" >/dev/null
}

end_jobs() {
  local job
  for job in "${!running[@]}"; do
    # An interrupted dpkg would leave the system half configured.
    [[ $job == system_packages ]] || kill -- "-${running[$job]}" 2>/dev/null || true
  done
  wait
  rm -rf "$logs"
}
trap end_jobs EXIT
