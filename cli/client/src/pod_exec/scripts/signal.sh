# shellcheck shell=sh
# Sends signal $1 to the group of the script whose marker is $2 followed by $3. In halves, it does not match this script.
for process in /proc/[0-9]*; do
  case $(tr -d '\0' <"$process/cmdline") in
    *"$2$3"*) kill "-$1" "-${process#/proc/}" ;;
  esac
done 2>/dev/null
