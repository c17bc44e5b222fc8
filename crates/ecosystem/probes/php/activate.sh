#!/bin/sh
# Composer starts the `@php` of a script by its full path, which would miss the wrapper in the directory $probes.
[ ! -x "${probes:?}/bin/php" ] || export PHP_BINARY="$probes/bin/php"
