#!/bin/sh
# Runs at the top of the tree before each build. Tests often have the path of their data compiled in. In a copy of the
# tree, the text files have the new path but keep their old times, so nothing would be compiled again. This script
# touches each file that passes the path to the compiler.

# The zero byte makes this file binary, so that a copy keeps the old path in it.
built_at=$HOME/.built-at
if [ -f "$built_at" ] && [ "$(tr -d '\0' <"$built_at")" != "$PWD" ]; then
    {
        grep -rlF --include='*.h' --include='*.h[hpx]*' --include='*.c' --include='*.c[cpx]*' -e "$PWD" .
        find . -name flags.make -exec grep -HF -e "$PWD" {} + | sed -n 's/:[A-Z]*_DEFINES = .*//p'
    } | while IFS= read -r file; do touch "$file"; done
fi
printf '%s\0' "$PWD" >"$built_at"
