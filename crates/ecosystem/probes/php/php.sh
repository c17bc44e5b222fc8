#!/bin/sh
# Wraps php and phpunit, and records the results of PHPUnit and of the runners that are built on it.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

# Takes the attributes that stop at the first failure out of the settings file $1, since no flag overrides them. The
# tree is a copy that only this run uses.
remove_early_stops() {
    if [ -f "$1" ] && grep -q 'stopOn' "$1"; then
        settings=$(sed -E "s/stopOn[A-Za-z]+ *= *[\"'](true|1)[\"']//g" "$1") && printf '%s\n' "$settings" >"$1"
    fi
}

# Prints the first test file that is named in the fatal error with which the runner ended.
file_of_fatal_error() {
    find . -name vendor -prune -o -type f -name '*Test.php' -print | sed 's|^\./||' >"$status.files"
    sed -nE '/(Fatal|Parse) error|error occurred inside PHPUnit|^ *(Parse)?Error *$/,$p' "$status.output" |
        grep -aoFf "$status.files" | head -n 1
}

run_once() {
    { "$program" "$@" 2>&1; echo $? >"$status"; } | tee "$status.output"
}

# A fatal error in one file ends the runner before it writes its report. Such a file is listed as failed and set aside,
# and the others are run again. Returns the exit code of the first run.
run_all_files() {
    run_once "$@"
    first_status=$(cat "$status")
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        [ ! -s "$results" ] || break
        file=$(file_of_fatal_error)
        [ -n "$file" ] || break
        mv "./$file" "./$file.set-aside" || break
        printf '%s/%s\n' "$(pwd -P)" "$file" >>"$unloaded"
        run_once "$@"
    done
    if [ -f "$unloaded" ]; then
        while IFS= read -r file; do mv "$file.set-aside" "$file"; done <"$unloaded"
    fi
    return "$first_status"
}

is_runner() {
    case ${1##*/} in phpunit | phpunit.phar | simple-phpunit | pest | paratest) ;; *) return 1 ;; esac
}

# Count the arguments that come before the runner's own: PHP's options, the runner's script, and Artisan's subcommand.
leading=0
if ! is_runner "$program"; then
    is_found=
    previous=
    for argument; do
        leading=$((leading + 1))
        case $previous:$argument in
        artisan:test | */artisan:test) is_found=1 ;;
        -[cdz]:* | *:-* | *:artisan | *:*/artisan) ;;
        *) if is_runner "$argument"; then is_found=1; else break; fi ;;
        esac
        [ -z "$is_found" ] || break
        previous=$argument
    done
    [ -n "$is_found" ] || exec "$program" "$@"
fi
case " $* " in *" --version "* | *" --help "* | *" --list-"*) exec "$program" "$@" ;; esac

unloaded=$PROSECUTE_RESULTS.phpunit-unloaded.$$
claim phpunit
for file in phpunit.xml phpunit.xml.dist phpunit.dist.xml; do
    remove_early_stops "$file"
done

# Add our flag after the leading arguments. Drop the flags that stop at the first failure or send the report elsewhere.
count=$#
position=0
previous=
[ "$leading" != 0 ] || set -- "$@" --log-junit="$results"
for argument; do
    [ "$position" != "$count" ] || break
    position=$((position + 1))
    shift
    case $previous:$argument in
    -c:* | --configuration:*) remove_early_stops "$argument" ;;
    *:--configuration=*) remove_early_stops "${argument#*=}" ;;
    esac
    case $previous:$argument in
    *:--stop-on-* | *:--bail | *:--no-logging | *:--log-junit | *:--log-junit=* | --log-junit:*) ;;
    *) set -- "$@" "$argument" ;;
    esac
    [ "$position" != "$leading" ] || set -- "$@" --log-junit="$results"
    previous=$argument
done
run_all_files "$@"
exit_as_runner $?
