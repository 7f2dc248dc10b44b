# shellcheck shell=sh
# Unpacks an archive of `item` and then `whole`. If both have come, the item becomes $1, or $1/$2 if $1 is a folder.
to=$1
if [ -d "$to" ] && [ -n "$2" ]; then to=$to/$2; fi
if [ -d "$to" ]; then stage=$to/.nodescope-$$; else stage=$(dirname "$to")/.nodescope-$$; fi
item=$stage/item
mkdir "$stage" || exit
trap 'chmod -R u+w "$stage"; rm -rf "$stage"' EXIT
trap 'exit 1' HUP INT TERM
tar -xof - -C "$stage" || exit
[ -e "$stage/whole" ] || { echo "the upload ended early" >&2; exit 1; }
if [ ! -e "$item" ]; then
  exit 0
elif [ ! -e "$to" ]; then
  mv "$item" "$to"
elif [ -d "$item" ] && [ -d "$to" ]; then
  for part in "$item"/* "$item"/.[!.]* "$item"/..?*; do
    if [ -e "$part" ] || [ -L "$part" ]; then cp -RPpf "$part" "$to/" || exit; fi
  done
elif [ -d "$item" ] || [ -d "$to" ]; then
  echo "cannot write $to: a file and a folder cannot replace each other" >&2
  exit 1
else
  # In place, so that it keeps its owner and its mode.
  cat "$item" >"$to"
fi
