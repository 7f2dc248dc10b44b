# shellcheck shell=sh
# Runs the command that follows the marker $1. Then it ends both outputs with the marker and the status, and stays while they drain.
status_of_rest() { shift; run "$@"; }
status_of_rest "$@"
# shellcheck disable=SC2154
printf '\036%s%03d' "$1" "$status"
printf '\036%s%03d' "$1" "$status" >&2
sleep 60
