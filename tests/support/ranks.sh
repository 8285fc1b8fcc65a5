# shellcheck shell=bash
# Starts ranks with no launcher, and waits for them.
rank_ids=()

# usage: start_rank RANK COMMAND...
start_rank() {
  MAILFAB_RANK=$1 timeout -k 5 "${MAILFAB_TEST_LIMIT:-240}" "${@:2}" &
  rank_ids+=($!)
  trap 'kill "${rank_ids[@]}" 2>/dev/null; wait' INT TERM
}

# usage: await_ranks [killed]   With that word, a rank may end by SIGKILL, as long as its time is not up.
await_ranks() {
  local id status first=0 lived=0
  for id in "${rank_ids[@]}"; do
    status=0
    wait "$id" 2>/dev/null || status=$?
    if [[ $status = 137 && ${1:-} = killed && $SECONDS -lt ${MAILFAB_TEST_LIMIT:-240} ]]; then
      continue
    fi
    lived=1
    [ "$first" != 0 ] || first=$status
  done
  return $((lived ? first : 137))
}
