#!/bin/sh
# Runs Redis or Valkey on 127.0.0.1:6379, with no password and nothing saved.
# shellcheck disable=SC2154 # common.sh sets $step.

daemon=$(first_installed redis-server valkey-server)
client=$(first_installed redis-cli valkey-cli)

if [ "$step" = start ] && ! "$client" ping >/dev/null 2>&1; then
    "$daemon" --bind 127.0.0.1 --port 6379 --save '' --dir "$TMPDIR" &
    await $! "$client" ping
fi
