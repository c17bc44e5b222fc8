#!/bin/sh
# Checks that the file $1 can be loaded. Exits 86 if no directory above the file has a node_modules, although the file
# is TypeScript or its package has dependencies. Exits 87 if the file is JavaScript and importing it fails.
directory=$(dirname "$1")
needs=
until [ -d "$directory/node_modules" ]; do
    if [ -z "$needs" ] && [ -f "$directory/package.json" ]; then
        needs=$(node -p 'Object.keys(JSON.parse(fs.readFileSync(0)).dependencies ?? {}).length' <"$directory/package.json")
    fi
    if [ "$directory" = . ]; then
        case "$needs:$1" in
        *.ts | *.tsx | *.mts | *.cts | [1-9]*) echo "the node_modules of this project" && exit 86 ;;
        esac
        break
    fi
    directory=$(dirname "$directory")
done
case "$1" in
*.js | *.mjs | *.cjs)
    node -e 'import(url.pathToFileURL(process.argv.pop())).then(() => process.exit(0), (error) => {
        console.log("\n" + String(error.message).split("\n")[0]);
        process.exit(87);
    })' "./$1"
    ;;
esac
