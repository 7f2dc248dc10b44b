# shellcheck shell=sh
# Defines how the image's own shell executes a command.
start() { exec "$@"; }
start_env() { exec env "$@"; }
