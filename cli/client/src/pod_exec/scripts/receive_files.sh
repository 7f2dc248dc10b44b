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
    [ ! -L "$1" ] || { mv "$1" "$2"; return; }
    # Only a folder that may be written can be moved.
    mode=$(stat -c %a "$1") && chmod u+w "$1" && mv "$1" "$2" && chmod "$mode" "$2"
  elif is_folder "$1"; then
    echo "cannot make the folder $2: something that is not a folder is in the way" >&2
    return 1
  elif is_folder "$2"; then
    echo "cannot write $2: it is a folder" >&2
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
else
  # Only the user's own choice of destination may be a link. busybox's `readlink -f` is wrong for one that leads nowhere.
  links=0
  while [ -L "$to" ]; do
    [ $((links += 1)) -le 40 ] || { echo "cannot write $1: too many links" >&2; exit 1; }
    next=$(readlink "$to") || exit
    case $next in /*) to=$next ;; *) to=$(dirname "$to")/$next ;; esac
  done
fi
if is_folder "$to"; then stage=$to/.nodescope-$$; else stage=$(dirname "$to")/.nodescope-$$; fi
[ -d "${stage%/*}/" ] || { echo "cannot write $to: there is no such folder" >&2; exit 1; }
mkdir "$stage" || exit
trap '[ -n "$stage_is_needed" ] || { chmod -R u+rwx "$stage"; rm -rf "$stage"; }' EXIT
trap 'exit 1' HUP INT TERM
tar -xpof - -C "$stage" || exit
[ -e "$stage/whole" ] || { echo "the upload ended early" >&2; exit 1; }
# Their names put each folder before its parent.
for link in "$stage"/lock-*; do
  [ ! -L "$link" ] || chmod "${link##*-}" "$link" || exit
done
case $to in */) [ -d "$to" ] || [ -d "$stage/item" ] || { echo "cannot write $to: there is no such folder" >&2; exit 1; } ;; esac
[ ! -e "$stage/item" ] || put "$stage/item" "$to"
