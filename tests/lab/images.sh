# shellcheck shell=bash
# The lab has no registry, so its images are made from files and imported on each worker.

load_archive() { # FILE
  local n
  for n in $(workers); do on_node "$n" ctr -n k8s.io images import - <"$1" >/dev/null; done
}

load_folder_as_image() { # NAME DIR [CONFIG as JSON]
  local archive=$LAB_DIR/image-$BASHPID.tar default='{"Cmd": ["sh"], "Env": ["PATH=/usr/bin:/bin"]}'
  "$HERE/../../deploy/pack-image" "$1" "$2" "${3:-$default}" "$archive"
  load_archive "$archive"
  rm "$archive"
}

load_agent() { # [PROGRAM]
  NODESCOPE_AGENT=${1:-} "$HERE/../../deploy/build-image" lab.local/nodescope:dev "$LAB_DIR/agent.tar"
  load_archive "$LAB_DIR/agent.tar"
}

load_base_images() {
  local dir=$LAB_DIR/images applet
  mkdir -p "$dir"/{pause,distroless/www,busybox/{bin,tmp,etc}}
  chmod 1777 "$dir/busybox/tmp"
  cp /bin/busybox "$dir/pause/sleep"
  load_folder_as_image lab.local/pause:1 "$dir/pause" '{"Cmd": ["/sleep", "2147483647"]}'
  cp /bin/busybox "$dir/distroless/httpd"
  echo ok >"$dir/distroless/www/healthz"
  load_folder_as_image lab.local/distroless:1 "$dir/distroless" '{"Cmd": ["/httpd", "-f", "-p", "8080", "-h", "/www"]}'
  cp /bin/busybox "$dir/busybox/bin/"
  for applet in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "$dir/busybox/bin/$applet"; done
  load_folder_as_image lab.local/busybox:1 "$dir/busybox"
}
