# shellcheck shell=sh
# Writes a line that says what $1 is, and then a file's bytes or a folder's archive. tar would take a file of /proc for empty.
if [ -d "$1" ]; then
  echo folder
  exec tar -cf - -C "$1" .
fi
[ -f "$1" ] || { echo "$1 is neither a file nor a folder that can be read" >&2; exit 1; }
echo "file $(stat -Lc '%a %Y' "$1" 2>/dev/null)"
exec cat "$1"
