# shellcheck shell=bash
# Defines how the added busybox executes a command. The image's own program comes before an applet of the same name.
start() {
  nodescope_name=$1
  shift
  exec -a "$nodescope_name" "$(path_of "$nodescope_name")" "$@"
}
start_env() { exec /.nodescope/busybox env "$@"; }
