# shellcheck shell=sh
# Defines `run`, which runs a command, waits for what that leaves behind as the agent would, and sets $status.

# Sets $state, $parent, $session, $ticks and $started for the process $1.
read_stat() {
  read -r line <"/proc/$1/stat" || return
  # shellcheck disable=SC2086
  set -- ${line##*) }
  [ $# -ge 20 ] || return
  state=$1 parent=$2 session=$4 ticks=$((${12} + ${13} + ${14} + ${15})) started=${20}
}

cgroups_of() {
  while read -r line; do echo "$line"; done <"/proc/$1/cgroup"
}

# An orphan goes to process 1, or to the runtime if the container sees the node's processes.
# It is the command's if it has appeared in this container since the script began.
is_our_orphan() {
  [ "$parent" = "$reaper" ] && [ "$session" != 1 ] && [ "$started" -ge "$began" ] &&
    [ "$(cgroups_of "$pid")" = "$(cgroups_of $$)" ]
}

# A leftover is in this script's session, or in that of one of the command's orphans.
# Sums their processor time in $cpu and their output in $written, and sets $busy if one waits for a disk.
find_leftovers() {
  found='' cpu=0 written=0
  for pid in /proc/[0-9]*; do
    pid=${pid#/proc/}
    if [ "$pid" = $$ ] || ! read_stat "$pid" || [ "$state" = Z ]; then continue; fi
    case $sessions in
      *" $session "*) ;;
      *) is_our_orphan || continue; sessions="$sessions$session " ;;
    esac
    found=yes cpu=$((cpu + ticks))
    [ "$state" != D ] || busy=yes
    while read -r key bytes; do [ "$key" != wchar: ] || written=$((written + bytes)); done <"/proc/$pid/io"
  done
  [ -n "$found" ]
}

# Fails if they have done nothing for 10 seconds. Ten ticks are 1% of that time.
wait_for_leftovers() {
  read_stat $$ || return 0
  began=$started reaper=$parent sessions=" $$ " waited=0 busy=yes cpu_before=0 written_before=0
  [ "$reaper" != 0 ] || reaper=1
  # One look can miss a process that forks and exits meanwhile.
  while [ -z "$interrupted" ] && { find_leftovers || find_leftovers; }; do
    [ "$waited" != 3 ] || echo "nodescope: waiting for what the command left running" >&3
    if [ $((waited % 10)) = 0 ]; then
      used=$((cpu - cpu_before))
      [ -n "$busy" ] || [ "$written" != "$written_before" ] || [ "${used#-}" -ge 10 ] || return 1
      busy='' cpu_before=$cpu written_before=$written
    fi
    waited=$((waited + 1))
    sleep 1
  done
  return 0
}

# No variable is set before the command starts, since it might have one of that name.
run() {
  # Ctrl-C and `kill 0` are for the command. The shell's own remarks, such as "Killed", are not its output.
  trap : HUP INT QUIT TERM
  exec 3>&2 2>/dev/null
  (start_with_variables "$@" 2>&3 3>&-)
  status=$? interrupted=''
  trap 'interrupted=130' INT
  trap 'interrupted=143' TERM
  wait_for_leftovers || {
    echo "nodescope: giving up on what the command left running, which has done nothing for 10 seconds" >&3
    [ "$status" != 0 ] || status=125
  }
  status=${interrupted:-$status}
  exec 2>&3
}
