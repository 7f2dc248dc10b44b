# shellcheck shell=sh
# Writes a line that says what $1 is, and then a file's bytes or a folder's archive. tar would take a file of /proc for empty.
if [ -d "$1" ]; then
  echo folder
  # The client reads tar's complaints.
  LC_ALL=C exec tar -cf - -C "$1" .
fi
[ -e "$1" ] || { echo "$1 does not exist, or cannot be reached" >&2; exit 1; }
[ -f "$1" ] || { echo "$1 is neither a file nor a folder" >&2; exit 1; }
before=$(stat -Lc '%s %i %y' "$1") || exit
echo "file $(stat -Lc '%a %Y' "$1")"
cat "$1" || exit
after=$(stat -Lc '%s %i %y' "$1") || exit
# A file may grow, as a log does. Those of /proc have no size.
[ "$after" = "$before" ] || [ "${before%% *}" = 0 ] || [ "${after%% *}" -gt "${before%% *}" ] ||
  { echo "it was truncated or rewritten during the copy" >&2; exit 1; }
