# shellcheck shell=sh
# Keeps the debug container of a copy alive for as long as its pod, so that it can be entered again.
trap 'exit 0' TERM
while :; do
  sleep 3600 &
  wait $! || exit
done
