#!/bin/sh
# Checks that the file $1 can be loaded. Exits 86 if the gems of its Gemfile, or a library that it requires, are not
# installed. Exits 87 if loading it fails in another way.
tree=$PWD
file=$tree/$1
cd "$(dirname "$file")" || exit 0
until [ -f Gemfile ] || [ -f gems.rb ] || [ "$PWD" = "$tree" ] || [ "$PWD" = / ]; do
    cd ..
done
set -- ruby
if [ -f Gemfile ] || [ -f gems.rb ]; then
    bundle check >/dev/null 2>&1 || { echo "the gems of this project's Gemfile" && exit 86; }
    set -- bundle exec ruby
fi
output=$("$@" -W0 -Ilib -r "$file" -e '' 2>&1 </dev/null) && exit 0

library=$(printf '%s\n' "$output" | sed -n 's/.*cannot load such file -- \(.*\) (LoadError)$/\1/p' | head -n 1)
case $library in "" | /* | .*) ;; *)
    if [ -z "$(find "$tree" -name vendor -prune -o -path "*/${library%.rb}.rb" -print | head -n 1)" ]; then
        echo "the Ruby library \`$library\`" && exit 86
    fi
    ;;
esac
# An uncaught error is printed as: PATH:LINE:in `METHOD': MESSAGE (CLASS)
message=$(printf '%s\n' "$output" | sed -n "s/^[^[:space:]].*:in [\`'][^']*': //p" | head -n 1)
[ -n "$message" ] || exit 0
printf '%s\n' "$message"
exit 87
