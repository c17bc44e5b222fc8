#!/bin/sh
# The verifier puts this text before the script of each built-in service, and starts the result as: SCRIPT
# create|start|stop DATA_DIRECTORY
# shellcheck disable=SC2034 # The services' scripts use these variables.
set -e
step=$1
data=$2

# Prints the first of these programs that is installed.
first_installed() {
    for program; do
        command -v "$program" && return
    done
    echo "$1 was not found" >&2
    return 1
}

# Usage: await PROCESS COMMAND...
# Runs the command until it succeeds, for up to 30 seconds, and only while the process lives.
await() {
    server=$1
    shift
    tries=0
    until "$@" >/dev/null 2>&1; do
        tries=$((tries + 1))
        [ $tries -lt 600 ] && kill -0 "$server" || return 1
        sleep 0.05
    done
}

# Prints USER:PASSWORD:DATABASE for each variable whose value is a URL with a scheme that begins with $1.
accounts_in_urls() {
    name='[A-Za-z0-9_.-]*'
    env | sed -En "s|^[A-Za-z0-9_]+=(jdbc:)?$1[a-z0-9+_]*://(($name)(:([^@:']*))?@)?[^/]*/($name).*|\3:\5:\6|p" | sort -u
}
