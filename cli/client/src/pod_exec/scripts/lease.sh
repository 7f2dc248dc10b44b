# shellcheck shell=sh
# Renews the keep-alive script's lease in the file $1 for each empty line of input. Any other line is that script's exit status.
beat=0
echo "lease $$ $beat" >"$1" && echo held || exit
while read -r status && [ -z "$status" ]; do
  beat=$((beat + 1))
  echo "lease $$ $beat" >"$1"
done
[ -z "$status" ] || echo "exit $status" >"$1"
