# shellcheck shell=sh
# Defines `path_of`, which prints the file that a program's name stands for, or else fails and prints the name.
# Busybox's own lookup would prefer its applets to the image's programs.
path_of() (
  IFS=:
  case $1 in
    */*) [ -f "$1" ] && [ -x "$1" ] && printf %s "$1" && exit ;;
    *) for folder in $PATH; do [ -f "${folder:-.}/$1" ] && [ -x "${folder:-.}/$1" ] && printf %s "${folder:-.}/$1" && exit; done ;;
  esac
  printf %s "$1"
  exit 1
)
