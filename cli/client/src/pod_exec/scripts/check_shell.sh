# shellcheck shell=sh
# Fails if the image lacks a program that the other scripts need. Otherwise the status is 3 if this shell drops variables.
for program in env grep sed sleep tr; do
  command -v "$program" || exit 127
done
keeps_variables || exit 3
