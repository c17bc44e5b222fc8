#!/bin/sh
# Wraps Maven, and records its errors and the reports of Surefire and Failsafe. Each part of the record begins with a
# form feed, which XML cannot contain.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

# Runs Maven so that a failed test stops nothing. Quiet runs do not say which modules they skip, so that flag is
# dropped.
run_maven() {
    policy=$1
    shift
    for argument; do
        shift
        case $argument in -q | --quiet | -ff | --fail-fast | -fae | --fail-at-end) ;; *) set -- "$@" "$argument" ;; esac
    done
    {
        "$program" --batch-mode "$policy" "$@" -Dmaven.test.failure.ignore=true -Dsurefire.skipAfterFailureCount=0 2>&1
        echo $? >"$status"
    } | tee "$log"
}

has_failed_test() {
    grep -Eq '<testsuite .*(failures|errors)="[1-9]' "$results" && grep -Eq '^ *<(failure|error)[ />]' "$results"
}

claim maven
log=$status.log
run_maven --fail-at-end "$@"
code=$(cat "$status")
# Maven skips the modules that depend on one that does not build. It can be told to try them, but then always exits 0.
if [ "$code" != 0 ] && grep -q '^\[INFO\] .* SKIPPED$' "$log"; then
    run_maven --fail-never "$@"
fi

# The results file was created before Maven started, so older reports are not of this run.
find . -path '*-reports/TEST-*.xml' -newer "$results" >"$status.reports"
{
    printf '\flog\n'
    grep -a '^\[ERROR\]' "$log" | tr -d '\f'
    while IFS= read -r report; do
        printf '\freport\n'
        cat "$report"
    done <"$status.reports"
    printf '\fend\n'
} >"$results"

# Some versions of Surefire take a crashed JVM for one of the failures that they were told to ignore.
if [ "$code" = 0 ] && { has_failed_test || grep -Eq '^\[ERROR\] .*(SurefireBooterForkException|There was a timeout)' "$log"; }; then
    code=1
fi
# Without reports, Maven is judged as any command is, by its exit code and its output.
if [ "$code" = 0 ] && [ ! -s "$status.reports" ]; then
    rm "$results"
fi
exit_as_runner "$code"
