#!/bin/sh
# Wraps go, and records the events of `go test`.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

# Prints a pattern for the tests that `go test` lists and that have not yet started.
go_tests_not_started() {
    "$program" test -vet=off "$@" -list . 2>/dev/null | grep -E '^(Test|Example|Fuzz)[^[:space:]]*$' | while read -r test; do
        grep -q "\"Test\":\"$test\"" "$events" || printf '^%s$|' "$test"
    done
}

# Runs `go test -json`. A panic, or a complaint of `go vet`, keeps the other tests of its package from running, so this
# function then runs the tests that have not started.
go_test() {
    for argument; do
        shift
        [ "$argument" = -failfast ] || set -- "$@" "$argument"
    done
    events=$status.events
    { "$program" test -json "$@" 2>&1; echo $? >"$status"; } | tee "$events"
    first_status=$(cat "$status")
    case $first_status:" $* " in 0:* | *[-.]run[\ =]* | *[-.]skip[\ =]* | *" -args "*) ;; *)
        for _ in 1 2 3 4 5 6 7 8 9 10; do
            rest=$(go_tests_not_started "$@")
            if [ -z "$rest" ]; then
                echo '{"Action":"all-started"}'
                break
            fi
            # Keep only the events of tests, since the first run has already reported packages that do not build.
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

[ "${1-}" = test ] || exec "$program" "$@"
claim go
shift
{ go_test "$@"; echo $? >"$status"; } | tee "$results" | go_events_as_text
exit_as_runner "$(cat "$status")"
