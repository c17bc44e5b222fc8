#!/bin/sh
# Every wrapper loads this file first. A wrapper stands on PATH in place of a program while a project's tests run. If
# the arguments start a test runner, the wrapper makes it write each test's outcome to a file whose name begins with
# $PROSECUTE_RESULTS.
#
# A wrapper is started as: WRAPPER PROGRAM [ARGUMENT...]
# shellcheck disable=SC2034 # The wrappers use these variables.
program=$1
results=
shift
[ -n "${PROSECUTE_RESULTS-}" ] || exec "$program" "$@"

# A pipe loses the exit code of its first command, so that code is passed on in this file.
status=${TMPDIR:-/tmp}/.prosecute-status.$$

# Creates the results file for the format $1. The variable is unset, so a runner that a test starts records nothing.
claim() {
    results=$PROSECUTE_RESULTS.$1.$$
    unset PROSECUTE_RESULTS
    : >"$results"
}

# Exits with the code $1. If $PROSECUTE_EXIT_ZERO is set, exits with 0 instead, so that the script that started this
# runner goes on after a failed test.
exit_as_runner() {
    [ -z "${PROSECUTE_EXIT_ZERO-}" ] || exit 0
    exit "$1"
}
