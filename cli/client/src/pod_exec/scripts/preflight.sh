# shellcheck shell=sh
# Checks what a command needs, and runs none of it. Each check is three arguments: its kind, a program and a text.
# The exit status is 10 if the first check fails, 11 if the second does, and so on.
nodescope_status=10
while [ $# -ge 3 ]; do
  nodescope_program=$(path_of "$2") || exit "$nodescope_status"
  # shellcheck disable=SC2016
  case $1 in
    syntax) BASH_ENV='' "$nodescope_program" -n -c "$3" ;;
    command) BASH_ENV='' "$nodescope_program" -c 'command -v "$1"' sh "$3" ;;
  esac >/dev/null 2>&1 || exit "$nodescope_status"
  nodescope_status=$((nodescope_status + 1))
  shift 3
done
