# shellcheck shell=sh
# Defines the utilities that the other scripts use. The added busybox is not in PATH, which the command must get unchanged.
for nodescope_name in env grep sed sleep tr; do
  eval "$nodescope_name() { /.nodescope/busybox $nodescope_name \"\$@\"; }"
done
