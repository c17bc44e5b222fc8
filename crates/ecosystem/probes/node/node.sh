#!/bin/sh
# Wraps node, and records the results of Jest, Vitest and Node's own test runner.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

# Find the first argument that names a test runner. It need not be $1, since Node's own options come before the script.
script=
for argument; do
    case $argument in --test | [!-]*/jest | [!-]*/jest.js | [!-]*/vitest | [!-]*/vitest.mjs)
        script=${script:-$argument}
        ;;
    esac
done
case $script in
'')
    # Yarn puts a `node` of its own first on PATH, which starts process.execPath. So process.execPath is set to this
    # wrapper.
    case ${1-} in */yarn | */yarn*.js | */yarn*.cjs)
        printf 'process.execPath = "%s"\n' "${0%/*}/bin/node" >"${0%/*}/yarn.cjs"
        set -- --require "${0%/*}/yarn.cjs" "$@"
        ;;
    esac
    ;;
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
    # Drop the flags that stop at the first failure or send the JSON elsewhere. Our own flags are added below.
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
