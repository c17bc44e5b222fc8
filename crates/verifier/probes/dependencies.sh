#!/bin/sh
# Exits 86 if the package of the file $1 has dependencies, and no node_modules is in reach.
directory=$(dirname "$1")
needs=
while :; do
    [ -d "$directory/node_modules" ] && exit 0
    if [ -z "$needs" ] && [ -f "$directory/package.json" ]; then
        needs=$(node -p 'Object.keys(JSON.parse(fs.readFileSync(0)).dependencies ?? {}).length' <"$directory/package.json")
    fi
    [ "$directory" = . ] && break
    directory=$(dirname "$directory")
done
case "$needs:$1" in
*.ts | *.tsx | *.mts | *.cts | [1-9]*) echo "the node_modules of this project" && exit 86 ;;
esac
