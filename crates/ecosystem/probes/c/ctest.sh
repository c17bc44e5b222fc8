#!/bin/sh
# Wraps ctest, and records its JUnit report.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

# With any of these arguments, ctest does something other than run the tests of a build.
for argument; do
    case $argument in -N | --show-only* | --version | --help* | --print-labels | --list-presets | --build-and-test | -S)
        exec "$program" "$@"
        ;;
    esac
done
for argument; do
    shift
    [ "$argument" = --stop-on-failure ] || set -- "$@" "$argument"
done

claim ctest
"$program" "$@" --output-junit "$results"
code=$?
# Before version 3.21, ctest ignores that option. It is then judged by its exit code and its output.
if [ ! -s "$results" ]; then
    rm -f "$results"
    exit "$code"
fi
exit_as_runner "$code"
