#!/bin/sh
# This script wraps node, cargo, go and make on PATH while a project's tests run. If the arguments start a test runner, it
# makes that runner write each test's outcome to a file whose name begins with $PROSECUTE_RESULTS.
#
# Usage: runner.sh NAME PROGRAM [ARGUMENT...]
name=$1
program=$2
results=
shift 2
[ -n "${PROSECUTE_RESULTS-}" ] || exec "$program" "$@"

# Creates the results file for the format $1. The variable is unset, so a runner that a test starts records nothing.
claim() {
    results=$PROSECUTE_RESULTS.$1.$$
    unset PROSECUTE_RESULTS
    : >"$results"
}

# Exits with the code $1, unless the script that started this runner is to go on after a failed test.
exit_as_runner() {
    [ -z "${PROSECUTE_EXIT_ZERO-}" ] || exit 0
    exit "$1"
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

# Prints a pattern for the tests that `go test` lists and that have not yet started.
go_tests_not_started() {
    "$program" test -vet=off "$@" -list . 2>/dev/null | grep -E '^(Test|Example|Fuzz)[^[:space:]]*$' | while read -r test; do
        grep -q "\"Test\":\"$test\"" "$events" || printf '^%s$|' "$test"
    done
}

# A panic, or a complaint of `go vet`, keeps the other tests of its package from running. Those are run afterwards.
go_test() {
    for argument; do
        shift
        [ "$argument" = -failfast ] || set -- "$@" "$argument"
    done
    events=$status.events
    { "$program" test -json "$@" 2>&1; echo $? >"$status"; } | tee "$events"
    first_status=$(cat "$status")
    case $first_status:" $* " in 0:* | *-run* | *-skip* | *" -args "*) ;; *)
        for _ in 1 2 3 4 5 6 7 8 9 10; do
            rest=$(go_tests_not_started "$@")
            if [ -z "$rest" ]; then
                echo '{"Action":"all-started"}'
                break
            fi
            # The first run has reported the packages that do not build.
            "$program" test -json -vet=off "$@" -run "${rest%|}" 2>&1 | grep '"Test":' | tee -a "$events"
        done
        ;;
    esac
    return "$first_status"
}

# Turns the events of `go test -json` back into what a person would read.
go_events_as_text() {
    sed -e '/"Output":"\(=== \| *--- PASS\|PASS\\n\)/d' -e '/^{/!s/$/\\n/' -e 's/^{.*"Output":"\(.*\)"[^"]*$/\1/' \
        -e '/^{"/d' -e 's/\\"/"/g; s/\\u003c/</g; s/\\u003e/>/g; s/\\u0026/\&/g' |
        while IFS= read -r line; do printf '%b' "$line"; done
}

# A pipe loses the exit code of its first command, so that code is passed on in this file.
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
    { cargo_test "$@" 2>&1; echo $? >"$status"; } | tee "$results"
    exit_as_runner "$(cat "$status")"
    ;;
go:test)
    claim go
    shift
    { go_test "$@"; echo $? >"$status"; } | tee "$results" | go_events_as_text
    exit_as_runner "$(cat "$status")"
    ;;
make:*) exec "$program" -k "$@" ;;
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
*/jest | */jest.js | */vitest | */vitest.mjs)
    case " $* " in *" -- "*) exec "$program" "$@" ;; esac
    claim jest
    # The flags that stop at the first failure, or that send the JSON elsewhere, give way to ours.
    previous=
    for argument; do
        shift
        case $previous:$argument in
        *:-b | *:--bail | *:--bail=* | --bail:[0-9]* | *:--json) ;;
        *:--outputFile | *:--outputFile=* | *:--outputFile.json=* | --outputFile:*) ;;
        *) set -- "$@" "$argument" ;;
        esac
        previous=$argument
    done
    case $script in
    */jest | */jest.js) set -- "$@" --bail=0 --json --outputFile="$results" ;;
    *) set -- "$@" --bail=0 --reporter=default --reporter=json --outputFile.json="$results" ;;
    esac
    ;;
esac
[ -n "$results" ] || exec "$program" "$@"
"$program" "$@"
exit_as_runner $?
