# shellcheck shell=bash
# Gives each worker a cgroup tree of its own, on cgroup v1 and v2 machines.

unified_cgroups() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

delegate_controllers() { # CGROUP
  local controller
  for controller in $(<"$1/cgroup.controllers"); do
    echo "+$controller" >"$1/cgroup.subtree_control" || die "cannot enable the $controller controller below $1"
  done
}

# The folders below which workers get their cgroups. On v1 they are this process's own cgroups,
# so that its limits hold for the lab. On v2 only the root can hold processes and also delegate.
parent_cgroups() {
  local controllers path mount
  if unified_cgroups; then
    echo /sys/fs/cgroup
    return
  fi
  while IFS=: read -r _ controllers path; do
    mount=/sys/fs/cgroup/${controllers#name=}
    [[ -n $controllers ]] || mount=/sys/fs/cgroup/unified
    [[ ! -d $mount ]] || echo "$mount${path%/}"
  done </proc/self/cgroup
}

join_new_cgroups() { # NAME
  local parent file
  if unified_cgroups; then delegate_controllers /sys/fs/cgroup; fi
  for parent in $(parent_cgroups); do
    echo "$parent/$1" >>"$LAB_DIR/cgroups"
    mkdir -p "$parent/$1"
    if [[ $parent == /sys/fs/cgroup/cpuset* ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"$parent/$1/$file"; done
    fi
    echo $BASHPID >"$parent/$1/cgroup.procs"
  done
}

mount_cgroups() { # FOLDER, inside the worker's cgroup namespace
  local controllers name
  if unified_cgroups; then
    mount -t cgroup2 cgroup2 "$1"
    # The worker's top cgroup must be empty before it can delegate.
    mkdir "$1/init"
    echo $$ >"$1/init/cgroup.procs"
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs "$1"
  while IFS=: read -r _ controllers _; do
    name=${controllers#name=}
    mkdir "$1/${name:-unified}"
    case $controllers in
      '') mount -t cgroup2 cgroup2 "$1/unified" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$1/$name" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$1/$name" ;;
    esac
  done </proc/self/cgroup
}

# On v2, moves the worker's `unshare` parent out of the top cgroup, which lets that cgroup delegate.
finish_cgroups() { # NAME PID
  unified_cgroups || return 0
  wait_for test -d "/sys/fs/cgroup/$1/init"
  echo "$2" >"/sys/fs/cgroup/$1/init/cgroup.procs"
  wait_for delegate_controllers "/sys/fs/cgroup/$1"
}

remove_cgroups() { # fails while any still holds a process
  local cgroup
  [[ -f $LAB_DIR/cgroups ]] || return 0
  while read -r cgroup; do
    [[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -delete || return
  done <"$LAB_DIR/cgroups"
}
