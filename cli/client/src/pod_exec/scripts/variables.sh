# shellcheck shell=sh
# Dash and some builds of busybox drop a variable whose name they could not have set, such as a.b.

unusual_lines() { grep -av '^[A-Za-z_][A-Za-z0-9_]*='; }

keeps_variables() {
  [ "$(tr '\0' '\n' </proc/$$/environ | unusual_lines | grep -c '')" = "$(env | unusual_lines | grep -c '')" ]
} 2>/dev/null

# Prints the variables with such names that the runtime gave this shell, as quoted words. The byte 1 stands in for a newline meanwhile.
unusual_variables() (
  export LC_ALL=C
  tr '\n\0' '\1\n' </proc/$$/environ | unusual_lines | sed "s/'/'\\\\''/g; s/^/'/; s/\$/'/" | tr '\n\1' ' \n'
)

# Executes the command, with every variable of the container.
start_with_variables() {
  keeps_variables && start "$@"
  case $1$(tr -dc '\1' </proc/$$/environ | tr '\1' =) in
    *=*) echo "nodescope: this shell cannot pass on the container's variables; use the agent, or an image with bash" >&2; exit 125 ;;
  esac
  nodescope_name=$1
  shift
  set -- "$(path_of "$nodescope_name")" "$@"
  eval "start_env -- $(unusual_variables) \"\$@\""
}
