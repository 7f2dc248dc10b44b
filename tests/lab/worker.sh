# shellcheck shell=bash
# A worker: its own root, pid 1, hostname, machine-id and network, with this machine's /usr read-only.

# Beside the usual one, there are two as on Bottlerocket: one with a name that nodescope does not know, and one that
# fails for the agent alone, as SELinux makes it.
add_runtimes() { # ROOT
  local handler program
  mkdir -p "$1/opt/runtimes"
  printf '#!/bin/sh\nexec %s "$@"\n' "$RUNTIME" >"$1/opt/runtimes/shimpei"
  printf '#!/bin/sh\ncase $* in *--preserve-fds*) echo "exec failed: permission denied" >&2; exit 255 ;; esac\nexec %s "$@"\n' \
    "$RUNTIME" >"$1/opt/runtimes/runc"
  chmod +x "$1"/opt/runtimes/*
  for handler in "runc:$RUNTIME" shimpei:/opt/runtimes/shimpei refusing:/opt/runtimes/runc; do
    program=${handler#*:}
    cat >>"$1/etc/containerd/config.toml" <<TOML
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.${handler%%:*}]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "$program", SystemdCgroup = false}
TOML
  done
}

make_worker_root() { # N
  local n=$1 root=$LAB_DIR/node$1 folder ranges="[{\"subnet\": \"198.18.$1.0/24\"}]"
  [[ -z $DUAL_STACK ]] || ranges+=", [{\"subnet\": \"fd00:18:$n::/64\"}]"
  mkdir -p "$root"/{usr,proc,sys,dev,run,tmp,root,opt/k8s,etc/{cni/net.d,containerd,kubernetes/manifests},var/{log,lib}}
  chmod 1777 "$root/tmp"
  for folder in bin sbin lib lib64; do ln -sfn "usr/$folder" "$root/$folder"; done
  ln -sfn ../run "$root/var/run"
  cp -a /etc/alternatives "$root/etc/"
  cp -L /etc/{ld.so.cache,os-release,passwd,group,protocols,services} "$root/etc/"
  echo "node$n" >"$root/etc/hostname"
  openssl rand -hex 16 >"$root/etc/machine-id"
  echo "127.0.0.1 localhost node$n" >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
  cp "$LAB_DIR/node$n.conf" "$root/etc/kubernetes/kubelet.conf"
  cp "$LAB_DIR/proxy.conf" "$LAB_DIR/pki/ca.crt" "$root/etc/kubernetes/"
  # restrict_oom_score_adj: without CAP_SYS_RESOURCE, as in many CI sandboxes, no score can be lowered.
  cat >"$root/etc/containerd/config.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "lab.local/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "/etc/cni/net.d"
  [plugins."io.containerd.grpc.v1.cri".registry]
    config_path = "/etc/containerd/certs.d"
TOML
  add_runtimes "$root"
  cat >"$root/etc/cni/net.d/10-lab.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "ranges": [$ranges]}}]}
JSON
  cat >"$root/etc/kubernetes/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
YAML
}

connect_worker() { # N TOTAL
  local n=$1 ns=$LAB_NAME-$1 peer
  ip netns add "$ns"
  ip -n "$LAB_NAME" link add "n$n" type veth peer name eth0 netns "$ns"
  ip -n "$LAB_NAME" link set "n$n" master br0 up
  ip -n "$LAB_NAME" route add "198.18.$n.0/24" via "198.18.0.1$n"
  ip -n "$ns" link set lo up
  ip -n "$ns" addr add "198.18.0.1$n/24" dev eth0
  ip -n "$ns" link set eth0 up
  ip -n "$ns" route add default via "$API"
  for peer in $(seq "$2"); do
    ((peer == n)) || ip -n "$ns" route add "198.18.$peer.0/24" via "198.18.0.1$peer"
  done
  [[ -n $DUAL_STACK ]] || return 0
  ip -n "$LAB_NAME" route add "fd00:18:$n::/64" via "fd00:18::1$n"
  ip -n "$ns" addr add "fd00:18::1$n/64" dev eth0 nodad
  ip -n "$ns" route add default via fd00:18::1
  for peer in $(seq "$2"); do
    ((peer == n)) || ip -n "$ns" route add "fd00:18:$peer::/64" via "fd00:18::1$peer"
  done
}

start_worker() { # N TOTAL
  local n=$1 ns=$LAB_NAME-$1
  connect_worker "$@"
  make_worker_root "$n"
  (
    join_new_cgroups "$ns"
    echo $BASHPID >"$LAB_DIR/node$n.pid"
    exec setsid nsenter --net="/run/netns/$ns" unshare --mount --pid --uts --ipc --cgroup --fork --kill-child \
      "$SELF" _worker "$n" "$LAB_DIR/node$n.pid"
  ) </dev/null >"$LAB_DIR/node$n.log" 2>&1 &
  finish_cgroups "$ns" $!
  # Until the worker has pivoted, a command run "on" it would see this machine's files.
  wait_for test -e "$LAB_DIR/node$n/var/log/containerd.log"
}

mount_devices() { # FOLDER
  mount -t tmpfs -o mode=755 tmpfs "$1"
  cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,stdin,stdout,stderr} "$1/"
  mkdir "$1/pts" "$1/net"
  mkdir -m 1777 "$1/shm"
  mknod -m 666 "$1/net/tun" c 10 200
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$1/pts"
  ln -s pts/ptmx "$1/ptmx"
  ln -s /proc/self/fd "$1/fd"
}

run_worker() { # N, as pid 1 of the worker's namespaces
  local n=$1 root=$LAB_DIR/node$1 knob
  hostname "node$n"
  mount --bind "$root" "$root"
  mount --bind -o ro /usr "$root/usr"
  mount --bind -o ro "$TOOLS" "$root/opt/k8s"
  # A runtime from conda-forge looks for its libraries where it was installed.
  mount --bind -o ro,X-mount.mkdir "$TOOLS" "$root$TOOLS"
  mount -t proc proc "$root/proc"
  mount -t sysfs sysfs "$root/sys"
  mount -t tmpfs tmpfs "$root/run"
  mount_devices "$root/dev"
  mount_cgroups "$root/sys/fs/cgroup"
  # The kubelet sets these for the whole machine, so it gets plain files in their place.
  for knob in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$knob" >"$root/run/${knob##*/}"
    mount --bind "$root/run/${knob##*/}" "$root/proc/sys/$knob"
  done
  mkdir -p "$root/.old"
  cd "$root" || exit
  pivot_root . .old
  umount -l /.old
  mount --make-rshared /
  exec env -i "PATH=${LAB_CONTAINERD:+$TOOLS/containerd-$LAB_CONTAINERD/usr/bin:}/opt/k8s/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin" \
    "GOGC=$DAEMON_GOGC" "GOMEMLIMIT=$DAEMON_GOMEMLIMIT" bash -c "
    keep() { while :; do \"\$@\" >>/var/log/\$1.log 2>&1; sleep 1; done; }
    keep containerd &
    until ctr version >/dev/null 2>&1; do sleep 0.2; done
    keep kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
      --node-ip 198.18.0.1$n${DUAL_STACK:+,fd00:18::1$n} &
    keep kube-proxy --kubeconfig /etc/kubernetes/proxy.conf --conntrack-max-per-core 0 --oom-score-adj 0 \
      --proxy-mode ${LAB_PROXY_MODE:-iptables} &
    while :; do sleep 3600 & wait; done"
}
