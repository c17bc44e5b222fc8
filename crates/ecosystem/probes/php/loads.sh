#!/bin/sh
# Checks that the file $1 can be loaded. Exits 86 if its composer.json has no vendor directory, and 87 if loading the
# file after Composer's autoloader fails.
tree=$PWD
file=$tree/$1
cd "$(dirname "$file")" || exit 0
until [ -f vendor/autoload.php ] || [ "$PWD" = "$tree" ] || [ "$PWD" = / ]; do
    [ ! -f composer.json ] || manifest=$PWD/composer.json
    cd ..
done
[ ! -f composer.json ] || manifest=$PWD/composer.json
set -- -d display_errors=stdout -d html_errors=0 -d log_errors=0
if [ -f vendor/autoload.php ]; then
    set -- "$@" -d auto_prepend_file=vendor/autoload.php
elif [ -n "${manifest-}" ] && ! grep -q '"vendor-dir"' "$manifest"; then
    echo "the vendor directory of this project" && exit 86
fi
output=$(php "$@" "$file" 2>&1 </dev/null) && exit 0

# An error is printed as: Fatal error: MESSAGE in PATH
message=$(printf '%s\n' "$output" | sed -nE 's/^(Fatal|Parse) error: +(Uncaught [^ ]*: )?(.*) in \/.*/\3/p' | head -n 1)
[ -n "$message" ] || exit 0
printf '%s\n' "$message"
exit 87
