#!/bin/sh
# This script wraps node, cargo and go on PATH while a project's tests run. If the arguments start a test runner, it
# makes that runner write each test's outcome to a file whose name begins with $PROSECUTE_RESULTS.
#
# Usage: runner.sh NAME PROGRAM [ARGUMENT...]
name=$1
program=$2
shift 2
[ -n "${PROSECUTE_RESULTS-}" ] || exec "$program" "$@"

# Creates the results file for the format $1. The variable is unset, so a runner that a test starts records nothing.
claim() {
    results=$PROSECUTE_RESULTS.$1.$$
    unset PROSECUTE_RESULTS
    : >"$results"
}

# Runs a command and copies its output to the results file. The exit code goes to $status, since the pipe would lose it.
keeping_output() {
    { "$@" 2>&1; echo $? >"$status"; } | tee "$results"
}

# One target that does not compile must not hide the tests of the others.
cargo_test_each_target() {
    targets=$("$program" test --test 2>&1 | sed -n 's/^    /--test=/p')
    for target in --lib --bins $targets --doc; do
        "$program" test --no-fail-fast "$target"
    done
    return 101
}

cargo_test() {
    if [ $# = 0 ] && ! "$program" test --no-run --quiet >/dev/null 2>&1; then
        cargo_test_each_target
        return
    fi
    # Cargo prints no test names in a quiet run, so that flag is dropped.
    for argument; do
        shift
        case $argument in -q | --quiet | --no-fail-fast) ;; *) set -- "$@" "$argument" ;; esac
    done
    "$program" test --no-fail-fast "$@"
}

# Turns the events of `go test -json` back into what a person would read.
go_events_as_text() {
    sed -e '/"Output":"\(=== \| *--- PASS\|PASS\\n\)/d' -e '/^{/!s/$/\\n/' -e 's/^{.*"Output":"\(.*\)"[^"]*$/\1/' \
        -e '/^{"/d' -e 's/\\"/"/g; s/\\u003c/</g; s/\\u003e/>/g; s/\\u0026/\&/g' |
        while IFS= read -r line; do printf '%b' "$line"; done
}

status=${TMPDIR:-/tmp}/.prosecute-status.$$
case $name:${1-} in cargo:+*)
    export RUSTUP_TOOLCHAIN="${1#+}"
    shift
    ;;
esac
case $name:${1-} in
cargo:test | cargo:t)
    claim cargo
    shift
    keeping_output cargo_test "$@"
    exit "$(cat "$status")"
    ;;
go:test)
    claim go
    shift
    for argument; do
        shift
        [ "$argument" = -failfast ] || set -- "$@" "$argument"
    done
    keeping_output "$program" test -json "$@" | go_events_as_text
    exit "$(cat "$status")"
    ;;
node:*) ;;
*) exec "$program" "$@" ;;
esac

# Find the first argument that names a test runner. It need not be $1, since Node's own options come before the script.
script=
for argument; do
    case $argument in --test | [!-]*/jest | [!-]*/jest.js | [!-]*/vitest | [!-]*/vitest.mjs)
        script=${script:-$argument}
        ;;
    esac
done
case $script in
--test)
    if "$program" --test-reporter=tap --eval '' >/dev/null 2>&1; then
        claim tap
        case " $* " in
        *" --test-reporter-destination"*) ;;
        *" --test-reporter"*) set -- --test-reporter-destination=stdout "$@" ;;
        *) set -- --test-reporter=spec --test-reporter-destination=stdout "$@" ;;
        esac
        set -- --test-reporter=tap --test-reporter-destination="$results" "$@"
    fi
    ;;
*/jest | */jest.js)
    case " $* " in *" -- "* | *" --outputFile"*) ;; *)
        claim jest
        set -- "$@" --json --outputFile="$results"
        ;;
    esac
    ;;
*/vitest | */vitest.mjs)
    case " $* " in *" -- "* | *" --outputFile"*) ;; *)
        claim jest
        set -- "$@" --reporter=default --reporter=json --outputFile.json="$results"
        ;;
    esac
    ;;
esac
exec "$program" "$@"
