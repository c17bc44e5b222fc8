#!/bin/sh
# Wraps cargo, and records the output of `cargo test`.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

# Tests each target separately, so that a target that does not compile cannot hide the tests of the others.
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

case ${1-} in +*)
    export RUSTUP_TOOLCHAIN="${1#+}"
    shift
    ;;
esac
case ${1-} in test | t) ;; *) exec "$program" "$@" ;; esac
claim cargo
shift
{ cargo_test "$@" 2>&1; echo $? >"$status"; } | tee "$results"
exit_as_runner "$(cat "$status")"
