#!/bin/sh
# Wraps meson, and records the log of `meson test`, which has one line of JSON for each test.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

# Runs `meson test`, and leaves its exit code in $code. Fails if meson wrote no log, as when the build has failed.
record_tests() {
    "$program" test "$@" --logbase "$status.log"
    code=$?
    cat "$status".log*.json >>"$results" 2>/dev/null && rm "$status".log*
}

# Builds and runs each test separately, so that a target that does not compile cannot hide the tests of the others.
record_each_test() {
    "$program" test "$@" --no-rebuild --list >"$status.tests" || return
    while IFS= read -r title; do
        # A title has the test's project and suites before its name.
        name=${title#* / }
        record_tests "$@" "${name##*:}" </dev/null || printf 'unbuilt %s\n' "$title" >>"$results"
    done <"$status.tests"
}

[ "${1-}" = test ] || exec "$program" "$@"
case " $* " in *" --list "*) exec "$program" "$@" ;; esac
claim meson
shift
if record_tests "$@"; then
    echo end >>"$results"
elif [ "$code" = 0 ]; then
    # The project has no tests.
    rm "$results"
else
    (record_each_test "$@") && echo end >>"$results"
fi
exit_as_runner "$code"
