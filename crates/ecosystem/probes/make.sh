#!/bin/sh
# Wraps make, so that one failed target does not hide the tests of the others.
# shellcheck source=crates/ecosystem/probes/common.sh
. "${0%/*}/common.sh"

exec "$program" -k "$@"
