# shellcheck shell=sh
# Keeps a debug container alive while its client renews the lease in the file $1, and exits with the status found there.
# A lease's process can outlive its client, as when the runtime is killed, so only a new heartbeat number counts as a sign of life.
trap 'exit 143' TERM
lease='' last_beat='' silence=0 status=125
while :; do
  [ -z "$lease" ] || [ -d "/proc/$lease" ] || silence=60
  read -r word number beat <"$1"
  case $word in
    exit) status=$number; break ;;
    lease) [ "$beat" = "$last_beat" ] || silence=0; lease=$number last_beat=$beat ;;
  esac
  [ "$silence" -lt 60 ] || break
  silence=$((silence + 1))
  sleep 1 || status=127 silence=60
done
: >"$1"
exit "$status"
