# shellcheck shell=sh
# Runs a command as a container's main process would, and outlives it for as long as the runtime needs to log its last output.
run "$@"
sleep 1 2>/dev/null
# shellcheck disable=SC2154
exit "$status"
