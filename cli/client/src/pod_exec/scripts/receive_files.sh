# shellcheck shell=sh
# Unpacks an archive of `item` and then `whole`. If both have come, the item becomes $1, or $1/$2 if $1 is a folder.

is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

# The file $2 gets the contents of $1, and keeps its owner and its mode.
replace() {
  if [ -f "$2" ] && { chown "$(stat -c %u:%g "$2")" "$1" && chmod "$(stat -c %a "$2")" "$1" && chmod ug-s "$1" && mv -f "$1" "$2"; } 2>/dev/null; then
    return
  fi
  : >>"$2" || return
  cat "$1" >"$2" || { echo "$2 is cut short; the new contents are in $1" >&2; stage_is_needed=yes; return 1; }
}

# Puts $1 in the place of $2. Folders are merged, and no link is followed.
put() {
  if is_folder "$1" && is_folder "$2"; then
    chmod u+rwx "$1"
    for part in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      if [ -e "$part" ] || [ -L "$part" ]; then put "$part" "$2/${part##*/}" || return; fi
    done
  elif [ ! -e "$2" ] && [ ! -L "$2" ]; then
    mv "$1" "$2"
  elif is_folder "$1" || is_folder "$2"; then
    echo "cannot write $2: only a folder can take the place of a folder" >&2
    return 1
  elif [ -L "$1" ] || [ -L "$2" ]; then
    rm -f "$2" && mv "$1" "$2"
  else
    replace "$1" "$2"
  fi
}

to=$1 stage_is_needed=''
if [ -d "$to" ] && [ -n "$2" ]; then
  to=$to/$2
elif [ -L "$to" ]; then
  # Only the user's own choice of destination may be a link.
  to=$(readlink -f "$to") || exit
fi
if is_folder "$to"; then stage=$to/.nodescope-$$; else stage=$(dirname "$to")/.nodescope-$$; fi
mkdir "$stage" || exit
trap '[ -n "$stage_is_needed" ] || { chmod -R u+w "$stage"; rm -rf "$stage"; }' EXIT
trap 'exit 1' HUP INT TERM
tar -xof - -C "$stage" || exit
[ -e "$stage/whole" ] || { echo "the upload ended early" >&2; exit 1; }
[ ! -e "$stage/item" ] || put "$stage/item" "$to"
